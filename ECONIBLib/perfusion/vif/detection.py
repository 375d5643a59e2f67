"""Detect the core of a large vessel from its time course."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage

from ECONIBLib.imaging.grid import Array, Grid, find_bounding_box
from ECONIBLib.perfusion.bolus import find_bolus_arrival
from ECONIBLib.perfusion.refusals import VesselFailure, create_no_bolus_error

FIRST_PASS_S = 45.0
MIN_PEAK_WASHOUT_RATIO = 1.8  # in concentration; leaking tissue washes out more slowly than blood
MIN_BLOOD_BRAIN_RATIO = 8.0  # in washout; cortex follows the blood curve, at a few per cent of its amplitude
MAX_BASELINE_RATIO = 1.5  # without inflow, blood is about as bright as the adjacent brain
MAX_PEAK_DIFFERENCE = 0.06  # relative, in signal, between voxels that are pooled
MIN_VOXEL_COUNT = 4
MIN_VESSEL_WIDTH_MM = 3.0
MIN_WASHOUT_MMOL_PER_L = 0.12  # in blood; a standard dose leaves some 0.5 mM after three minutes
MIN_BASELINE_SNR = 3.0
MIN_DURATION_S = 15.0  # after the bolus arrives; a shorter series has no washout
SHORT_DURATION_S, SHORT_FRAME_COUNT = 60.0, 10  # up to these, a failed search is due to the length of the series
MIN_SLICE_COUNT = 3  # with fewer, even a wide vessel may have under `MIN_VOXEL_COUNT` core voxels
MIN_THIN_VESSEL_VOXELS = 10  # a smaller component may be noise
UNIFORM_LENGTH_MM, UNIFORM_RATIO = 15.0, 1.2  # over this distance, inflow changes the baseline by more than this


@dataclass(frozen=True, eq=False)
class _VesselCandidate:
    voxels: Array  # flat indices
    washout_mM: float  # a lower confidence limit; dilution and inflow both lower it
    has_sharp_peak: bool
    peak_enhancement: float  # relative to the baseline signal


def find_first_enhanced_frame(signal: Array) -> int:
    """Return the index of the bolus arrival in the most enhancing voxels of `signal`, shape (t, k, j, i)."""
    curves = signal.reshape(len(signal), -1)
    # A spike lasts one frame, and flicker or a drifting edge still varies in the last frames.
    sustained_peak = reduce(np.maximum, map(np.minimum, curves, curves[1:]))
    score = np.nan_to_num(sustained_peak - curves.min(axis=0) - 2 * np.ptp(curves[-max(len(curves) // 4, 2) :], axis=0))
    voxel_count = min(max(len(score) // 1000, 200), len(score))
    top_curves = curves[:, np.argpartition(score, -voxel_count)[-voxel_count:]]
    enhancement = top_curves[len(curves) // 2 :].min(axis=0) - top_curves[0]
    arrival_index = find_bolus_arrival(
        np.nanmean(top_curves[:, enhancement >= np.nanmedian(enhancement)], axis=1, dtype=float)
    )
    if arrival_index is None:
        falling_voxels = np.argpartition(np.nan_to_num(curves[0] - curves[-1]), -voxel_count)[-voxel_count:]
        raise create_no_bolus_error(np.nan_to_num(curves[:, falling_voxels]).mean(axis=1), "the series")
    return arrival_index


def find_vessel(
    signal: Array,
    grid: Grid,
    times_s: Array,
    baseline_frames: int,
    sigma: float,
    excluded: Array,
    to_blood_mM: Callable[[Array, Array, Array], Array],
    accepts_preload: bool,
    min_peak_ratio: float = MIN_PEAK_WASHOUT_RATIO,
) -> Array:
    """Return a boolean mask of undiluted blood in `signal`, shape (t, k, j, i), outside the mask `excluded`.

    `to_blood_mM(curves, baselines, voxels)` converts signal as if each voxel were pure blood. Partial volume and inflow
    then lower the washout concentration, so the vessel whose core has the highest is the purest. Of equally pure
    blood, that with the highest first pass is the least dispersed. With `accepts_preload`, blood may be bright before
    the bolus if it is evenly so along the vessel. Raise `InputError`,
    with the most probable `VesselFailure`, if no vessel qualifies.
    """
    curves = signal.reshape(len(signal), -1)
    washout_start = max(2 * len(times_s) // 3, baseline_frames + 1)
    duration_s = times_s[-1] - times_s[baseline_frames]
    if washout_start >= len(times_s) or duration_s < MIN_DURATION_S:
        raise VesselFailure.SHORT_SERIES.create_error(frame_count=len(times_s), duration_s=duration_s)
    baseline = signal[:baseline_frames].mean(axis=0)
    enhancement = np.nan_to_num(signal[washout_start:].mean(axis=0) - baseline)
    noise = sigma * np.sqrt(1 / baseline_frames + 1 / (len(times_s) - washout_start))
    voxels = np.flatnonzero(
        (enhancement > 6 * noise) & (enhancement > 0.2 * baseline) & (baseline > MIN_BASELINE_SNR * sigma) & ~excluded
    )
    voxels = voxels[np.isfinite(curves[:, voxels]).all(axis=0)]  # motion moves some out of the slab

    # Only three samples of each curve are converted: the peak, 25 s after it, and the washout.
    candidate_curves = curves[:, voxels]
    first_pass_end = np.searchsorted(times_s, times_s[baseline_frames] + FIRST_PASS_S, "right")
    peak_indices = baseline_frames + candidate_curves[baseline_frames:first_pass_end].argmax(axis=0)
    post_peak_indices = np.minimum(np.searchsorted(times_s, times_s[peak_indices] + 25), len(times_s) - 1)
    columns = np.arange(len(voxels))
    samples = np.stack(
        [
            candidate_curves[peak_indices, columns],
            candidate_curves[post_peak_indices, columns],
            candidate_curves[washout_start:].mean(axis=0),
        ],
        axis=1,
    )
    peak_mM, post_peak_mM, washout_mM = to_blood_mM(samples, baseline.ravel()[voxels], voxels).T
    peak_mM = np.where(np.isnan(peak_mM), np.inf, peak_mM)  # brighter than the equation allows
    head_voxels = np.flatnonzero((baseline > max(3 * sigma, np.nanmean(baseline))) & ~excluded)
    min_washout_mM = 0.0
    if len(head_voxels := head_voxels[:: len(head_voxels) // 5000 + 1]) > 100:
        median_curve = np.median(np.nan_to_num(curves[:, head_voxels] / baseline.flat[head_voxels], nan=1), axis=1)
        (brain_mM,) = to_blood_mM(median_curve[None], np.ones(1), head_voxels[len(head_voxels) // 2, None])
        brain_washout_mM = brain_mM[washout_start:].mean()
        if brain_mM[:first_pass_end].max() > MIN_PEAK_WASHOUT_RATIO * brain_washout_mM:  # else the tissue leaks
            min_washout_mM = MIN_BLOOD_BRAIN_RATIO * brain_washout_mM
    is_blood_like = (peak_mM > min_peak_ratio * washout_mM) & (washout_mM > max(min_washout_mM, 0))
    mask = np.zeros(grid.shape, bool)
    mask.flat[voxels[is_blood_like]] = True
    is_core = (
        _find_core_voxels(enhancement, mask, grid, noise).flat[voxels] & is_blood_like
        if is_blood_like.any()
        else is_blood_like
    )
    labels = ndimage.label(mask, np.ones((3, 3, 3)))[0].flat[voxels]
    vessels, rejected_labels = [], []
    failures: dict[VesselFailure, dict[str, float]] = {VesselFailure.NO_FIRST_PASS: {}}
    for label in np.flatnonzero(np.bincount(labels[is_core], minlength=1) >= MIN_VOXEL_COUNT):
        rows = core_rows = np.flatnonzero(is_core & (labels == label))
        rows = rows[washout_mM[rows] > np.sort(washout_mM[rows])[-MIN_VOXEL_COUNT] / 2]  # excludes adjacent tissue
        relative_noise = 1.5 * sigma / np.sqrt(baseline_frames) / np.median(baseline.flat[voxels[rows]])
        core_level_mM = np.percentile(washout_mM[rows], 85)
        rows = rows[washout_mM[rows] > core_level_mM * (1 - max(0.05, 3.5 * relative_noise))]
        if len(rows) < MIN_VOXEL_COUNT:
            continue
        lower_limit_mM = float(np.mean(washout_mM[rows]) * (1 - 2 * relative_noise / np.sqrt(len(rows))))
        failure = None
        if (brightness := _compute_baseline_ratio(baseline, mask, voxels[rows], grid, sigma)) > MAX_BASELINE_RATIO:
            failure = VesselFailure.INFLOW
            if _is_uniform_across_slices(baseline, enhancement, voxels[core_rows], grid):
                failure = VesselFailure.PRELOAD if baseline_frames > 1 else VesselFailure.NO_BASELINE
        # A preload lowers the apparent concentration by about the factor by which it brightens the baseline.
        if (
            failure is VesselFailure.PRELOAD
            and accepts_preload
            and brightness * lower_limit_mM > MIN_WASHOUT_MMOL_PER_L
        ):
            failure = None
        if failure:
            failures[failure] = {"brightness": brightness}
            rejected_labels.append(label)
        elif brightness <= MAX_BASELINE_RATIO and lower_limit_mM <= MIN_WASHOUT_MMOL_PER_L:
            failures[VesselFailure.LOW_CONCENTRATION] = {"washout_mM": float(washout_mM[is_core].max())}
        else:
            # Sinuses that join have one tail, but not one first pass, so they are not pooled.
            peaks = samples[rows, 0] / baseline.flat[voxels[rows]] - 1
            min_peak = np.percentile(peaks, 85) * (1 - max(MAX_PEAK_DIFFERENCE, 3.5 * relative_noise))
            is_kept = peaks >= min(min_peak, np.sort(peaks)[-min(2 * MIN_VOXEL_COUNT, len(peaks))])
            has_sharp_peak = bool(np.median(post_peak_mM[rows] / peak_mM[rows]) < 0.7)
            peak = float(peaks[is_kept].mean() * (1 - 2 * relative_noise / np.sqrt(is_kept.sum())))
            vessels.append(_VesselCandidate(voxels[rows[is_kept]], lower_limit_mM, has_sharp_peak, peak))

    # Where blood is under the noise floor, a few voxels whose baseline is low by chance resemble a vessel.
    top_voxels = np.argpartition(np.where(excluded, 0, enhancement).ravel(), -min(enhancement.size, 50))[-50:]
    if (vessel_baseline := np.nanmedian(baseline.flat[top_voxels])) < MIN_BASELINE_SNR * sigma:
        failures[VesselFailure.NOISE] = {"snr": vessel_baseline / sigma}
        vessels = [vessel for vessel in vessels if len(vessel.voxels) >= 3 * MIN_VOXEL_COUNT]
    if not vessels:
        if duration_s <= SHORT_DURATION_S or len(times_s) <= SHORT_FRAME_COUNT:
            failures[VesselFailure.SHORT_SERIES] = {"frame_count": len(times_s), "duration_s": duration_s}
        other_labels = labels[is_blood_like & ~np.isin(labels, rejected_labels)]
        if len(other_labels) >= (MIN_THIN_VESSEL_VOXELS if rejected_labels else 1):
            failures[VesselFailure.FEW_SLICES if grid.shape[0] < MIN_SLICE_COUNT else VesselFailure.THIN_VESSELS] = {}
        cause = next(failure for failure in VesselFailure if failure in failures)
        voxel_size = " × ".join(f"{size_mm:.2g}" for size_mm in grid.spacing_mm[::-1])
        raise cause.create_error(
            slice_count=grid.shape[0], voxel_size=voxel_size, min_voxel_count=MIN_VOXEL_COUNT, **failures[cause]
        )
    vessels = [vessel for vessel in vessels if vessel.has_sharp_peak] or vessels
    # Choroid plexus can hold more agent than blood at the end, but has a far lower first pass.
    max_peak = max(vessel.peak_enhancement for vessel in vessels)
    vessels = [vessel for vessel in vessels if vessel.peak_enhancement >= 0.7 * max_peak]
    max_washout_mM = max(vessel.washout_mM for vessel in vessels)
    vessels = [vessel for vessel in vessels if vessel.washout_mM > 0.93 * max_washout_mM]
    min_peak = (1 - 2 * MAX_PEAK_DIFFERENCE) * max(vessel.peak_enhancement for vessel in vessels)
    selected = max(
        (vessel for vessel in vessels if vessel.peak_enhancement >= min_peak),
        key=lambda vessel: len(vessel.voxels),
    )
    mask[:] = False
    mask.flat[selected.voxels[_find_spike_free_curves(curves[:, selected.voxels], sigma)]] = True
    return mask


def _find_spike_free_curves(curves: Array, sigma: float) -> Array:
    """Return whether each column of `curves`, shape (t, n), has no spike that the median curve lacks."""
    median_curve = np.median(curves, axis=1, keepdims=True)
    max_deviations = np.abs(curves - median_curve).max(axis=0)
    return np.asarray(max_deviations <= max(3 * np.median(max_deviations), 6 * sigma, 0.1 * median_curve.max()))


def _find_core_voxels(enhancement: Array, mask: Array, grid: Grid, noise: float) -> Array:
    """Return a mask of the local maxima of `enhancement` within `mask` where the vessel is wide enough to fill them."""
    box = find_bounding_box(mask, 4)
    cropped = np.where(mask[box], enhancement[box], 0)
    radius = np.maximum(np.round(3.5 / grid.spacing_mm).astype(int), 1)
    core = cropped >= 0.96 * ndimage.maximum_filter(cropped, 2 * radius + 1) - 2 * noise
    for axis in np.argsort(grid.spacing_mm, kind="stable")[:2] if grid.shape[0] > 1 else (1, 2):
        step = max(int(MIN_VESSEL_WIDTH_MM / 2 / grid.spacing_mm[axis]), 1)
        neighbor_mean = ndimage.convolve1d(cropped, [0.5, *[0] * (2 * step - 1), 0.5], int(axis))
        core &= neighbor_mean >= 0.5 * cropped
    core_mask = np.zeros_like(mask)
    core_mask[box] = core
    return core_mask


def _is_uniform_across_slices(baseline_signal: Array, enhancement: Array, voxels: Array, grid: Grid) -> bool:
    """Return whether the baseline of `voxels`, relative to their enhancement, is constant along the slab's normal."""
    slices = np.unravel_index(voxels, grid.shape)[0]
    ratios = baseline_signal.flat[voxels] / enhancement.flat[voxels]
    low, high = np.percentile([np.median(ratios[slices == index]) for index in np.unique(slices)], [15, 85])
    return bool(np.ptp(slices) * grid.spacing_mm[0] >= UNIFORM_LENGTH_MM and high < UNIFORM_RATIO * low)


def _compute_baseline_ratio(baseline: Array, vessel_mask: Array, voxels: Array, grid: Grid, sigma: float) -> float:
    """Return the ratio of the baseline signal of `voxels` to that of the tissue within 15 mm of them."""
    indices = np.array(np.unravel_index(voxels, grid.shape))
    radius = np.ceil(15 / grid.spacing_mm).astype(int)
    box = tuple(map(slice, np.maximum(indices.min(axis=1) - radius, 0), indices.max(axis=1) + radius + 1))
    vessel_baseline = float(np.median(baseline.flat[voxels]))
    tissue_baseline = baseline[box][~vessel_mask[box] & (baseline[box] > max(4 * sigma, vessel_baseline / 8))]
    return vessel_baseline / float(np.percentile(tissue_baseline, 65)) if tissue_baseline.size else 1.0
