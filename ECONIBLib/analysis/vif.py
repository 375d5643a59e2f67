"""Find the baseline and the vessel, and derive the vascular input function (VIF)."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage

from ECONIBLib.analysis.acquisition import Acquisition
from ECONIBLib.analysis.study import AlignedStudy
from ECONIBLib.analysis.vif_estimate import create_dce_signal
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import Settings
from ECONIBLib.imaging.body_size import find_head_size_error
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.bolus import check_times, find_bolus_arrival, find_enhancement_onset
from ECONIBLib.perfusion.concentration import DceSignal, estimate_series_noise
from ECONIBLib.perfusion.refusals import VesselFailure, create_no_bolus_error
from ECONIBLib.perfusion.vif.curves import SampledPlasmaCurve, VifTable
from ECONIBLib.perfusion.vif.delay import fit_vif_delay, select_reference_curves
from ECONIBLib.perfusion.vif.detection import find_first_enhanced_frame, find_vessel
from ECONIBLib.perfusion.vif.first_pass import has_slow_frames
from ECONIBLib.perfusion.vif.input_function import InputFunction, create_input_function, create_parker_vif, measure_vif
from ECONIBLib.perfusion.vif.paper_detection import find_vessel_by_paper_rule
from ECONIBLib.perfusion.vif.parametric import POWERS, fit_parametric_vif

MAX_TISSUE_LEAD_S = 15.0  # by which tissue can enhance before a vein
MAX_CANDIDATE_CURVES = 20_000  # from which the reference curves of the delay fit are selected
MIN_POST_BOLUS_FRAMES = 3
MIN_FLAT_PEAK_RATIO = 1.15  # of peak to washout, in a vessel with a large T2* loss


def find_baseline_and_vessel(
    study: AlignedStudy, settings: Settings, acquisition: Acquisition, tumor: Array, vessel: Array | None
) -> tuple[DceSignal, Array]:
    """Return the signal with its baseline, and the vessel, which is empty if the VIF is not measured.

    The masks are boolean, shape (k, j, i). `vessel` is the user's, or None to search for one.
    """
    signal = study.dce.array
    if vessel is not None and not settings.is_vif_measured:
        raise InputError("{--vif-mask} has no use with Parker's curve or a table. Set {--vif} to measured, or omit it.")
    create_signal = partial(_create_signal_with_baseline, study, settings, acquisition)
    arrival_indices = []
    if vessel is None:
        arrival_indices.append(find_first_enhanced_frame(signal))
        vessel = _select_vessel(study, settings, acquisition, create_signal(arrival_indices[0]), tumor)
    if settings.is_vif_measured:
        vessel = vessel & np.isfinite(signal.sum(axis=0))
        if not vessel.any():
            raise InputError(
                "Every voxel of the vessel lacks a signal in some frame, as when motion takes it out of the slab. "
                "Mark a vessel nearer the middle of the slab with {--vif-mask}."
            )
        arrival_index = find_bolus_arrival(vessel_signal := _sum_curves(signal, vessel))
        if arrival_index is None:
            raise create_no_bolus_error(vessel_signal, "the vessel")
        arrival_indices.append(arrival_index)
    first_arrival, last_arrival = min(arrival_indices), max(arrival_indices)
    dce_signal = create_signal(first_arrival)
    times_s = dce_signal.times_s
    check_times(times_s, "The DCE frame times")
    if settings.baseline_frames and dce_signal.baseline_frames > last_arrival:
        curve = _sum_curves(signal, vessel if settings.is_vif_measured else tumor)
        if curve[: dce_signal.baseline_frames].mean() > 1.1 * curve[:last_arrival].mean():
            raise InputError(
                "{--baseline-frames} is {baseline_frames}, but the bolus arrives after {frame_count} frames. "
                "Give at most that.",
                baseline_frames=settings.baseline_frames,
                frame_count=last_arrival,
            )
    tissue_onset = find_enhancement_onset(_sum_curves(signal, tumor))
    if tissue_onset and 0 < times_s[first_arrival - 1] - times_s[tissue_onset - 1] <= MAX_TISSUE_LEAD_S:
        dce_signal = create_signal(tissue_onset)
    return dce_signal, vessel


def search_vessel(
    study: AlignedStudy,
    dce_signal: DceSignal,
    blood_t1_ms: float,
    tumor: Array,
    is_calibrated: bool,
    region: Array | None = None,
) -> Array:
    """Return the purest blood outside `tumor` and within `region`. The masks are boolean, shape (k, j, i).

    If it `is_calibrated` afterwards, the blood may hold a preload, and T2* loss may have flattened its first pass.
    """
    search = partial(
        find_vessel,
        study.dce.array,
        study.dce.grid,
        dce_signal.times_s,
        dce_signal.baseline_frames,
        dce_signal.noise_sigma,
        ndimage.maximum_filter(tumor, 3) | (False if region is None else ~region),
        partial(dce_signal.convert_to_mM, t1_ms=blood_t1_ms),
        is_calibrated,
    )
    try:
        return search()
    except InputError:
        if is_calibrated:
            with suppress(InputError):
                return search(MIN_FLAT_PEAK_RATIO)
        raise


def create_initial_vif(
    dce_signal: DceSignal, settings: Settings, vessel: Array, blood_mM: Array | None, table: VifTable | None
) -> InputFunction:
    """Return the plasma curve before any fit to the tissue. The haematocrit is applied here, once."""
    if table:
        _check_table_times(table, dce_signal)
        plasma_mM = table.values_mM / (1 - settings.hematocrit * (table.compartment == "blood"))
        return create_input_function(SampledPlasmaCurve(table.times_s, plasma_mM))
    if blood_mM is not None:
        return measure_vif(dce_signal, np.flatnonzero(vessel), blood_mM, settings.hematocrit)
    return create_parker_vif(dce_signal, settings.dose_mmol_per_kg or 0, settings.hematocrit)


def refine_vif(
    vif: InputFunction, dce_signal: DceSignal, t1_ms: Array, tumor: Array, study: AlignedStudy, settings: Settings
) -> InputFunction:
    """Return `vif` with the first pass, formula and delay that `settings` ask for. Arrays have shape (k, j, i)."""
    form = settings.vif if settings.vif in POWERS else None
    recover = settings.first_pass == "recovered" and (settings.vif == "measured" or bool(form))
    fit_delay = settings.delay != "none"
    needs_tissue = fit_delay or (recover and has_slow_frames(vif.samples))
    curves_mM = _select_reference_curves(dce_signal, t1_ms, tumor, study) if needs_tissue else None
    if curves_mM is None:
        return replace(vif, plasma=fit_parametric_vif(form, vif.samples, dce_signal.times_s)) if form else vif
    delays_vary = settings.delay == "voxel"
    return fit_vif_delay(
        curves_mM, vif, dce_signal.times_s, settings.model, recover, delays_vary, form=form, fit_delay=fit_delay
    )


def _create_signal_with_baseline(
    study: AlignedStudy, settings: Settings, acquisition: Acquisition, baseline_frames: int
) -> DceSignal:
    """The user's `baseline_frames` setting overrides the argument."""
    signal = study.dce.array
    if settings.baseline_frames:
        baseline_frames = int((study.dce.numbers < settings.baseline_frames).sum())
        if not 0 < baseline_frames <= len(signal) - MIN_POST_BOLUS_FRAMES:
            raise InputError(
                "{--baseline-frames} is {baseline_frames}, of {frame_count} frames. Give the number before the bolus.",
                baseline_frames=settings.baseline_frames,
                frame_count=len(signal),
            )
    return create_dce_signal(study, acquisition, baseline_frames, estimate_series_noise(signal, baseline_frames))


def _select_vessel(
    study: AlignedStudy, settings: Settings, acquisition: Acquisition, dce_signal: DceSignal, tumor: Array
) -> Array:
    if not acquisition.blood_t1_ms:
        return np.zeros_like(tumor)
    if size_error := find_head_size_error(study.dce):
        raise VesselFailure.NOT_A_HEAD.create_error(size_error=size_error)
    if settings.method == "paper":
        return find_vessel_by_paper_rule(study.dce.array, study.dce.grid)
    return search_vessel(study, dce_signal, acquisition.blood_t1_ms.value, tumor, settings.calibration == "auto")


def _sum_curves(signal: Array, mask: Array) -> Array:
    """Return the summed signal, shape (t,), of the voxels of `mask` that have a value in every frame."""
    curves = signal[:, mask]
    return np.asarray(curves[:, np.isfinite(curves).all(axis=0)].sum(axis=1, dtype=float))


def _check_table_times(table: VifTable, dce_signal: DceSignal) -> None:
    times_s = dce_signal.times_s
    tolerance_s = 2 * max(np.diff(times_s).max(), np.diff(table.times_s).max())
    peak_s, arrival_s = table.times_s[table.values_mM.argmax()], times_s[dce_signal.baseline_frames]
    if table.times_s[-1] < times_s[-1] - tolerance_s or not -20 < peak_s - arrival_s < 60:
        raise InputError(
            "The table ends at {table_end_s:g} s and peaks at {peak_s:g} s, but the DCE series ends at {end_s:g} s "
            "and its bolus arrives at {arrival_s:g} s. Give times from the first DCE frame to the last, and check "
            "{--vif-time-unit}.",
            table_end_s=table.times_s[-1],
            peak_s=peak_s,
            end_s=times_s[-1],
            arrival_s=arrival_s,
        )


def _select_reference_curves(dce_signal: DceSignal, t1_ms: Array, tumor: Array, study: AlignedStudy) -> Array | None:
    """Return clearly enhancing curves, (n, t) in mM, of the tumour or else of the brain; None if it has none."""
    motion = study.provenance.motion
    for mask in (tumor, dce_signal.find_voxels_above_noise() if study.brain is None else study.brain):
        voxels = np.flatnonzero(mask)
        if motion and motion.is_corrected:
            curves_mM = _smooth_curves_mM(dce_signal, voxels[:: 4 * len(voxels) // MAX_CANDIDATE_CURVES + 1], t1_ms)
        else:
            curves_mM = dce_signal.compute_tissue_mM(voxels[:: len(voxels) // MAX_CANDIDATE_CURVES + 1], t1_ms)
        if len(reference_curves := select_reference_curves(curves_mM)):
            return reference_curves
    return None


def _smooth_curves_mM(dce_signal: DceSignal, voxels: Array, t1_ms: Array) -> Array:
    """Return the curves after a 3 x 3 x 3 binomial filter, in which the blur of resampled frames cancels."""
    indices = np.array(np.unravel_index(voxels, t1_ms.shape))
    total_mM = np.zeros((len(voxels), len(dce_signal.times_s)))
    for offset in product((-1, 0, 1), repeat=3):
        neighbors = np.ravel_multi_index(tuple(indices + np.array(offset)[:, None]), t1_ms.shape, "clip")
        total_mM += dce_signal.compute_tissue_mM(neighbors, t1_ms) / 2 ** (3 + np.abs(offset).sum())
    return total_mM
