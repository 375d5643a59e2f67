from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np

from ECONIBLib.imaging.grid import Grid, Volume, compute_dice
from ECONIBLib.segmentation.inference import predict_probabilities
from ECONIBLib.segmentation.onnx_model import OnnxModel
from ECONIBLib.segmentation.postprocessing import segment_scans


def predict_by_intensity(input_channels):
    """In place of a network: T2 is twice as bright in the tumour, and post-contrast T1 in its rim."""
    whole, rim = ((input_channels[channel_index] - 1).clip(0, 1) for channel_index in (0, 6))
    return {"whole": whole, "core": rim, "enhancing": rim, "brain": input_channels[0].clip(0, 1)}


def test_refinement_resolves_rim_thinner_than_coarse_voxels():
    grid = Grid((90, 100, 110), np.eye(4))
    k, j, i = np.indices(grid.shape)
    head = np.sqrt((k - 45) ** 2 + (j - 50) ** 2 + (i - 55) ** 2) < 42
    outer, inner = (np.sqrt((k - 40) ** 2 + (j - 60) ** 2 + (i - center) ** 2) for center in (47, 50))
    tumor, rim = outer < 17, abs(inner - 10) < 0.8  # off centre, so that an answer left mirrored would show
    scans = {"t2": Volume(1.0 * head + tumor, grid), "t1c": Volume(1.0 * head + rim, grid)}
    labels = {}
    for fine_mm in (0, 1):
        metadata = replace(
            OnnxModel().metadata, spacing_mm=[3.0] * 3, refinement_spacing_mm=fine_mm, whole_threshold=0.5
        )
        model = SimpleNamespace(metadata=metadata, run=predict_by_intensity, device="CPU", sha256="")
        labels[fine_mm] = segment_scans(scans, model, align=False).labels.array
        assert compute_dice(labels[fine_mm] > 0, tumor) > 0.97
    assert compute_dice(labels[0] == 3, rim) < 0.5 and compute_dice(labels[1] == 3, rim) > 0.99


def test_refinement_runs_at_coarse_spacing():
    grid = Grid((30, 30, 30), np.diag([6.0, 6, 6, 1]))
    radius = np.linalg.norm(np.indices(grid.shape) - 15, axis=0)
    run = Mock(side_effect=predict_by_intensity)
    model = SimpleNamespace(metadata=replace(OnnxModel().metadata, spacing_mm=[6.0] * 3), run=run)
    predict_probabilities({"t2": Volume(1.0 * (radius < 13) + (radius < 4), grid)}, model)
    first, second = (call.args[0].size for call in run.call_args_list)
    assert second < first
