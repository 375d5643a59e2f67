"""Find corrupt DCE frames and steps in receiver gain, from tissue that does not enhance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ECONIBLib.imaging.grid import Array, zero_nonfinite
from ECONIBLib.imaging.series import Series

SAMPLED_VOXEL_COUNT = 40_000  # of the whole image; about a third is head
STATIC_FRACTION = 0.08  # of the head: fat and CSF
MEDIAN_WINDOW = 7  # frames; it passes over three corrupt ones in a row
MIN_FRAME_COUNT = 12
FIRST_PASS_S = 45.0  # in which even static tissue brightens, so that wider limits apply
# Limits of log signal.
BLANK_LEVEL = np.log(0.2)
MIN_OUTLIER, MIN_STEP = 0.05, 0.03
MIN_FIRST_PASS_OUTLIER = 0.13
MIN_FIRST_FRAME_OUTLIER = 0.3  # less is the approach to the steady state
STATIC_ENHANCEMENT_RANGE = (-0.05, 0.14)  # from before the first pass to after it
HEAD_ENHANCEMENT_RANGE = (0.02, 0.2)
USUAL_STATIC_ENHANCEMENT = 0.02
MIN_TAIL_CONTRAST = 0.015
MAX_PEAK_TO_TAIL = 8.0
# A frame has a dropout if this fraction of the head has lost this fraction of its signal.
MIN_DROPOUT_FRACTION, MIN_DROPOUT_DEPTH = 0.02, 0.35


@dataclass(frozen=True, eq=False)
class FrameFaults:
    """The faults of a series. The arrays have shape (t,)."""

    is_corrupt: Array  # and to be left out
    gains: Array  # that last, relative to the first frame
    frame_gains: Array  # of single frames of the first pass, which are too informative to leave out
    has_first_pass_step: bool = False  # whose size cannot be told precisely from enhancement


def find_gain_faults(dce: Series, interval_s: float, is_aligned: bool) -> FrameFaults:
    """Return the frames whose overall level is wrong, and the steps in gain.

    Within the first pass the test rests on static tissue alone, which motion disturbs, so it needs `is_aligned`.
    """
    signal, neighbor_signal = _sample_head(dce)
    frame_count = len(signal)
    levels = _compute_log_level(signal)
    is_corrupt = ~(levels > np.median(levels) + BLANK_LEVEL)
    usable = np.flatnonzero(~is_corrupt)
    if len(usable) < MIN_FRAME_COUNT or signal.shape[1] < 500:
        return FrameFaults(is_corrupt, np.ones(frame_count), np.ones(frame_count))

    # Enhancement relative to each frame's median is independent of the gain. It is read from neighbouring voxels, so
    # that the noise of the voxels that are measured does not select them.
    enhancement = np.log(np.maximum(neighbor_signal[usable], 1e-3 * np.median(neighbor_signal[usable])))
    enhancement -= np.median(enhancement[:3], axis=0)
    enhancement -= np.median(enhancement, axis=1, keepdims=True)
    vessel_curve = np.percentile(enhancement, 99.5, axis=1)
    sustained = np.minimum(vessel_curve[:-1], vessel_curve[1:])
    onset = int(usable[np.argmax(sustained > sustained.min() + 0.5 * np.ptp(sustained))])
    if levels[usable[1:3]].min() > levels[usable[0]] + MIN_OUTLIER:  # the baseline has one frame at most
        onset = int(usable[1])
    scores = enhancement[np.argsort(vessel_curve)[-3:]].mean(axis=0)
    static_levels = _compute_log_level(signal[:, scores <= np.quantile(scores, STATIC_FRACTION)])
    since_onset_s = (np.arange(frame_count) - onset) * interval_s
    previous_usable = int(usable[max(int(np.searchsorted(usable, onset)) - 1, 1)])
    is_first_pass = (np.arange(frame_count) >= min(previous_usable, onset - 8 / interval_s)) & (
        since_onset_s <= FIRST_PASS_S
    )
    is_first_pass[usable[0]] = False

    steady = np.flatnonzero(~is_corrupt & ~is_first_pass)
    is_corrupt[steady] = _find_outliers(static_levels[steady], levels[steady], steady < onset, steady == 0)
    steady = steady[~is_corrupt[steady]]
    before, after = steady[steady < onset], steady[steady > onset]
    log_steps, log_frame_gains = np.zeros((2, frame_count))
    for segment in (before, after):
        log_steps[segment[1:]] = _find_steps(static_levels[segment], levels[segment])
    if not (is_aligned and len(before) and len(after) and onset > usable[1]):
        return FrameFaults(is_corrupt, np.exp(np.cumsum(log_steps)), np.ones(frame_count))
    curves = (curve - np.cumsum(log_steps) for curve in (static_levels, levels))
    static_levels, levels = (curve - np.median(curve[before[-3:]]) for curve in curves)
    first_pass = np.flatnonzero(is_first_pass & ~is_corrupt)
    span = np.concatenate([before[-1:], first_pass, after[:1]])
    if log_step := _find_first_pass_step(static_levels[after[:3]], levels[after[:3]]):
        step_index = span[1 + np.argmax(np.sign(log_step) * np.diff(static_levels[span]))]
        log_steps[step_index] += log_step
        static_levels[step_index:] -= log_step
        levels[step_index:] -= log_step
    tail = float(np.median(static_levels[after[:3]])), float(np.median(levels[after[:3]]))
    log_frame_gains[first_pass] = _find_first_pass_gains(static_levels[first_pass], levels[first_pass], *tail)
    return FrameFaults(is_corrupt, np.exp(np.cumsum(log_steps)), np.exp(log_frame_gains), bool(log_step))


def find_dropout_frames(dce: Series) -> Array:
    """Return which aligned frames, shape (t,), are dark in part of the head, as lost slices or ghosts make them."""
    _, signal = _sample_head(dce)
    if len(signal) < MIN_FRAME_COUNT or not signal.size:
        return np.zeros(len(signal), bool)
    # Contrast agent only brightens a voxel, so its baseline is a floor. The last frames are one too, after a movement.
    early, late = np.median(signal[:3], axis=0), np.median(signal[-5:], axis=0)
    dark_fractions = (signal < (1 - MIN_DROPOUT_DEPTH) * np.minimum(early, late)).mean(axis=1)
    if np.median(early) > np.median(late):  # the first frame is the whole baseline
        dark_fractions[0] = 0
    nearby_fractions = ndimage.median_filter(dark_fractions, MEDIAN_WINDOW, mode="mirror")
    return np.asarray(
        dark_fractions > MIN_DROPOUT_FRACTION + 3 * np.maximum(nearby_fractions, np.median(dark_fractions))
    )


def _sample_head(dce: Series) -> tuple[Array, Array]:
    """Return the signal of a sample of the head's voxels, and the mean of their diagonal neighbours; each is (t, n)."""
    curves, row_length = dce.array.reshape(len(dce.array), -1), dce.grid.shape[2]
    margin = row_length + 1
    voxels = np.arange(margin, curves.shape[1] - margin, curves.shape[1] // SAMPLED_VOXEL_COUNT | 1)
    typical = np.median(np.nan_to_num(curves[:: len(curves) // 7 + 1, voxels]), axis=0)
    voxels = voxels[typical > typical.mean()] if len(voxels) else voxels
    signal, neighbors = curves.take(voxels, axis=1), voxels + np.c_[[-margin, 2 - margin, margin - 2, margin]]
    neighbor_signal = np.array([frame.take(neighbors).mean(axis=0) for frame in curves])
    is_missing = np.isnan(signal + neighbor_signal)
    is_complete = ~is_missing[is_missing.mean(axis=1) < 0.9].any(axis=0)
    return zero_nonfinite(signal.compress(is_complete, 1)), zero_nonfinite(neighbor_signal.compress(is_complete, 1))


def _compute_log_level(signal: Array) -> Array:
    """Return the logarithm of each frame's median signal, relative to the voxels' own medians; `signal` is (t, n)."""
    with np.errstate(all="ignore"):
        return np.asarray(np.log(np.median(signal / np.median(signal, axis=0), axis=1).clip(1e-6)), float)


def _find_outliers(static_levels: Array, levels: Array, is_baseline: Array, is_first_frame: Array) -> Array:
    """Return which frames depart from their neighbours both in static tissue and in the whole head."""
    static_excess, excess = (
        curve - ndimage.median_filter(curve, MEDIAN_WINDOW, mode="mirror") for curve in (static_levels, levels)
    )
    limits = np.full(len(levels), max(MIN_OUTLIER, 8 * np.median(np.abs(np.diff(levels)))))
    if is_baseline.sum() <= MEDIAN_WINDOW // 2 + 2:  # the window's median may then be of enhanced frames
        limits[is_baseline & (excess < 0)] += STATIC_ENHANCEMENT_RANGE[1]
    limits[is_first_frame] = MIN_FIRST_FRAME_OUTLIER
    return np.asarray(np.minimum(np.sign(excess) * static_excess, np.abs(excess)) > limits)


def _find_steps(static_levels: Array, levels: Array) -> Array:
    """Return the log step before each frame but the first, or 0. A movement changes static tissue's level alone."""
    static_changes, changes = np.diff(static_levels), np.diff(levels)
    if len(changes) < 3:
        return np.zeros(len(changes))
    changes = changes - ndimage.median_filter(changes, 5, mode="mirror")
    limit = max(MIN_STEP, 10 * np.median(np.abs(changes)))
    is_step = (np.abs(changes) > limit) & (np.sign(changes) * static_changes > np.abs(changes) / 2)
    return np.asarray(changes * is_step)


def _find_first_pass_step(static_levels: Array, levels: Array) -> float:
    """Return the log step that the first frames after the first pass show against the baseline, or 0."""
    static_rise, rise = float(np.median(static_levels)), float(np.median(levels))
    has_fallen = static_rise < STATIC_ENHANCEMENT_RANGE[0] and rise < HEAD_ENHANCEMENT_RANGE[0]
    has_risen = static_rise > STATIC_ENHANCEMENT_RANGE[1] and rise > HEAD_ENHANCEMENT_RANGE[1]
    return static_rise - USUAL_STATIC_ENHANCEMENT if has_fallen or has_risen else 0.0


def _find_first_pass_gains(static_levels: Array, levels: Array, static_tail: float, tail: float) -> Array:
    """Return the log gain of each frame of the first pass, or 0. All levels are relative to the baseline."""
    contrast = levels - static_levels  # it follows plasma, whatever the gain
    has_contrast = tail - static_tail > MIN_TAIL_CONTRAST
    peak_to_tail = contrast.clip(min=0) / (tail - static_tail) if has_contrast else np.array(MAX_PEAK_TO_TAIL)
    depths = min(static_tail, 0) - static_levels
    is_dark = depths > MIN_FIRST_PASS_OUTLIER * np.where(levels < MIN_FIRST_PASS_OUTLIER, 1, 1.5)
    is_bright = static_levels > MIN_FIRST_PASS_OUTLIER + 1.5 * peak_to_tail * max(static_tail, 0.01)
    is_bright &= levels > MIN_FIRST_PASS_OUTLIER + np.log1p(peak_to_tail.clip(min=5) * max(tail, 0.05))
    is_sound = ~(is_dark | is_bright)
    slope = contrast[is_sound] @ static_levels[is_sound] / (contrast[is_sound] @ contrast[is_sound] + 1e-3)
    return np.asarray(~is_sound * (static_levels - np.clip(slope, 0, 3) * contrast))
