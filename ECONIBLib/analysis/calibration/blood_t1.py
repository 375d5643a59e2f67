"""The vessel's own T1 at the DCE baseline, which holds its B1, inflow and any contrast agent already present."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ECONIBLib.analysis.calibration import references
from ECONIBLib.analysis.calibration.records import CalibrationAction, CalibrationStep
from ECONIBLib.analysis.calibration.t1_maps import TissueT1, fit_t1_and_m0
from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.concentration import DceSignal
from ECONIBLib.perfusion.relaxometry import invert_spgr_signal

# Standard deviations of log T1. A field that is fitted to white matter is extrapolated to the vessel; a
# uniform one has half the error.
B1_EXTRAPOLATION_SD, M0_EXTRAPOLATION_SD = 0.05, 0.11
MAX_VFA_MISMATCH = 0.1
MIN_CORRECTION = 0.02
MIN_BLOOD_T1_FRACTION = 0.17  # of native blood's: about one whole dose, minutes before


class BloodT1(NamedTuple):
    """The vessel's signal is converted with `t1_ms`, and the concentration then multiplied by `scale`."""

    t1_ms: float
    scale: float  # the inverse square of the B1 that the field has missed at the vessel
    step: CalibrationStep


def calibrate_blood_t1(
    dce_signal: DceSignal, tissue: TissueT1, vessel: Array, standard_ms: float, is_given: bool
) -> BloodT1:
    """Return the T1 in ms of the flat indices `vessel`: their own and `standard_ms`, each weighted by its precision.

    If the user gave `standard_ms`, it is returned.
    """
    expected = references.compute_range(standard_ms, references.BLOOD_T1_SD)
    own_ms, own_sd = _measure_own_t1(dce_signal, tissue, vessel)
    if not own_ms > 0:
        message = f"Blood T1 is taken as {standard_ms:.0f} ms, since the vessel's own cannot be measured."
        return BloodT1(standard_ms, 1, CalibrationStep("blood_t1", "skipped", message, None, expected, "ms", 1, 0.12))
    if is_given:
        log_ratio = abs(float(np.log(own_ms / standard_ms)))
        message = f"Blood T1 is given as {standard_ms:.0f} ms, and the vessel's own is {own_ms:.0f} ms."
        action: CalibrationAction = (
            "doubtful" if log_ratio > 3 * np.hypot(own_sd, references.BLOOD_T1_SD) else "confirmed"
        )
        return BloodT1(
            standard_ms,
            1,
            CalibrationStep("blood_t1", action, message, own_ms, expected, "ms", 1, max(log_ratio, 0.05)),
        )
    if own_ms < MIN_BLOOD_T1_FRACTION * standard_ms:
        raise InputError(
            "The vessel's T1 is {own_ms:.0f} ms before the bolus, where blood has {standard_ms:.0f} ms. The preload of "
            "contrast agent, or the inflow, is too large to correct. Acquire the DCE series with the first injection, "
            "or use {--vif} parker.",
            own_ms=own_ms,
            standard_ms=standard_ms,
        )
    # Blood T1 must be on the scale of the tissue's T1, so the standard value also bears the error of that scale.
    standard_sd = np.hypot(references.BLOOD_T1_SD, references.WHITE_MATTER_T1_SD * (0.8 if tissue.vfa else 1))
    difference = np.log(own_ms / standard_ms) - tissue.shared_log_error
    own_weight = standard_sd**2 / (standard_sd**2 + own_sd**2)
    # Far too short a T1 is real, from a preload or inflow. Far too long a one is an error of measurement.
    outlier_limit = (2.3 if difference < 0 else 4) * np.hypot(standard_sd, own_sd)
    outlier_weight = -np.expm1(-((difference / outlier_limit) ** 4))
    own_weight += outlier_weight * ((difference < 0) - own_weight)
    t1_ms = float(own_ms * np.exp(-(1 - own_weight) * difference))
    uncertainty = float(np.hypot(own_weight * own_sd, (1 - own_weight) * standard_sd))
    message = f"The vessel's own T1 is {own_ms:.0f} ms."
    if max(abs(np.log(t1_ms / standard_ms)), abs(np.log(own_ms / standard_ms)) / 2) < MIN_CORRECTION:
        message += f" The standard {standard_ms:.0f} ms is used."
        return BloodT1(
            standard_ms, 1, CalibrationStep("blood_t1", "confirmed", message, own_ms, expected, "ms", 1, uncertainty)
        )
    if difference < 0 and outlier_weight > 0.5:
        message += " It is short, as after a preload of contrast agent or with inflow."
    message += f" Blood T1 is taken as {t1_ms:.0f} ms, in place of {standard_ms:.0f} ms."
    step = CalibrationStep("blood_t1", "corrected", message, own_ms, expected, "ms", 1, uncertainty)
    # The flip angles measure the vessel's saturation rightly even where B1 is wrong, so only its scale is changed.
    return BloodT1(own_ms, own_ms / t1_ms, step) if tissue.vfa else BloodT1(t1_ms, 1, step)


def _measure_own_t1(dce_signal: DceSignal, tissue: TissueT1, vessel: Array) -> tuple[float, float]:
    """Return T1 in ms, or NaN, and the standard deviation of its logarithm."""
    spgr, b1 = dce_signal.spgr, dce_signal.get_median_b1(vessel)
    baseline = dce_signal.pool_signal(vessel)[: dce_signal.baseline_frames].mean()
    noise = dce_signal.noise_sigma / (baseline * np.sqrt(len(vessel)))

    def invert_baseline(m0: float) -> float:
        return float(invert_spgr_signal(baseline / m0, b1 * spgr.flip_angle_deg, spgr.tr_ms))

    if tissue.m0 is not None:
        m0 = tissue.m0.ravel()[vessel].mean() * references.BLOOD_PROTON_DENSITY
        return invert_baseline(m0), M0_EXTRAPOLATION_SD
    if tissue.vfa is None or tissue.dce_gain is None:
        return np.nan, np.nan
    signals = tissue.vfa.images.reshape(len(tissue.vfa.images), -1)[:, vessel]
    signals = signals[:, np.isfinite(signals).all(axis=0)]
    if signals.shape[1] < len(vessel) / 2:
        return np.nan, np.nan
    (vfa_ms,), (m0,) = fit_t1_and_m0(tissue.vfa, signals.mean(axis=1, keepdims=True, dtype=float), b1)
    t1_ms = invert_baseline(m0 * tissue.dce_gain.ravel()[vessel].mean())
    if noise < 0.01 and abs(np.log(vfa_ms / t1_ms)) < MAX_VFA_MISMATCH:
        t1_ms = float(np.sqrt(t1_ms * vfa_ms))
    return t1_ms, float(np.hypot(B1_EXTRAPOLATION_SD / (2 if dce_signal.b1 is None else 1), noise))
