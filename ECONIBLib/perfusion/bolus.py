"""Frame times, and the frame in which the bolus arrives."""

from __future__ import annotations

import numpy as np

from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array

MAX_INTERVAL_S = 300.0
MIN_SCAN_DURATION_S = 15.0
MIN_FRAME_COUNT = 15  # for a reliable fit, and for a noise estimate from one curve
MIN_RELATIVE_ENHANCEMENT = 0.15  # of the baseline signal; the signal of blood increases severalfold


def check_times(times_s: Array, name: object) -> None:
    """Raise `InputError` unless `times_s`, shape (t,), increase and are plausible as seconds. `name` is their label."""
    if len(times_s) < 3 or not np.isfinite(times_s).all() or not (np.diff(times_s) > 0).all():
        raise InputError("{name} must be three or more times, each later than the one before.", name=name)
    interval_s = np.median(np.diff(times_s))
    if interval_s > MAX_INTERVAL_S:
        raise InputError(
            "{name} are {interval_s:g} s apart, which looks like milliseconds. Give seconds.",
            name=name,
            interval_s=interval_s,
        )
    if np.ptp(times_s) < MIN_SCAN_DURATION_S:
        raise InputError(
            "{name} span only {duration_s:g} s, which looks like minutes. Give seconds.",
            name=name,
            duration_s=np.ptp(times_s),
        )


def get_interval_s(times_s: Array, at_s: float) -> float:
    """Return the frame interval that ends nearest `at_s`, for `times_s` of shape (t,)."""
    return float(np.diff(times_s)[np.abs(times_s[1:] - at_s).argmin()])


def estimate_curve_noise(curve: Array) -> float:
    """Return a robust standard deviation of `curve`, shape (t,), from its second differences, in its own unit."""
    return float(1.4826 * np.median(np.abs(np.diff(curve, 2))) / np.sqrt(6))


def find_enhancement_onset(signal: Array) -> int | None:
    """Return the index of the first frame of `signal`, shape (t,), above the baseline; None if it never rises.

    The search runs backwards from the steep rise, so that an early outlier does not end the baseline.
    """
    running_min = np.minimum.accumulate(signal)
    peak_index = int(np.argmax(signal - running_min))
    enhancement, noise = signal[peak_index] - running_min[peak_index], estimate_curve_noise(signal)
    if len(signal) < MIN_FRAME_COUNT:  # the bolus then dominates the second differences
        noise = min(noise, 0.05 * abs(running_min[peak_index]))
    if peak_index == 0 or enhancement < 8 * noise or enhancement <= 0:
        return None
    onset_index = peak_index
    while onset_index > 1 and signal[onset_index - 1] > running_min[peak_index] + enhancement / 4:
        onset_index -= 1
    while onset_index > 1:
        baseline_signal = signal[: onset_index - 1]
        baseline_median = np.median(baseline_signal)
        baseline_noise = estimate_curve_noise(baseline_signal) if len(baseline_signal) > 8 else noise
        if signal[onset_index - 1] - baseline_median <= max(3 * baseline_noise, 0.002 * abs(baseline_median)):
            break
        onset_index -= 1
    return onset_index


def find_bolus_arrival(blood_signal: Array) -> int | None:
    """Return the index of the first enhanced frame of `blood_signal`, shape (t,).

    Return None if the peak enhancement is below `MIN_RELATIVE_ENHANCEMENT` of the baseline median.
    """
    onset = find_enhancement_onset(blood_signal)
    if onset is None or blood_signal[onset:].max() < (1 + MIN_RELATIVE_ENHANCEMENT) * np.median(blood_signal[:onset]):
        return None
    return onset
