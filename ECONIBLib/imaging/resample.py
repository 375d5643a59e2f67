"""Resample images from one grid to another by their positions, never by index."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from ECONIBLib.core.parallel import split_into_blocks
from ECONIBLib.imaging.grid import Array, Grid, Volume

KERNELS = {"nearest": sitk.sitkNearestNeighbor, "linear": sitk.sitkLinear}
SLAB_VOXEL_COUNT = 60_000  # whose temporary arrays fit in the processor's cache


def convert_to_sitk(volume: Volume) -> sitk.Image:
    """Return a copy of `volume` as a SimpleITK image with the same geometry."""
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    image = sitk.GetImageFromArray(np.ascontiguousarray(array))
    spacing = volume.grid.spacing_mm[::-1]
    image.SetSpacing(spacing.tolist())
    image.SetDirection(_get_direction(volume.grid))
    image.SetOrigin(volume.grid.index_to_lps_mm[:3, 3].tolist())
    return image


def _get_direction(grid: Grid) -> list[float]:
    """ITK's matrix inversion fails on a subnormal cosine, and then resamples every voxel as outside."""
    cosines = (grid.steps_mm / grid.spacing_mm[::-1]).ravel()
    return list(np.where(np.abs(cosines) < 1e-30, 0.0, cosines).tolist())


def resample_volume(
    volume: Volume, grid: Grid, kernel: Literal["nearest", "linear"] = "linear", outside: float = 0
) -> Volume:
    """Sample `volume` at the voxel centres of `grid`. Linear sampling gives float32."""
    array = volume.array.astype(np.float32, copy=False) if kernel == "linear" else volume.array
    if volume.grid.matches(grid):
        return Volume(array, grid)
    spacing = grid.spacing_mm[::-1]
    image = sitk.Resample(
        convert_to_sitk(Volume(array, volume.grid)),
        size=grid.shape[::-1],
        interpolator=KERNELS[kernel],
        outputOrigin=grid.index_to_lps_mm[:3, 3].tolist(),
        outputSpacing=spacing.tolist(),
        outputDirection=_get_direction(grid),
        defaultPixelValue=outside,
    )
    return Volume(sitk.GetArrayFromImage(image).astype(array.dtype, copy=False), grid)


def resample_deblurred(volume: Volume, grid: Grid) -> Volume:
    """Return `volume` on a grid that is nearly its own, with thin rims kept bright at nearly the cost of linear.

    Linear sampling a fraction f of the way between voxels blurs by f (1 − f) / 2 of the second
    difference. Voxels that straddle the grid's own have blurred its contents by as much again, and both
    are taken off. NaN outside the volume.
    """
    linear = resample_volume(volume, grid, outside=np.nan).array
    matrix = np.linalg.solve(volume.grid.index_to_lps_mm, grid.index_to_lps_mm).astype(np.float32)
    if volume.grid.matches(grid) or np.abs(matrix[:3, :3] - np.eye(3)).max() > 0.5:
        return Volume(linear, grid)
    maxima, deblurred = _compute_neighborhood_maximum(volume.array), linear.copy()
    k, j, i = np.ix_(*(np.arange(size, dtype=np.float32) for size in grid.shape))
    padded = np.pad(linear, 1, constant_values=np.nan)
    for slab in split_into_blocks(len(linear), SLAB_VOXEL_COUNT // linear[0].size + 1):
        output, doubled, nearest_indices = deblurred[slab], 2 * linear[slab], np.int32(0)
        surroundings = padded[slab.start : slab.stop + 2]
        for axis, (row, size) in enumerate(zip(matrix[2::-1], volume.grid.shape, strict=True)):
            position = (row[1] * j + row[2] * k[slab] + row[3]) + row[0] * i
            nearest = np.rint(position)
            nearest_indices = nearest_indices * size + nearest.astype(np.int32).clip(0, size - 1)
            fraction = np.abs(position - nearest)
            before, after = (
                surroundings[*(shift if other == axis else np.s_[1:-1] for other in range(3))]
                for shift in (np.s_[:-2], np.s_[2:])
            )
            blur = (before + after - doubled) * (fraction * (1 - fraction))
            blur[~np.isfinite(blur)] = 0
            output -= blur
        # Ringing must not make a vessel brighter than blood, nor bone beside fat negative.
        np.minimum(np.maximum(output, doubled / 4), maxima.take(nearest_indices), out=output)
    return Volume(deblurred, grid)


def _compute_neighborhood_maximum(array: Array) -> Array:
    for axis in range(3):
        source = np.moveaxis(array, axis, 0)
        array = array.copy()
        maximum = np.moveaxis(array, axis, 0)
        np.fmax(maximum[1:], source[:-1], out=maximum[1:])
        np.fmax(maximum[:-1], source[1:], out=maximum[:-1])
    return array


def compute_axis_weights(source_size: int, centers: Array, width: float) -> Array:
    """Return the weights, shape (centers, source), that average source voxels over a box of `width` voxels.

    A box of one voxel is linear interpolation, and no box is narrower than that.
    """
    distance = np.abs(centers[:, None] - np.arange(source_size))
    overlap = np.clip((max(width, 1) + 1) / 2 - distance, 0, 1)
    return np.asarray(overlap / np.maximum(overlap.sum(axis=1, keepdims=True), 1e-9), np.float32)


def resample_parallel_grid(volume: Volume, grid: Grid, sigma_mm: float = 0) -> Volume:
    """Return `volume` on a parallel grid: averaged where that is coarser, interpolated where it is finer.

    With `sigma_mm`, a Gaussian filter follows, at no further cost.
    """
    first = volume.grid.to_index(grid.to_lps((0, 0, 0)))
    steps = np.diag(np.linalg.solve(volume.grid.steps_mm, grid.steps_mm))[::-1]
    array, shape = np.ascontiguousarray(volume.array, np.float32), grid.shape
    axes = zip(array.shape, shape, first.round(9), steps.round(12), sigma_mm / grid.spacing_mm, strict=True)
    k_weights, j_weights, i_weights = (_get_filter_matrix(*axis) for axis in axes)
    # The k axis is reduced first, or else resampled last. No product needs a transposed copy.
    if shape[0] < len(array):
        array = (k_weights @ array.reshape(len(array), -1)).reshape(-1, *array.shape[1:])
    array = ((j_weights @ array).reshape(-1, array.shape[2]) @ i_weights.T).reshape(len(array), -1)
    return Volume((array if shape[0] < volume.grid.shape[0] else k_weights @ array).reshape(shape), grid)


@lru_cache(maxsize=12)
def _get_filter_matrix(source_size: int, size: int, start: float, step: float, sigma_voxels: float) -> Array:
    """Return the matrix, shape (size, source_size), that resamples one axis and then smooths it."""
    weights = compute_axis_weights(source_size, start + step * np.arange(size), abs(step))
    return np.asarray(ndimage.gaussian_filter(weights, (sigma_voxels, 0), mode="nearest", truncate=3))


def resample_antialiased(volume: Volume, grid: Grid) -> Volume:
    """Return `resample_parallel_grid` where the grids are parallel, and linear sampling where they are not."""
    steps = np.linalg.solve(volume.grid.steps_mm, grid.steps_mm)
    return (
        resample_parallel_grid(volume, grid)
        if np.allclose(steps, np.diag(np.diag(steps)), atol=1e-6)
        else resample_volume(volume, grid)
    )
