"""Overlap and surface-distance metrics."""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ECONIBLib.imaging.grid import Array, Grid, Volume, compute_dice, find_bounding_box

METRIC_NAMES = ("dice", "sensitivity", "precision", "specificity", "hausdorff_mm", "hd95_mm", "missed_slices")


def compute_metrics(prediction: Array, truth: Array, grid: Grid) -> dict[str, float]:
    """Return `METRIC_NAMES` for two boolean masks on `grid`, with NaN where one is undefined.

    `missed_slices` is the fraction of axial slices with tumour in which none is predicted.
    """
    overlap_count, predicted_count, true_count = (
        int(np.count_nonzero(mask)) for mask in (prediction & truth, prediction, truth)
    )
    true_slices, predicted_slices = (
        Volume(mask, grid).reorient_to_lps().array.any(axis=(1, 2)) for mask in (truth, prediction)
    )

    def divide(part: float, whole: float) -> float:
        return float(part / whole) if whole else math.nan

    distances = [math.nan, math.nan]
    if predicted_count and true_count:
        a, b = (_find_surface_points_mm(mask, grid) for mask in (prediction, truth))
        directed = [KDTree(target).query(source)[0] for source, target in ((a, b), (b, a))]
        distances = np.max([np.percentile(distances_mm, [100, 95]) for distances_mm in directed], axis=0).tolist()
    specificity = divide(truth.size - true_count - predicted_count + overlap_count, truth.size - true_count)
    values = [
        compute_dice(prediction, truth),
        divide(overlap_count, true_count),
        divide(overlap_count, predicted_count),
        specificity,
        *distances,
    ]
    return dict(
        zip(
            METRIC_NAMES,
            [*values, divide(int((true_slices & ~predicted_slices).sum()), int(true_slices.sum()))],
            strict=True,
        )
    )


def _find_surface_points_mm(mask: Array, grid: Grid) -> Array:
    part = Volume(mask, grid).crop(find_bounding_box(mask, 1))
    return part.grid.to_lps(np.argwhere(part.array & ~ndimage.binary_erosion(part.array)))
