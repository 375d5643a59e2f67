"""The plasma curve as it was measured and as the tissue receives it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.concentration import DceSignal
from ECONIBLib.perfusion.vif.curves import SampledPlasmaCurve
from ECONIBLib.perfusion.vif.parametric import PARKER_DOSE_MMOL_PER_KG, ParametricVif, parker_blood_mM

PARKER_RISE_S = 5.0  # from the formula's time zero to the first clear enhancement


@dataclass(frozen=True, eq=False)
class InputFunction:
    """The VIF of a study. The tissue receives `plasma` later by `delay_s`."""

    samples: SampledPlasmaCurve  # measured, tabulated or Parker's
    plasma: SampledPlasmaCurve | ParametricVif  # the curve that the kinetic model convolves
    delay_s: float = 0.0
    delay_fitted: bool = False
    first_pass_recovered: bool = False
    clipped_frame_count: int = 0


def create_input_function(samples: SampledPlasmaCurve, clipped_frame_count: int = 0) -> InputFunction:
    """Return the input function for `samples`; noise that makes a sample negative is clipped in the fitted curve."""
    return InputFunction(
        samples,
        SampledPlasmaCurve(samples.times_s, samples.values_mM.clip(min=0)),
        clipped_frame_count=clipped_frame_count,
    )


def measure_vif(dce_signal: DceSignal, voxels: Array, blood_mM: Array, hematocrit: float) -> InputFunction:
    """Return the input function for `blood_mM`, shape (t,), the concentration at the flat indices `voxels`."""
    if not np.isfinite(blood_mM).all():
        raise InputError(
            "In frame {frame_number} the vessel is brighter than any concentration can make blood. "
            "Check {--flip-angle-deg}, {--tr-ms}, {--blood-t1-ms} and {--r2-star}, choose another "
            "vessel with {--vif-mask}, or use {--vif} parker.",
            frame_number=int(np.isnan(blood_mM).argmax()) + 1,
        )
    curves = dce_signal.get_curves(voxels)
    # Many samples that equal the maximum exactly indicate that the scanner clipped the signal.
    is_maximum = curves == curves.max()
    is_clipped = np.ptp(curves[:, -1]) > 0 and is_maximum.sum() > max(2, 0.3 * len(curves))
    samples = SampledPlasmaCurve(dce_signal.times_s, blood_mM / (1 - hematocrit))
    return create_input_function(samples, int(is_maximum.any(axis=0).sum()) if is_clipped else 0)


def create_parker_vif(dce_signal: DceSignal, dose_mmol_per_kg: float, hematocrit: float) -> InputFunction:
    """Return Parker's plasma curve, scaled to the dose, arriving between the last baseline frame and the next."""
    times_s = dce_signal.times_s
    start_s = times_s[dce_signal.baseline_frames - 1 : dce_signal.baseline_frames + 1].mean() - PARKER_RISE_S
    elapsed_s = np.append(np.arange(0, 60, 0.25), np.arange(60, np.ptp(times_s) + 120, 3))
    plasma_mM = parker_blood_mM(elapsed_s) * dose_mmol_per_kg / PARKER_DOSE_MMOL_PER_KG / (1 - hematocrit)
    return create_input_function(SampledPlasmaCurve(start_s + elapsed_s, plasma_mM))
