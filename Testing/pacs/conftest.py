import shutil

import pytest

import ECONIBLib


@pytest.fixture(scope="session")
def exported(result, tmp_path_factory):
    return ECONIBLib.refit(
        shutil.copytree(result.folder, tmp_path_factory.mktemp("exported") / "out"), dicom=True
    ).folder
