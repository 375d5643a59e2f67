"""A prior for the first pass of the bolus between slow frames.

Simulated boluses are conditioned on the measured samples. That gives the mean curve through the samples and its
principal modes of variation, whose amplitudes `recovery` fits to the tissue.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln

from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.vif.curves import SampledPlasmaCurve

SLOW_INTERVAL_S = (2.5, 22.0)  # faster frames resolve the first pass, and slower ones do not constrain it
MIN_GAP_RATIO = 1.5  # of an interval to the usual one
FINE_INTERVAL_S = 0.75
DRAW_COUNT = 20_000  # boluses that are simulated
ACCEPTED_DRAW_COUNT = 500  # those that match the samples best
MODE_COUNT = 5  # principal components that are retained


@dataclass(frozen=True, eq=False)
class FirstPassPrior:
    """A Gaussian prior of the plasma curve on the fine time grid `times_s`."""

    times_s: Array
    mean_mM: Array
    modes_mM: Array  # (MODE_COUNT, times), each one standard deviation; zero at the measured samples

    def create_curve(self, amplitudes: Array) -> SampledPlasmaCurve:
        """Return the curve with the mode `amplitudes`, shape (MODE_COUNT,), in standard deviations."""
        return SampledPlasmaCurve(self.times_s, np.maximum(self.mean_mM + amplitudes @ self.modes_mM, 0))


def has_slow_frames(measured: SampledPlasmaCurve) -> bool:
    """Return whether the frame interval at the peak of `measured` is within `SLOW_INTERVAL_S`."""
    times_s, peak_index = measured.times_s, int(measured.values_mM.argmax())
    if not 0 < peak_index < len(times_s) - 3:
        return False
    return bool(SLOW_INTERVAL_S[0] < (times_s[peak_index + 1] - times_s[peak_index - 1]) / 2 < SLOW_INTERVAL_S[1])


def find_first_pass_gap(measured: SampledPlasmaCurve) -> tuple[float, float] | None:
    """Return the start and end in s of a gap that lost frames have left between the arrival and the highest sample."""
    times_s, values_mM = measured.times_s, measured.values_mM
    first_index = max(int((values_mM > 0.3 * values_mM.max()).argmax()) - 1, 0)
    intervals_s = np.diff(times_s[first_index : values_mM.argmax() + 2])
    if not len(intervals_s) or intervals_s.max() < MIN_GAP_RATIO * np.median(np.diff(times_s)):
        return None
    index = first_index + intervals_s.argmax()
    return times_s[index], times_s[index + 1]


def build_first_pass_prior(measured: SampledPlasmaCurve, compact: bool = False) -> FirstPassPrior | None:
    """Return the prior of the first pass given `measured`; None when the frames around the peak are not slow.

    `compact` restricts it to narrow boluses with a large area, which are otherwise too rare among the draws.
    """
    if not has_slow_frames(measured):
        return None
    times_s, values_mM = measured.times_s, measured.values_mM
    peak_index = int(values_mM.argmax())
    interval_s = (times_s[peak_index + 1] - times_s[peak_index - 1]) / 2
    # If the first pass lies between two frames, the highest sample is of the recirculation, a frame or two later.
    rise_s = times_s[max(int((values_mM > 0.7 * values_mM[peak_index]).argmax()), peak_index - 2)]
    if gap := find_first_pass_gap(measured):
        interval_s, rise_s = max(interval_s, gap[1] - gap[0]), min(rise_s, gap[1])
    in_window = (times_s >= rise_s - 2 * interval_s - 10) & (times_s <= times_s[peak_index] + interval_s + 45)
    coarse_s, samples_mM = times_s[in_window], values_mM[in_window]
    step_counts = np.round(np.diff(coarse_s) / FINE_INTERVAL_S).astype(int).clip(1)
    sample_indices = np.append(0, np.cumsum(step_counts))
    fine_s = np.interp(np.arange(sample_indices[-1] + 1), sample_indices, coarse_s)

    # A fixed seed makes the same study give the same numbers.
    draws = np.random.default_rng(0).random((DRAW_COUNT, 8))
    center_range_s = (rise_s - 1.3 * interval_s, times_s[peak_index] + interval_s)
    if compact:
        draws[:, 1], draws[:, 7] = 0.5 * draws[:, 1], 0.6 + 0.4 * draws[:, 7]
        center_range_s = (rise_s - 2 * interval_s, times_s[peak_index])
    center_s = np.interp(draws[:, 0], (0, 1), center_range_s)
    sampled = _simulate_boluses(coarse_s - center_s[:, None], draws)
    weights = 1 / (np.abs(samples_mM) + 0.25 * samples_mM[-1] + 0.02 * samples_mM.max())
    scale = (sampled * weights**2) @ samples_mM / ((sampled * weights) ** 2).sum(axis=1)
    residuals = (sampled * scale[:, None] - samples_mM) * weights
    accepted = np.argsort((residuals**2).sum(axis=1))[:ACCEPTED_DRAW_COUNT]
    curves = _simulate_boluses(fine_s - center_s[accepted, None], draws[accepted]) * scale[accepted, None]
    interpolation_errors = curves - np.array([np.interp(fine_s, coarse_s, curve[sample_indices]) for curve in curves])

    # Regress out the remaining mismatch at the samples.
    design = np.column_stack([np.ones(ACCEPTED_DRAW_COUNT), residuals[accepted]])
    ridge = np.diag([0, *[ACCEPTED_DRAW_COUNT * 0.03**2] * len(coarse_s)])
    coefficients = np.linalg.solve(design.T @ design + ridge, design.T @ interpolation_errors)
    _, singular_values, components = np.linalg.svd(interpolation_errors - design @ coefficients, full_matrices=False)
    modes = np.zeros((MODE_COUNT, len(fine_s)))
    modes[: len(singular_values)] = (singular_values[:, None] * components)[:MODE_COUNT] / np.sqrt(ACCEPTED_DRAW_COUNT)

    all_times_s = np.concatenate([times_s[times_s < coarse_s[0]], fine_s, times_s[times_s > coarse_s[-1]]])
    padding = (int((times_s < coarse_s[0]).sum()), int((times_s > coarse_s[-1]).sum()))
    return FirstPassPrior(
        all_times_s,
        measured.evaluate_mM(all_times_s) + np.pad(coefficients[0], padding),
        np.pad(modes, [(0, 0), padding]),
    )


def _simulate_boluses(elapsed_s: Array, draws: Array) -> Array:
    """Return a first pass centred on zero, its recirculation and the washout, for each row of `draws`, (n, 8)."""

    def get_log_uniform(column: int, low: float, high: float) -> Array:
        return np.asarray(low * (high / low) ** draws[:, column, None])

    width_s, order, lag_s = get_log_uniform(1, 2.2, 11), get_log_uniform(2, 2.5, 60), get_log_uniform(3, 9, 26)
    # A gamma variate of that width. A low order is skewed; a high one is nearly Gaussian.
    x = np.maximum(elapsed_s * np.sqrt(order) / width_s + order, 1e-9)
    first_pass = np.exp((order - 1) * np.log(x) - x - gammaln(order)) * np.sqrt(order) / width_s
    recirculation_width_s = np.hypot(width_s, get_log_uniform(4, 3, 9))
    recirculation = np.exp(-0.5 * ((elapsed_s - lag_s) / recirculation_width_s) ** 2) / (
        recirculation_width_s * np.sqrt(2 * np.pi)
    )
    washout = expit((elapsed_s - 1.4 * lag_s * draws[:, 5, None]) / (0.7 * width_s)) * np.exp(-elapsed_s / 300)
    return np.asarray(first_pass + 0.55 * draws[:, 6, None] * recirculation + washout / get_log_uniform(7, 12, 110))
