"""Find the reference region: normal-appearing white matter in the hemisphere opposite the tumour."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ECONIBLib.analysis.brain import compute_window
from ECONIBLib.analysis.enhancement import Enhancement
from ECONIBLib.imaging.grid import Array, find_bounding_box

REFERENCE_ML = 12.0
MIN_REFERENCE_ML = 0.5
MIN_DEPTH_MM = 8.0  # below the brain's surface, where marrow and fat are bright too
MIN_LESION_DISTANCE_MM = 12.0
MIN_MIDLINE_DISTANCE_MM = 8.0
VESSEL_MARGIN_MM = 3.0
LATE_FRAME_WEIGHT = 0.8  # about the fraction of a series that follows the bolus
BIAS_WINDOW_MM = 28.0
MIN_WHITE_MATTER_SIGNAL = 0.9  # relative to the brightest tissue within that window
GRAY_MATTER_SIGNAL = 0.85  # the same; that of the deep nuclei, which are the brightest


def find_reference_voxels(enhancement: Enhancement, abnormal: Array) -> Array:
    """Return a boolean mask, shape (k, j, i); empty if there is no such tissue. `abnormal` holds all lesions.

    White matter is the brightest brain tissue in the T1-weighted baseline. Its most interior voxels are taken.
    """
    grid, plane, reference = enhancement.grid, enhancement.midsagittal_plane, np.zeros(enhancement.grid.shape, bool)
    if not enhancement.brain.any():
        return reference
    lesion_offsets_mm = plane.compute_offsets_mm(grid.to_lps(np.argwhere(abnormal)))
    direction = 1 if (lesion_offsets_mm < 0).sum() > (lesion_offsets_mm > 0).sum() else -1
    brain_indices = np.argwhere(enhancement.brain)
    is_opposite = direction * plane.compute_offsets_mm(grid.to_lps(brain_indices)) > MIN_MIDLINE_DISTANCE_MM
    if not is_opposite.any():
        return reference
    reference[tuple(brain_indices[is_opposite].T)] = True
    box = find_bounding_box(reference, np.ceil(MIN_LESION_DISTANCE_MM / grid.spacing_mm))

    def dilate(mask: Array, distance_mm: float) -> Array:
        return np.asarray(ndimage.maximum_filter(mask, compute_window(grid, 2 * distance_mm)))

    is_deep = ~dilate(~enhancement.brain[box], MIN_DEPTH_MM)
    # Selecting by the baseline alone would favour its positive noise, and so lower every concentration.
    mean_signal = enhancement.baseline[box] + LATE_FRAME_WEIGHT * enhancement.late_change[box]
    signal = ndimage.gaussian_filter(mean_signal, 1.5 / grid.spacing_mm, truncate=2)
    is_unenhanced = ~dilate(enhancement.late_change[box] > enhancement.threshold, VESSEL_MARGIN_MM)
    local_maximum = ndimage.maximum_filter(signal * is_deep * is_unenhanced, compute_window(grid, BIAS_WINDOW_MM))
    is_white = signal > np.maximum(MIN_WHITE_MATTER_SIGNAL * local_maximum, 0.7)
    is_white &= is_unenhanced
    is_allowed = reference[box] & is_white & is_deep & ~dilate(abnormal[box], MIN_LESION_DISTANCE_MM)
    is_allowed &= enhancement.baseline[box] > 0
    whiteness = is_unenhanced * (signal / local_maximum.clip(min=0.7)).clip(GRAY_MATTER_SIGNAL, 1) - GRAY_MATTER_SIGNAL
    scores = ndimage.gaussian_filter(whiteness.clip(min=0), 3 / grid.spacing_mm, truncate=2, mode="nearest")
    candidates = np.flatnonzero(is_allowed)
    voxel_count = min(round(REFERENCE_ML / grid.voxel_ml), len(candidates) // 3)
    reference[:] = False
    if voxel_count * grid.voxel_ml >= MIN_REFERENCE_ML:
        reference[box].flat[candidates[np.argsort(-scores.flat[candidates], kind="stable")[:voxel_count]]] = True
    return reference
