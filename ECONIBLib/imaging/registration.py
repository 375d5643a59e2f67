"""Rigid registration of scans of different contrast, by mutual information."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from ECONIBLib.imaging.grid import Array, Volume, zero_nonfinite
from ECONIBLib.imaging.motion import can_align, compute_displacement_mm
from ECONIBLib.imaging.resample import convert_to_sitk, resample_parallel_grid

SPACING_MM = 2.5
SAMPLE_COUNT, COMPARISON_SAMPLE_COUNT = 6_000, 20_000  # for the optimizer, and to compare two poses
ROTATION_RADIUS_MM = 45.0  # converts an angle to the shift that changes the metric as much
MIN_CORRECTION_MM = 0.8  # a smaller correction is within the method's own error
MAX_DISPLACEMENT_MM = 30.0  # between scans of one visit; more means that the optimizer diverged
MIN_INFORMATION_RATIO = 1.02  # in mutual information


def register_rigid(fixed: Volume, moving: Volume) -> Array | None:
    """Return the 4 x 4 transform that takes positions in `fixed` to the same tissue in `moving`.

    Return the identity if the headers fit as well as the optimum, and None if registration is impossible.
    """
    if not (can_align(fixed.grid) and can_align(moving.grid)):
        return None
    coarse_fixed, coarse_moving = _downsample_volume(fixed), _downsample_volume(moving)
    if not (coarse_fixed.array.std() > 0 and coarse_moving.array.std() > 0):
        return None
    center_mm = _compute_centroid_mm(coarse_fixed)
    offset_mm = _compute_centroid_mm(coarse_moving) - center_mm
    frame_uids = {fixed.grid.frame_of_reference_uid, moving.grid.frame_of_reference_uid}
    is_same_visit = len(frame_uids) == 1 and "" not in frame_uids
    initial_shifts_mm = [np.zeros(3)] if is_same_visit or np.linalg.norm(offset_mm) < 15 else [np.zeros(3), offset_mm]
    images = convert_to_sitk(coarse_fixed), convert_to_sitk(coarse_moving)
    solutions = [
        solution for shift_mm in initial_shifts_mm if (solution := _optimize_transform(*images, center_mm, shift_mm))
    ]
    if not solutions:
        return None
    if all(compute_displacement_mm(_convert_to_matrix(pose), center_mm) < MIN_CORRECTION_MM for pose in solutions):
        return np.eye(4)
    informations = [_compute_mutual_information(*images, solution) for solution in solutions]
    information, transform = max(informations), _convert_to_matrix(solutions[int(np.argmax(informations))])
    displacement_mm = compute_displacement_mm(transform, center_mm)
    if is_same_visit and displacement_mm > MAX_DISPLACEMENT_MM:
        return None
    if displacement_mm < MIN_CORRECTION_MM or information < MIN_INFORMATION_RATIO * _compute_mutual_information(
        *images, sitk.Euler3DTransform()
    ):
        return np.eye(4)
    return transform


def are_registered(first: Volume, second: Volume) -> bool:
    """Return whether two scans share a grid, which image files do only after they were resampled onto it."""
    return first.grid.matches(second.grid) and not (
        first.grid.frame_of_reference_uid and second.grid.frame_of_reference_uid
    )


def _downsample_volume(volume: Volume) -> Volume:
    grid = volume.grid.with_spacing(np.maximum(volume.grid.spacing_mm, SPACING_MM))
    array = resample_parallel_grid(Volume(zero_nonfinite(volume.array), volume.grid), grid, 0.6 * SPACING_MM).array
    return Volume(np.clip(array, 0, np.percentile(array, 99.8)), grid)


def _compute_centroid_mm(volume: Volume) -> Array:
    return volume.grid.to_lps(ndimage.center_of_mass(volume.array > volume.array.mean()))


def _create_method(fixed: sitk.Image, sample_count: int) -> sitk.ImageRegistrationMethod:
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # sums in one order, so that a study always gives one answer
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(sample_count / fixed.GetNumberOfPixels(), 1), 1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    return method


def _compute_mutual_information(fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform) -> float:
    method = _create_method(fixed, COMPARISON_SAMPLE_COUNT)
    method.SetInitialTransform(transform)
    try:
        return -float(method.MetricEvaluate(fixed, moving))
    except RuntimeError:  # no overlap
        return 0.0


def _optimize_transform(
    fixed: sitk.Image, moving: sitk.Image, center_mm: Array, shift_mm: Array
) -> sitk.Euler3DTransform | None:
    transform = sitk.Euler3DTransform(center_mm.tolist(), 0, 0, 0, shift_mm.tolist())
    for sigma_mm, sample_count, max_step_mm, min_step_mm in (
        (4, SAMPLE_COUNT // 3, 3.0, 0.3),
        (0, SAMPLE_COUNT, 0.8, 0.08),
    ):
        method = _create_method(fixed, sample_count)
        method.SetSmoothingSigmasPerLevel([sigma_mm])
        method.SetOptimizerAsRegularStepGradientDescent(max_step_mm, min_step_mm, 60, 0.7, 1e-8)
        method.SetOptimizerScales([ROTATION_RADIUS_MM**2] * 3 + [1] * 3)
        method.SetInitialTransform(transform, inPlace=True)
        try:
            method.Execute(fixed, moving)
        except RuntimeError:  # no overlap
            return None
    return transform


def _convert_to_matrix(transform: sitk.Euler3DTransform) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    matrix[:3, 3] = transform.TransformPoint((0, 0, 0))
    return matrix
