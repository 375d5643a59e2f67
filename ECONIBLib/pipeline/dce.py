"""From an aligned study to its maps: VIF, T1, delay and the voxelwise fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ECONIBLib.analysis.acquisition import resolve_acquisition
from ECONIBLib.analysis.calibration.procedure import calibrate_inputs
from ECONIBLib.analysis.masks import Mask, create_vessel_mask
from ECONIBLib.analysis.result import Result
from ECONIBLib.analysis.study import AlignedStudy
from ECONIBLib.analysis.vif import create_initial_vif, find_baseline_and_vessel, refine_vif
from ECONIBLib.analysis.vif_estimate import VifEstimate
from ECONIBLib.core.diagnostics import ProgressCallback, Step
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.patient import PatientRecord
from ECONIBLib.core.settings import Settings
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.perfusion.vif.curves import VifTable


def fit_study(
    study: AlignedStudy,
    tumor: Mask,
    user_vessel: Mask | None,
    table: VifTable | None,
    settings: Settings,
    patient: PatientRecord | None,
    progress: ProgressCallback,
) -> Result:
    """Return a result without a summary, whose `original_tumor` is `tumor`."""
    acquisition, tumor_voxels = resolve_acquisition(study.headers, settings), tumor.dce_labels > 0
    progress(Step.FIND_VIF)
    dce_signal, vessel_voxels = find_baseline_and_vessel(
        study, settings, acquisition, tumor_voxels, user_vessel.array > 0 if user_vessel else None
    )
    progress(Step.MEASURE_T1)
    inputs = calibrate_inputs(study, settings, acquisition, dce_signal, tumor_voxels, vessel_voxels, bool(user_vessel))
    dce_signal, t1_ms, vessel_voxels = inputs.dce_signal, inputs.t1_ms, inputs.vessel
    vif = create_initial_vif(dce_signal, settings, vessel_voxels, inputs.blood_mM, table)
    if tumor_voxels.any() and np.isnan(t1_ms[tumor_voxels]).all():
        raise InputError(
            "There is no T1 anywhere in the tumour. Give {--vfa} or {--t1-map} that cover it, or {--tissue-t1-ms}."
        )
    progress(Step.FIT_DELAY)
    vif = refine_vif(vif, dce_signal, t1_ms, tumor_voxels, study, settings)
    progress(Step.FIT_MAPS)
    vessel = create_vessel_mask(vessel_voxels, user_vessel.origin if user_vessel else "automatic", study)
    estimate = VifEstimate(dce_signal.baseline_frames, dce_signal.noise_sigma, vif, vessel, table, inputs.calibration)
    maps = {"T1": Volume(t1_ms, study.dce.grid)}
    if dce_signal.b1 is not None:
        maps["B1"] = Volume(dce_signal.b1, study.dce.grid)
    result = Result(maps, tumor, tumor, settings, study, estimate, patient)
    grid, fill_values = study.dce.grid, result.fitter.get_fill_values()
    empty_maps = {name: Volume(np.broadcast_to(value, grid.shape), grid) for name, value in fill_values.items()}
    return update_maps(replace(result, maps=empty_maps | result.maps))


def update_maps(result: Result) -> Result:
    """Return `result` with the voxels fitted that its region has gained, and those cleared that it has lost."""
    fitter, brain = result.fitter, result.aligned.brain
    region = result.tumor.dce_labels > 0
    if result.settings.region == "brain":
        region |= result.dce_signal.find_voxels_above_noise() if brain is None else brain
    is_fitted = result.maps["status"].array > 0
    if is_fitted.any() and np.array_equal(region, is_fitted):  # empty maps may be read-only views
        return result
    arrays = {
        name: np.where(region, result.maps[name].array, empty) for name, empty in fitter.get_fill_values().items()
    }
    fitter.fill_maps(arrays, np.flatnonzero(region & ~is_fitted))
    grid = result.aligned.dce.grid
    return replace(result, maps=result.maps | {name: Volume(array, grid) for name, array in arrays.items()})
