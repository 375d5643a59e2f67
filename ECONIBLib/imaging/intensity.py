"""Undo the intensity normalization that research pipelines apply to anatomical scans."""

from __future__ import annotations

import numpy as np

from ECONIBLib.imaging.grid import Volume

MIN_BACKGROUND_FRACTION = 0.1
MIN_FRACTION_BELOW_BACKGROUND = 0.1  # of the foreground
MIN_RELATIVE_DEPTH = 0.1  # of the foreground below the background, over its height above; noise in air has less


def restore_magnitude(scan: Volume) -> Volume:
    """Return a z-scored scan with its darkest tissue and its constant background at zero; any other scan as it is.

    Z-scoring inside a brain mask leaves the background at the brain's mean, which would read as tissue.
    """
    samples = np.nan_to_num(scan.array[::2, ::3, ::3])
    background = np.median(samples[np.ix_(*[[0, -1]] * 3)])
    foreground = samples[samples != background]
    if not 0 < foreground.size < (1 - MIN_BACKGROUND_FRACTION) * samples.size:
        return scan
    if np.mean(foreground < background) < MIN_FRACTION_BELOW_BACKGROUND:
        return scan
    darkest, dark, bright = np.percentile(foreground, [0.02, 1, 99])
    if background - dark < MIN_RELATIVE_DEPTH * (bright - background):
        return scan
    array = np.nan_to_num(scan.array)
    return Volume(np.where(array == background, 0, np.maximum(array - darkest, 0)).astype(np.float32), scan.grid)
