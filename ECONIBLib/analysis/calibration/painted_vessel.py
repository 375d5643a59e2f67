"""Treat a user's vessel mask as the region in which to search for pure blood."""

from __future__ import annotations

import numpy as np

from ECONIBLib.analysis.calibration.blood_curve import compute_ktrans_factor
from ECONIBLib.analysis.calibration.normal_brain import dilate_mask
from ECONIBLib.analysis.calibration.records import CalibrationStep
from ECONIBLib.analysis.study import AlignedStudy
from ECONIBLib.analysis.vif import search_vessel
from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.concentration import DceSignal

SEARCH_MARGIN_MM = 7.0
MIN_PURITY = 0.95  # of the painted voxels' input function, relative to that of the purest nearby


def refine_painted_vessel(
    study: AlignedStudy, dce_signal: DceSignal, blood_t1_ms: float, tumor: Array, painted: Array
) -> tuple[Array, CalibrationStep]:
    """Return `painted` if it is pure blood, and otherwise the pure voxels in or near it. The masks are boolean."""
    region = dilate_mask(painted, SEARCH_MARGIN_MM, study.dce.grid.spacing_mm)
    try:
        vessel = search_vessel(study, dce_signal, blood_t1_ms, tumor, is_calibrated=True, region=region)
    except InputError:
        message = (
            f"No voxels of pure blood without inflow were found within {SEARCH_MARGIN_MM:g} mm of the vessel mask, so "
            "it is used as given. Mark a wider vein."
        )
        return painted, CalibrationStep("vessel", "doubtful", message, uncertainty=0.2)
    painted_mM, pure_mM = (dce_signal.compute_blood_mM(np.flatnonzero(mask), blood_t1_ms) for mask in (painted, vessel))
    purity = compute_ktrans_factor(dce_signal, painted_mM, pure_mM)
    if purity is not None and purity >= MIN_PURITY:
        return painted, CalibrationStep(
            "vessel", "confirmed", "The vessel mask is pure blood.", purity, (MIN_PURITY, 1)
        )
    message = f"The vessel mask includes other tissue. The {vessel.sum()} voxels of pure blood in or near it are used."
    return vessel, CalibrationStep("vessel", "corrected", message, purity, (MIN_PURITY, 1), "", purity)
