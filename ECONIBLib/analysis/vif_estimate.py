"""What the fits of all voxels share: the baseline, the noise and the vascular input function (VIF)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ECONIBLib.analysis.acquisition import Acquisition
from ECONIBLib.analysis.calibration.records import Calibration
from ECONIBLib.analysis.masks import Mask
from ECONIBLib.analysis.study import AlignedStudy
from ECONIBLib.perfusion.concentration import DceSignal, SpgrParameters
from ECONIBLib.perfusion.vif.curves import VifTable
from ECONIBLib.perfusion.vif.input_function import InputFunction


@dataclass(frozen=True, eq=False)
class VifEstimate:
    """The VIF with the baseline and the vessel from which it was measured."""

    baseline_frames: int
    noise_sigma: float  # in the signal's unit
    vif: InputFunction
    vessel: Mask  # on the DCE grid; with a VIF that is not measured, empty or a user's unused mask
    table: VifTable | None
    calibration: Calibration | None  # None in a result from before calibration existed

    @property
    def vessel_source(self) -> str:
        """`found`, `user` or `none`, as result files state it."""
        return "none" if not self.vessel.array.any() else "found" if self.vessel.origin == "automatic" else "user"


def create_dce_signal(
    study: AlignedStudy, acquisition: Acquisition, baseline_frames: int, noise_sigma: float
) -> DceSignal:
    """Return the study's DCE series with all that converts it to concentration."""
    interval_s = acquisition.frame_interval_s
    times_s = study.dce.numbers * interval_s.value if interval_s.origin == "user" else np.asarray(study.dce.times_s)
    parameters = SpgrParameters(
        acquisition.tr_ms.value,
        acquisition.flip_angle_deg.value,
        acquisition.relaxivity.value,
        acquisition.r2_star.value,
        acquisition.te_ms.value if acquisition.te_ms else 0,
    )
    return DceSignal(study.dce.array, times_s, baseline_frames, noise_sigma, parameters, study.b1)
