"""The spoiled gradient echo (SPGR) equation, inverted for concentration, and the Rician noise of magnitudes."""

from __future__ import annotations

from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike

from ECONIBLib.imaging.grid import Array

MAX_NEWTON_STEPS = 8
NEWTON_TOLERANCE_MM = 1e-3  # of the last step; the error that remains is of the order of its square


def concentration_mM(
    signal: ArrayLike,
    baseline: ArrayLike,
    t1_ms: ArrayLike,
    *,
    tr_ms: float,
    flip_angle_deg: ArrayLike,
    relaxivity: float,
    r2_star: float = 0.0,
    te_ms: float = 0.0,
) -> Array:
    """Return the concentration in mM, in the shape of `signal`; NaN where no concentration gives that signal.

    The SPGR equation is inverted exactly. Time is the last axis of `signal`. `baseline`, `t1_ms` and the actual
    `flip_angle_deg` are one value, or one for each curve. `relaxivity` and `r2_star` are in 1/(mM s).
    """
    curves = np.asarray(signal)
    dtype = np.float32 if curves.dtype == np.float32 else np.float64
    cosine = np.cos(np.radians(np.asarray(flip_angle_deg, float)))[..., None]
    with np.errstate(all="ignore"):
        native_r1_tr = tr_ms / np.asarray(t1_ms, float)[..., None]
        baseline_saturation = -np.expm1(-native_r1_tr) / (1 - cosine * np.exp(-native_r1_tr))
        baseline_signal = np.where(np.asarray(baseline) > 0, baseline, np.nan)[..., None]
        saturation = curves * (baseline_saturation / baseline_signal).astype(dtype)  # of the signal at infinite R1
        versine, native_r1_tr = (1 - cosine).astype(dtype), native_r1_tr.astype(dtype)
        r1_tr_per_mM, decay_per_mM = relaxivity * tr_ms / 1000, r2_star * te_ms / 1000

        def invert_spgr(fraction: Array, versine: Array, native_r1_tr: Array) -> Array:
            odds = np.where((fraction < 1) & (fraction >= 0), fraction / (1 - fraction), np.nan)
            return np.asarray((np.log1p(odds * versine) - native_r1_tr) / r1_tr_per_mM)

        estimate_mM = invert_spgr(saturation, versine, native_r1_tr)
        # With T2* decay the equation has two roots. Newton's method converges to the lower one.
        terms = np.broadcast_arrays(saturation, versine, native_r1_tr)
        active: tuple[Array | EllipsisType, ...] = (...,)
        for _ in range(MAX_NEWTON_STEPS if decay_per_mM else 0):
            active_saturation, versine, native_r1_tr = (term[active] for term in terms)
            fraction = active_saturation * np.exp(decay_per_mM * estimate_mM[active])
            slope = (
                decay_per_mM / r1_tr_per_mM * fraction * versine / (1 - fraction) / (1 - fraction + fraction * versine)
            )
            step_mM = (invert_spgr(fraction, versine, native_r1_tr) - estimate_mM[active]) / (1 - slope)
            estimate_mM[active] += np.where(slope < 1, step_mM, np.nan)
            is_moving = np.abs(step_mM) > NEWTON_TOLERANCE_MM
            active = np.nonzero(is_moving) if active[0] is ... else tuple(np.array(active)[:, is_moving])
    return estimate_mM


def estimate_noise_sigma(baseline: Array) -> float:
    """Return the standard deviation of the noise in each receiver channel, from `baseline`, shape (voxels, frames).

    For Rician magnitudes Var(S²) = 4σ²(E[S²] − σ²) at any SNR. Medians over the voxels reject pulsating vessels and
    moving edges. The result is zero with fewer than two frames.
    """
    degrees_of_freedom = baseline.shape[1] - 1
    if degrees_of_freedom < 1 or not len(baseline):
        return 0.0
    power = baseline.astype(float) ** 2
    mean_power = power.mean(axis=1)
    median_over_mean = (1 - 2 / (9 * degrees_of_freedom)) ** 3  # of chi-squared
    ratio = np.median(power.var(axis=1, ddof=1) / np.maximum(4 * mean_power, 1e-300)) / median_over_mean
    median_power = np.median(mean_power)
    return float(np.sqrt((median_power - np.sqrt(max(median_power * (median_power - 4 * ratio), 0))) / 2))


def mean_magnitude(signal: Array, sigma: float, axis: int) -> Array:
    """Return the mean of the magnitudes `signal` along `axis`, without the floor of Rician noise `sigma`."""
    return _compute_clipped_sqrt(np.mean(signal**2, axis=axis) - 2 * sigma**2)


def remove_noise_floor(signal: Array, sigma: float) -> Array:
    """Return each magnitude of `signal` without the first-order bias of Rician noise `sigma`."""
    return _compute_clipped_sqrt(signal**2 - sigma**2)


def _compute_clipped_sqrt(power: Array) -> Array:
    return np.asarray(np.sqrt(power.clip(min=0)))
