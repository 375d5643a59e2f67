import pytest
import torch

from Testing.support.labelled import write_brats

torch.set_num_threads(1)  # tiny networks gain nothing from more


@pytest.fixture(scope="session")
def brats(tmp_path_factory):
    return write_brats(tmp_path_factory.mktemp("brats"))
