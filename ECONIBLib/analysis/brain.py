"""The brain and its midsagittal plane on the DCE grid. Only SciPy is used, since this runs in Slicer's process too."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from ECONIBLib.imaging.grid import Array, Grid

type Side = Literal["left", "right", "midline"]

PARENCHYMA_SIGNAL_RANGE = (0.6, 1.7)  # relative to the brain's level; CSF and bone are darker, and fat is brighter
MAX_PARENCHYMA_ENHANCEMENT = 0.3  # relative to the brain's baseline; muscle exceeds it
SCALP_OPENING_MM = 7.0
MAX_YAW_DEG = 25.0
MIN_MIDLINE_FRACTION = 0.25  # of a lesion on each side


@dataclass(frozen=True, eq=False)
class MidsagittalPlane:
    """The plane between the hemispheres, in LPS millimetres."""

    origin_mm: Array
    normal: Array  # unit vector towards the patient's left

    def compute_offsets_mm(self, positions_mm: Array) -> Array:
        """Return the signed distance of positions, shape (..., 3); positive on the patient's left."""
        return np.asarray((positions_mm - self.origin_mm) @ self.normal)

    def classify_side(self, positions_mm: Array) -> Side:
        """Return the side of the voxels at `positions_mm`, shape (n, 3)."""
        left_fraction = (self.compute_offsets_mm(positions_mm) > 0).mean()
        if min(left_fraction, 1 - left_fraction) >= MIN_MIDLINE_FRACTION:
            return "midline"
        return "left" if left_fraction > 0.5 else "right"


def fit_midsagittal_plane(brain: Array, grid: Grid) -> MidsagittalPlane:
    """Return the vertical plane through the centroid of the boolean `brain`, along its long axis in axial view."""
    indices = np.flatnonzero(brain)[::11]
    if len(indices) < 10:
        return MidsagittalPlane(grid.center_lps_mm, np.array([1.0, 0, 0]))
    positions_mm = grid.to_lps(np.transpose(np.unravel_index(indices, grid.shape)))
    (left_variance, covariance), (_, posterior_variance) = np.cov(positions_mm[:, :2].T)
    yaw_rad = 0.5 * np.arctan2(-2 * covariance, posterior_variance - left_variance)
    if posterior_variance < 1.15 * left_variance or abs(np.degrees(yaw_rad)) > MAX_YAW_DEG:
        yaw_rad = 0.0  # a round outline or a coronal slab has no such axis
    return MidsagittalPlane(positions_mm.mean(axis=0), np.array([np.cos(yaw_rad), np.sin(yaw_rad), 0]))


def estimate_brain_mask(baseline: Array, late: Array, grid: Grid) -> Array:
    """Return a boolean brain mask, shape (k, j, i), from the DCE's mean images, for studies that have no other."""
    window = compute_window(grid, 4.0)
    baseline, late = ndimage.uniform_filter(baseline, window), ndimage.uniform_filter(late, window)
    is_foreground = baseline > baseline.mean()
    if not is_foreground.any():
        return np.zeros(grid.shape, bool)
    level, (low, high) = np.median(baseline[is_foreground][::7]), PARENCHYMA_SIGNAL_RANGE
    gain = np.percentile(late[is_foreground][::7] / baseline[is_foreground][::7], 35)
    is_parenchyma = (baseline > low * level) & (baseline < high * level)
    is_parenchyma &= late - gain * baseline < MAX_PARENCHYMA_ENHANCEMENT * level
    window = compute_window(grid, SCALP_OPENING_MM)
    components, count = ndimage.label(ndimage.minimum_filter(is_parenchyma, window))
    if not count:
        return np.zeros(grid.shape, bool)
    sizes = np.bincount(components[components > 0])
    brain = ndimage.maximum_filter((sizes > 0.2 * sizes.max())[components], window)  # the falx may part the hemispheres
    # Filling each row and column restores the ventricles, and lesions at the surface.
    filled = np.zeros_like(brain)
    for axis in {0, 1, 2} - {get_slice_axis(grid)}:
        reverse = np.flip(np.logical_or.accumulate(np.flip(brain, axis), axis), axis)
        filled |= np.logical_or.accumulate(brain, axis) & reverse
    return np.asarray(filled)


def get_slice_axis(grid: Grid) -> int:
    """Return the array axis along which the slices of `grid` are stacked."""
    return 0 if grid.shape[0] == 1 or np.ptp(grid.spacing_mm) < 0.05 else int(grid.spacing_mm.argmax())


def compute_window(grid: Grid, width_mm: float) -> tuple[int, ...]:
    """Return the odd filter size in voxels, along (k, j, i), that is nearest to `width_mm`."""
    return tuple(2 * int(width_mm / spacing_mm / 2) + 1 for spacing_mm in grid.spacing_mm)


def create_ball(grid: Grid, radius_mm: float) -> Array:
    """Return a boolean structuring element, shape (k, j, i), of the voxel centres within `radius_mm` of its own."""
    axes_mm = [step * np.arange(-int(radius_mm / step), int(radius_mm / step) + 1) for step in grid.spacing_mm]
    return np.asarray(sum(axis_mm**2 for axis_mm in np.ix_(*axes_mm)) <= radius_mm**2)
