"""The hot spot of a map: the sphere with the highest median."""

from __future__ import annotations

import numpy as np

from ECONIBLib.analysis.brain import create_ball
from ECONIBLib.analysis.summary_schema import HotSpot
from ECONIBLib.imaging.grid import Array, Volume

HOT_SPOT_ML = 0.5
MIN_RELATIVE_COVERAGE = 0.75  # of a sphere by the region, relative to the sphere that the region covers best
BATCH_SIZE = 200


def find_hot_spot(values: Volume) -> HotSpot | None:
    """Return the highest median in a sphere of `HOT_SPOT_ML`, and its centre. `values` are NaN outside the region.

    The search is exact: a sphere can exceed the best median so far only if half of its voxels do, and counting those
    takes far less time than sorting them.
    """
    ball = create_ball(values.grid, (750 * HOT_SPOT_ML / np.pi) ** (1 / 3))
    radii = np.array(ball.shape) // 2
    padded = np.pad(values.array, np.transpose([radii, radii + (0, 0, 1)]), constant_values=np.nan)  # noqa: RUF005
    centers = np.flatnonzero(np.isfinite(padded))
    if not len(centers):
        return None
    strides = np.array([padded[0].size, padded.shape[2], 1])
    offsets, flat = (np.argwhere(ball) - radii) @ strides, padded.ravel()
    is_row_start = np.diff(offsets, prepend=offsets[0] - 2) > 1
    row_starts, row_stops = offsets[is_row_start], offsets[np.roll(is_row_start, -1)] + 1

    def count_in_spheres(mask: Array, indices: Array) -> Array:
        cumulative = np.zeros(len(mask) + 1, np.int32)
        np.cumsum(mask, out=cumulative[1:])
        counts = np.zeros(len(indices), np.int32)
        for start, stop in zip(row_starts, row_stops, strict=True):
            counts += cumulative[indices + stop] - cumulative[indices + start]
        return counts

    sizes = count_in_spheres(np.isfinite(flat), centers)
    is_covered = sizes >= MIN_RELATIVE_COVERAGE * sizes.max()
    centers, sizes = centers[is_covered], sizes[is_covered]
    best_median, best_center, priorities = -np.inf, 0, flat[centers]
    while len(centers):
        batch = np.argsort(-priorities, kind="stable")[:BATCH_SIZE]
        ordered, rows = np.sort(flat[centers[batch, None] + offsets], axis=1), np.arange(len(batch))  # NaN sorts last
        medians = (ordered[rows, (sizes[batch] - 1) // 2].astype(float) + ordered[rows, sizes[batch] // 2]) / 2
        if medians.max() > best_median:
            # Among equal medians, the sphere that lies deepest in the high values wins.
            depths = np.where(medians == medians.max(), (ordered >= medians.max()).sum(axis=1), -1)
            best_median, best_center = medians.max(), centers[batch[depths.argmax()]]
        centers, sizes = np.delete(centers, batch), np.delete(sizes, batch)
        priorities = count_in_spheres(flat > best_median, centers) / sizes
        centers, sizes, priorities = (array[priorities >= 0.5] for array in (centers, sizes, priorities))
    position_mm = values.grid.to_lps(np.array(np.unravel_index(best_center, padded.shape)) - radii)
    return {"value": float(best_median), "position_lps_mm": position_mm.round(2).tolist()}
