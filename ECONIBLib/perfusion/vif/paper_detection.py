"""The first paper's vascular input region, step by step. `--method paper` alone uses it."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.imaging.resample import resample_volume
from ECONIBLib.perfusion.bolus import find_bolus_arrival
from ECONIBLib.perfusion.refusals import VesselFailure

MIN_RELATIVE_BRIGHTNESS = 0.75  # of a frame's maximum
FALLBACK_FRAME_COUNT = 5


def find_vessel_by_paper_rule(signal: Array, grid: Grid) -> Array:
    """Return a mask of the largest round, bright, posterior component in the brightest frame of `signal`, (t, k, j, i).

    The published rules leave no enhancing voxel at some bolus phases. They are then applied to each of the
    `FALLBACK_FRAME_COUNT` brightest frames in turn, with the maximum taken in the back of the head.
    """
    frames = sorted(
        np.nan_to_num(signal), key=lambda frame: -frame[frame >= MIN_RELATIVE_BRIGHTNESS * frame.max()].mean()
    )
    attempts = [(frames[0], False), *((frame, True) for frame in frames[:FALLBACK_FRAME_COUNT])]
    for frame, use_posterior_max in attempts:
        lps_frame = Volume(frame, grid).reorient_to_lps()
        component = Volume(_find_largest_round_component(lps_frame.array, use_posterior_max), lps_frame.grid)
        mask = resample_volume(component, grid, "nearest").array
        if mask.any() and find_bolus_arrival(np.nan_to_num(signal[:, mask]).mean(axis=1)):
            return mask
    raise VesselFailure.PAPER_RULES.create_error()


def _find_largest_round_component(image: Array, use_posterior_max: bool) -> Array:
    """Return a mask, which may be empty, for an `image` whose axes are (superior, posterior, left)."""
    # Talairach sections G to I are the back third of the head, to which the frame is cropped.
    rows = np.flatnonzero((image > image.mean()).any(axis=(0, 2)))
    first_row = rows[0] + 2 * (rows[-1] - rows[0]) // 3
    mask = image >= MIN_RELATIVE_BRIGHTNESS * image[:, first_row if use_posterior_max else 0 :].max()
    mask[:, :first_row] = False
    for slice_mask in mask:
        blob_labels, _ = ndimage.label(slice_mask, np.ones((3, 3)))
        for label, box in enumerate(ndimage.find_objects(blob_labels), 1):
            blob = blob_labels[box] == label
            if blob.mean() < np.pi / 4:
                slice_mask[box][blob] = False
    labels, count = ndimage.label(mask, np.ones((3, 3, 3)))
    return np.asarray(labels == np.bincount(labels[mask]).argmax() if count else mask)
