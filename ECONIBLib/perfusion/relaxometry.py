"""Native T1 from SPGR images at several flip angles."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ECONIBLib.core.parallel import map_in_threads, split_into_blocks
from ECONIBLib.imaging.grid import Array

T1_RANGE_MS = (10.0, 10_000.0)
BLOCK_VOXEL_COUNT = 8192  # whose temporary arrays fit in the processor's cache


def compute_spgr_signal(t1_ms: Array | float, flip_angle_deg: Array | float, tr_ms: Array | float) -> Array:
    """Return the steady-state signal over M0. The arguments broadcast, and the flip angle is the actual one."""
    flip_rad, recovery = np.radians(flip_angle_deg), -np.expm1(-tr_ms / t1_ms)
    return np.asarray(np.sin(flip_rad) * recovery / (1 - np.cos(flip_rad) * (1 - recovery)))


def invert_spgr_signal(signal_over_m0: Array | float, flip_angle_deg: Array | float, tr_ms: float) -> Array:
    """Return the T1 in ms at which `compute_spgr_signal` gives `signal_over_m0`; NaN outside `T1_RANGE_MS`."""
    flip_rad = np.radians(flip_angle_deg)
    with np.errstate(all="ignore"):
        odds = signal_over_m0 / (np.sin(flip_rad) - signal_over_m0)
        t1_ms = tr_ms / np.log1p(odds * (1 - np.cos(flip_rad)))
    return np.where((t1_ms > T1_RANGE_MS[0]) & (t1_ms < T1_RANGE_MS[1]), t1_ms, np.nan)


def fit_t1_ms(signals: ArrayLike, flip_angles_deg: ArrayLike, tr_ms: ArrayLike, b1: ArrayLike = 1.0) -> Array:
    """Return the least-squares T1 in ms, shape (n,), of `signals`, shape (n, angles); NaN outside `T1_RANGE_MS`.

    `tr_ms` is one value or one for each angle. `b1` is the ratio of the actual to the nominal flip angle, as one value
    or one for each row.
    """
    measured = np.ascontiguousarray(np.atleast_2d(signals).T, float)
    flip_rad = np.radians(np.reshape(flip_angles_deg, (-1, 1))) * np.asarray(b1, float)
    tr = np.reshape(tr_ms, (-1, 1)).astype(float)
    sine, cosine = np.sin(flip_rad), np.cos(flip_rad)
    min_t1, max_t1 = T1_RANGE_MS
    with np.errstate(all="ignore"):
        # For TR << T1 the equation is linear, and its slope initialises Gauss-Newton in log T1.
        tangent = 2 * np.tan(flip_rad / 2)
        x, y = measured * tangent / (2 * tr), measured / tangent
        x -= x.mean(axis=0)
        t1 = np.clip(-_sum_products(x, y) / _sum_products(x, x), min_t1, max_t1)
        fitted_t1_ms, active_rows = t1.copy(), np.arange(len(t1))
        for _ in range(20):
            exponent = -tr / t1
            decay = np.exp(exponent)
            reciprocal = 1 / (1 - cosine * decay)
            unit_signal = sine * (1 - decay) * reciprocal
            derivative = sine * (1 - cosine) * (decay * exponent) * reciprocal**2
            squared_norm = _sum_products(unit_signal, unit_signal)
            m0 = _sum_products(unit_signal, measured) / squared_norm
            derivative -= unit_signal * (_sum_products(unit_signal, derivative) / squared_norm)
            step = _sum_products(derivative, measured) / (m0 * _sum_products(derivative, derivative))
            t1, previous_t1 = np.clip(t1 * np.exp(np.clip(step, -1, 1)), min_t1, max_t1), t1
            fitted_t1_ms[active_rows] = np.where((t1 > min_t1) & (t1 < max_t1) & (m0 > 0), t1, np.nan)
            is_active = np.abs(t1 / previous_t1 - 1) > 1e-4
            if not is_active.any():
                break
            active_rows, t1, measured = active_rows[is_active], t1[is_active], measured.compress(is_active, 1)
            if sine.shape[1] > 1:
                sine, cosine = sine.compress(is_active, 1), cosine.compress(is_active, 1)
    return np.asarray(fitted_t1_ms)


def _sum_products(first: Array, second: Array) -> Array:
    """Return the dot product of each column of two arrays, shape (angles, n)."""
    return np.asarray(np.einsum("an,an->n", first, second))


def fit_t1_map_ms(images: Array, flip_angles_deg: ArrayLike, tr_ms: ArrayLike, b1: Array | None, mask: Array) -> Array:
    """Return a T1 map in ms, shape (k, j, i), from `images`, shape (angles, k, j, i); NaN outside `mask`.

    `b1`, shape (k, j, i), is the ratio of the actual to the nominal flip angle; None is a uniform field.
    """
    t1_ms = np.full(mask.size, np.nan, np.float32)
    signals, voxels = images.reshape(len(images), -1), np.flatnonzero(mask)

    def fit_block(block: slice) -> None:
        rows = voxels[block]
        t1_ms[rows] = fit_t1_ms(signals[:, rows].T, flip_angles_deg, tr_ms, 1.0 if b1 is None else b1.ravel()[rows])

    map_in_threads(fit_block, split_into_blocks(len(voxels), BLOCK_VOXEL_COUNT))
    return t1_ms.reshape(mask.shape)
