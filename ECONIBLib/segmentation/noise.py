"""A scan's signal-to-noise ratio, as the noise study and the product's warning both measure it."""

from __future__ import annotations

import numpy as np

from ECONIBLib.imaging.grid import Array, Volume

POOLED_MM = 2.0  # a network averages finer voxels to about this size


def estimate_tissue_level(array: Array) -> float:
    """Return the median magnitude of the brighter voxels of `array`."""
    values = np.abs(array.ravel()[::7][np.isfinite(array.ravel()[::7])])
    return float(np.median(values[values >= values.mean()])) if values.size else 0.0


def estimate_snr(scan: Volume) -> float:
    """Return the tissue level over the noise in the plane of the finest voxels, scaled to 1 mm cubes."""
    slice_axis = int(scan.grid.spacing_mm.argmax())
    slices = np.moveaxis(scan.array, slice_axis, 0)
    slices = np.nan_to_num(slices[len(slices) // 3 : 2 * len(slices) // 3 + 1][:: len(slices) // 24 + 1]).astype(float)
    slices -= np.percentile(slices, 2)
    level = estimate_tissue_level(slices)
    # Second differences along both axes leave little of the anatomy, and 6 times the noise.
    second_differences = np.diff(np.diff(slices, 2, axis=1), 2, axis=2)[slices[:, 1:-1, 1:-1] > level / 4]
    sigma = 1.4826 * np.median(np.abs(second_differences)) / 6 if second_differences.size else 0
    pooled_voxel_ratio = np.maximum(POOLED_MM / scan.grid.spacing_mm, 1).prod() / POOLED_MM**3
    return float(level / sigma * np.sqrt(pooled_voxel_ratio)) if sigma else np.inf
