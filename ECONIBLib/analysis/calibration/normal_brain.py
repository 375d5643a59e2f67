"""Find normal brain in the DCE series itself, and fit smooth fields to its white matter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from scipy import ndimage

from ECONIBLib.imaging.body_size import find_head_size_error
from ECONIBLib.imaging.grid import Array, Grid
from ECONIBLib.imaging.series import Series

MIN_FIELD_OF_VIEW_MM = 110.0
WORKING_SPACING_MM = 3.0
MIN_DEPTH_MM = 17.0  # below the skin: scalp, skull and CSF lie above it
TUMOR_MARGIN_MM = 5.0
MAX_BRAIN_ENHANCEMENT = 0.35  # median, relative, late; normal brain has 0.05 to 0.2 after a standard dose
MIN_VOLUME_ML, MIN_VOXEL_COUNT, MAX_VOXEL_COUNT = 20.0, 500, 24_000
MAX_FIELD_VOXEL_COUNT = 6000
TARGET_SNR = 35.0  # of the images from which white matter is told from grey
FIELD_SCALE_MM = 80.0
MODE_BANDWIDTH = 0.06  # of log signal or log T1; grey matter lies 0.25 to 0.45 from white
WHITE_MATTER_PERCENTILE = 25  # of vascularity in deep brain
MAX_EXTRAPOLATION = 0.25  # of a log field, beyond its range in the brain


@dataclass(frozen=True, eq=False)
class NormalBrain:
    """A sample of deep brain voxels that do not leak. The images have shape (k, j, i)."""

    grid: Grid
    voxels: Array  # flat indices
    baseline_image: Array  # the mean of the baseline frames
    late_image: Array  # the mean of the last third of the frames
    vascularity: Array  # (n,): the log height of each voxel's first pass, relative to white matter's
    smoothing_sigma: float  # in voxels, within the slice; it brings a single frame to about `TARGET_SNR`

    def sample_image(self, image: Array) -> Array:
        """Return the smoothed `image` at the voxels, shape (n,)."""
        return np.asarray(smooth_slices(image, self.smoothing_sigma).ravel()[self.voxels], float)


@dataclass(frozen=True, eq=False)
class SmoothField:
    """A polynomial of position."""

    coefficients: Array  # by power of k, j and i
    axes: tuple[Array, ...]  # the scaled coordinate of each index of k, j and i
    samples: Array  # its values at the normal brain's voxels

    def evaluate(self) -> Array:
        """Return the field on the whole grid, shape (k, j, i), limited near its range in the brain."""
        values = self.coefficients.astype(np.float32)
        for axis in self.axes:
            values = np.tensordot(values, polynomial.polyvander(axis, len(values) - 1).astype(np.float32), (0, 1))
        return values.clip(float(self.samples.min()) - MAX_EXTRAPOLATION, float(self.samples.max()) + MAX_EXTRAPOLATION)


def smooth_slices(image: Array, sigma: float) -> Array:
    """Return `image`, (k, j, i), after a Gaussian filter of `sigma` voxels within each slice."""
    return np.asarray(ndimage.gaussian_filter(image, (0, sigma, sigma), truncate=2.5))


def can_contain_head(dce: Series) -> bool:
    """Return whether the field of view of `dce`, and the body in it, have the size of a head."""
    extents_mm = (dce.grid.spacing_mm * dce.grid.shape)[1:]
    return bool(extents_mm.min() >= MIN_FIELD_OF_VIEW_MM) and not find_head_size_error(dce)


def find_normal_brain(dce: Series, baseline_frames: int, noise_sigma: float, tumor: Array) -> NormalBrain | None:
    """Return the brain outside the boolean mask `tumor`, or None if the series shows too little of one."""
    grid, late_index = dce.grid, max(2 * len(dce.array) // 3, baseline_frames + 1)
    if late_index >= len(dce.array) or not can_contain_head(dce):
        return None
    baseline, late = dce.array[:baseline_frames].mean(axis=0), dce.array[late_index:].mean(axis=0)
    stride = max(round(WORKING_SPACING_MM / grid.spacing_mm[1:].mean()), 1)
    coarse, spacing_mm = np.s_[:, ::stride, ::stride], grid.spacing_mm * (1, stride, stride)
    coarse_baseline, coarse_late = (
        np.nan_to_num(smooth_slices(image, max(stride / 2, 0.7))[coarse]) for image in (baseline, late)
    )
    if not coarse_late.max() > 0:
        return None
    typical_signal = np.median(coarse_late[coarse_late >= coarse_late.mean()])
    foreground = coarse_late > max(0.3 * typical_signal, 2 * noise_sigma)
    head = ndimage.binary_fill_holes(foreground, ndimage.generate_binary_structure(3, 1) * [[[0]], [[1]], [[0]]])
    head[:, [0, -1]] = head[:, :, [0, -1]] = False
    # Depth is measured within the slice as well, since a slice that motion has emptied is not air.
    is_filled = head.any(axis=(1, 2))
    head[~is_filled] = head.any(axis=0)
    depth_mm = ndimage.distance_transform_edt(head, spacing_mm)
    is_brain = (depth_mm > MIN_DEPTH_MM) & foreground & (coarse_baseline > 0.4 * typical_signal)
    if grid.shape[0] >= 8:  # the flip angle falls at the ends of a slab
        end_count = max(round(0.08 * grid.shape[0]), 1)
        is_brain[:end_count] = is_brain[-end_count:] = False
    is_brain &= ~dilate_mask(tumor[coarse], TUMOR_MARGIN_MM, spacing_mm)
    if is_brain.sum() < MIN_VOXEL_COUNT:
        return None

    enhancement = coarse_late / np.maximum(coarse_baseline, 0.1 * typical_signal) - 1
    lower, median = np.percentile(enhancement[is_brain], [16, 50])
    leaks = (enhancement > max(0.25, 3 * median) + 3 * (median - lower)) & foreground
    is_brain &= ~dilate_mask(leaks, WORKING_SPACING_MM, spacing_mm)
    volume_ml = is_brain.sum() * grid.voxel_ml * stride**2
    if median > MAX_BRAIN_ENHANCEMENT or is_brain.sum() < MIN_VOXEL_COUNT or volume_ml < MIN_VOLUME_ML:
        return None
    mask = is_brain.repeat(stride, axis=1).repeat(stride, axis=2)
    mask = np.roll(mask, (-(stride // 2),) * 2, (1, 2))[:, : grid.shape[1], : grid.shape[2]]
    voxels = np.flatnonzero(mask)
    voxels = voxels[np.linspace(0, len(voxels) - 1, min(len(voxels), MAX_VOXEL_COUNT)).astype(int)]
    # A Gaussian of standard deviation s averages 4 π s² voxels.
    smoothing_sigma = TARGET_SNR * noise_sigma / typical_signal / np.sqrt(4 * np.pi)
    smoothing_sigma = float(np.clip(smoothing_sigma, 0.4, 2.0))
    vascularity = _measure_vascularity(dce.array[baseline_frames:late_index], late, voxels, smoothing_sigma)
    return NormalBrain(grid, voxels, baseline, late, vascularity, smoothing_sigma)


def fit_white_matter_field(brain: NormalBrain, log_values: Array, degree: int, direction: int) -> SmoothField:
    """Return the polynomial that follows the white matter mode of `log_values`, shape (n,), which may hold NaN.

    `direction` is 1 if white matter has higher values than grey matter, -1 if lower, and 0 if they do not differ.
    The part of that difference that vascularity predicts is regressed out, so mixed voxels do not bias the field.
    """
    grid, indices = brain.grid, np.unravel_index(brain.voxels, brain.grid.shape)
    axes = tuple(
        (np.arange(size) - index.mean()) * spacing_mm / FIELD_SCALE_MM
        for size, index, spacing_mm in zip(grid.shape, indices, grid.spacing_mm, strict=True)
    )
    powers = np.argwhere(np.indices((degree + 1,) * 3).sum(axis=0) <= degree)
    factors = [polynomial.polyvander(axis, degree)[:, power] for axis, power in zip(axes, powers.T, strict=True)]
    full_design = factors[0][indices[0]] * factors[1][indices[1]] * factors[2][indices[2]]
    rows = np.flatnonzero(np.isfinite(log_values))
    rows = rows[:: len(rows) // MAX_FIELD_VOXEL_COUNT + 1]
    design = np.column_stack([full_design[rows], brain.vascularity[rows], brain.vascularity[rows] ** 2])
    values = log_values[rows]
    penalty = np.diag([*np.choose(powers.sum(axis=1).clip(max=3), [0, 1e-4, 3e-4, 1e-3]), 1e-4, 1e-4])

    def solve(weights: Array) -> Array:
        weighted = design.T * (weights / weights.sum())
        return np.asarray(np.linalg.solve(weighted @ design + penalty, weighted @ values))

    # Quantile regression finds the side of the distribution, and mean shift then its mode.
    solution = solve(np.ones(len(values)))
    for _ in range(12):
        residuals = values - design @ solution
        solution = solve((1 + 0.5 * direction * np.sign(residuals)) / np.maximum(np.abs(residuals), 0.01))
    for _ in range(6):
        solution = solve(np.exp(-0.5 * ((values - design @ solution) / MODE_BANDWIDTH) ** 2) + 1e-12)
    coefficients = np.zeros((degree + 1,) * 3)
    coefficients[tuple(powers.T)] = solution[:-2]
    return SmoothField(coefficients, axes, full_design @ solution[:-2])


def _measure_vascularity(early_frames: Array, late_image: Array, voxels: Array, smoothing_sigma: float) -> Array:
    """Return `NormalBrain.vascularity`. It tells grey matter from white whatever the coil fields are."""
    sample = voxels[::10]
    levels = np.nanmedian(early_frames.reshape(len(early_frames), -1)[:, sample] / late_image.ravel()[sample], axis=1)
    peak_image = early_frames[levels >= levels.max() - 0.5 * abs(levels.max() - 1)].mean(axis=0)
    peak, late = (smooth_slices(image, smoothing_sigma).ravel()[voxels] for image in (peak_image, late_image))
    heights = np.nan_to_num(peak / late - 1)
    white_height = np.percentile(heights, WHITE_MATTER_PERCENTILE)
    return np.log((heights / white_height).clip(0.5, 5)) if white_height > 0.02 else np.zeros(len(voxels))


def dilate_mask(mask: Array, distance_mm: float, spacing_mm: Array) -> Array:
    """Return the boolean `mask` widened by `distance_mm` along each axis."""
    return np.asarray(ndimage.maximum_filter(mask, 2 * np.round(distance_mm / spacing_mm).astype(int) + 1))
