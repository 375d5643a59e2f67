import numpy as np
import pytest

from ECONIBLib.imaging.grid import Grid
from training.evaluation.metrics import compute_metrics

GRID = Grid((20, 20, 20), np.diag([1.0, 1, 2, 1]))


def create_box_mask(first, last):
    mask = np.zeros(GRID.shape, bool)
    mask[first:last, 5:15, 5:15] = True
    return mask


def test_metrics_of_two_boxes_match_analytic_values():
    assert compute_metrics(create_box_mask(6, 11), create_box_mask(2, 10), GRID) == pytest.approx(
        {"dice": 8 / 13, "sensitivity": 0.5, "precision": 0.8, "specificity": 71 / 72}
        | {"hausdorff_mm": 8, "hd95_mm": 8, "missed_slices": 0.5}
    )


def test_metrics_of_empty_masks():
    missed = compute_metrics(create_box_mask(0, 0), create_box_mask(2, 10), GRID)
    assert missed["dice"] == 0 and missed["missed_slices"] == 1 and np.isnan(missed["hd95_mm"])
    assert compute_metrics(create_box_mask(0, 0), create_box_mask(0, 0), GRID)["dice"] == 1
