"""T1 from the DCE baseline alone, and the check of a user's T1 against it."""

from __future__ import annotations

import numpy as np

from ECONIBLib.analysis.calibration import references
from ECONIBLib.analysis.calibration.normal_brain import fit_white_matter_field, smooth_slices
from ECONIBLib.analysis.calibration.records import CalibrationAction, CalibrationStep
from ECONIBLib.analysis.calibration.t1_maps import (
    MIN_ENHANCEMENT,
    T1Inputs,
    TissueT1,
    compute_baseline,
    compute_dce_signal,
    compute_median,
    find_enhancing_voxels,
    take_b1,
)
from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.relaxometry import invert_spgr_signal

MIN_ENHANCING_PROTON_DENSITY = 0.82  # contrast agent shortens T1 and leaves the water
# Limits of log T1.
MAX_ESTIMATE_MISMATCH = 0.4  # between a given T1 and the estimate
MAX_WHITE_MATTER_MISMATCH = 0.6


def estimate_baseline_t1(inputs: T1Inputs) -> TissueT1:
    """Return T1 from the baseline's brightness relative to white matter, with proton density following T1."""
    dce_signal, brain, white_t1_ms = inputs.dce_signal, inputs.brain, inputs.expected_t1_ms
    if not white_t1_ms:
        raise InputError(
            "There is no usable T1 for the tissue, and it cannot be estimated from the DCE baseline since the headers "
            "lack the field strength. Give flip-angle series before contrast ({--vfa}), {--t1-map} or {--tissue-t1-ms}."
        )
    log_baseline = np.log(brain.sample_image(brain.baseline_image).clip(1e-30))
    field = fit_white_matter_field(brain, log_baseline, 3, 1)
    white_signal = compute_dce_signal(dce_signal, white_t1_ms, np.s_[:]).astype(np.float32)
    m0 = np.exp(field.evaluate()).ravel() / (white_signal * np.float32(references.compute_proton_density(1.0)))
    voxels = np.flatnonzero(inputs.mask)
    signal = compute_baseline(dce_signal, voxels) / m0[voxels]
    angles_deg, tr_ms = dce_signal.spgr.flip_angle_deg * take_b1(dce_signal.b1, voxels), dce_signal.spgr.tr_ms
    baseline, late = (smooth_slices(image, brain.smoothing_sigma) for image in (brain.baseline_image, brain.late_image))
    is_enhancing = (late > (1 + MIN_ENHANCEMENT) * baseline).ravel()[voxels]
    # Proton density is read from the smoothed baseline. The noise that T1 then has cancels in the conversion.
    smoothed_signal, density = baseline.ravel()[voxels] / m0[voxels], np.full(len(voxels), 0.8, np.float32)
    for _ in range(4):
        t1_ms = np.nan_to_num(invert_spgr_signal(smoothed_signal / density, angles_deg, tr_ms), nan=white_t1_ms)
        density = references.compute_proton_density(t1_ms.clip(0.8 * white_t1_ms, 4 * white_t1_ms) / white_t1_ms)
        density = np.maximum(density, np.float32(MIN_ENHANCING_PROTON_DENSITY) * is_enhancing)
    t1_map_ms = np.full(inputs.mask.shape, np.nan, np.float32)
    t1_map_ms.flat[voxels] = invert_spgr_signal(signal / density, angles_deg, tr_ms)
    message = (
        f"T1 is estimated from the DCE baseline, with white matter taken as {white_t1_ms:.0f} ms. It is not measured."
    )
    step = CalibrationStep(
        "tissue_t1",
        "estimated",
        message,
        compute_median(t1_map_ms, find_enhancing_voxels(inputs)),
        None,
        "ms",
        None,
        0.11,
    )
    white_matter = brain.voxels[np.abs(log_baseline - field.samples) < 0.06]
    return TissueT1(t1_map_ms, dce_signal.b1, (step,), white_matter, m0.reshape(inputs.mask.shape), is_estimated=True)


def check_t1_map(inputs: T1Inputs, t1_map_ms: Array) -> TissueT1:
    """Return the given map, or raise InputError if it cannot be that of the tissue at the DCE baseline."""
    brain, white_t1_ms = inputs.brain, inputs.expected_t1_ms
    samples_ms = t1_map_ms.ravel()[brain.voxels]
    if not white_t1_ms or (samples_ms > 0).mean() < 0.2:
        message = "The T1 map is not checked: it lacks normal brain, or the headers lack the field strength."
        step = CalibrationStep("tissue_t1", "skipped", message, uncertainty=0.15)
        return TissueT1(t1_map_ms, inputs.dce_signal.b1, (step,), brain.voxels[:0])
    estimate = estimate_baseline_t1(inputs)
    measured_ms = compute_median(t1_map_ms, estimate.white_matter) or white_t1_ms
    expected = references.compute_range(white_t1_ms, references.WHITE_MATTER_T1_SD)
    # An R1 map is bright where a T1 map is dark.
    estimated_ms = estimate.t1_ms.ravel()[brain.voxels]
    is_white, is_gray = (
        estimated_ms < np.nanpercentile(estimated_ms, 50),
        estimated_ms > np.nanpercentile(estimated_ms, 85),
    )
    is_inverted = (compute_median(samples_ms, is_gray) or np.inf) < 0.95 * (compute_median(samples_ms, is_white) or 0)
    if is_inverted or abs(np.log(measured_ms / white_t1_ms)) > MAX_WHITE_MATTER_MISMATCH:
        raise InputError(
            "{--t1-map} is not a T1 map in ms: white matter has {measured:.4g} where {low:.0f} to {high:.0f} is "
            "expected{order}. It may be an R1 map or have another scale. Convert it, or set {--t1-map} to none to "
            "estimate T1 from the DCE baseline.",
            measured=measured_ms,
            low=expected[0],
            high=expected[1],
            order=", and grey matter has less than white" * is_inverted,
        )
    enhancing = find_enhancing_voxels(inputs)
    mapped_ms, baseline_ms = compute_median(t1_map_ms, enhancing), compute_median(estimate.t1_ms, enhancing)
    if mapped_ms and baseline_ms:
        baseline_ms *= measured_ms / white_t1_ms
        if abs(np.log(mapped_ms / baseline_ms)) > MAX_ESTIMATE_MISMATCH:
            raise InputError(
                "{--t1-map} has {mapped:.0f} ms in the enhancing tissue, whose DCE baseline shows about {baseline:.0f} "
                "ms. The map was probably acquired {cause}. Give a map from just before the DCE series, or set "
                "{--t1-map} to none to estimate T1 from the DCE baseline.",
                mapped=mapped_ms,
                baseline=baseline_ms,
                cause="after contrast" if mapped_ms < baseline_ms else "before a preload of contrast agent",
            )
    is_expected = abs(np.log(measured_ms / white_t1_ms)) < 3 * references.WHITE_MATTER_T1_SD
    message = f"White matter has {measured_ms:.0f} ms in the T1 map. " + (
        "The map agrees with the DCE baseline."
        if is_expected
        else f"The map is used as given; if this is its bias, Ktrans is {white_t1_ms / measured_ms:.2f} times too high."
    )
    uncertainty = 0.07 if is_expected else abs(np.log(measured_ms / white_t1_ms)) / 1.5
    step = CalibrationStep(
        "white_matter_t1",
        "confirmed" if is_expected else "doubtful",
        message,
        measured_ms,
        expected,
        "ms",
        1,
        uncertainty,
    )
    # The blood's T1 is read from the baseline, on the scale of the map's own white matter.
    assert estimate.m0 is not None
    m0 = estimate.m0 * np.float32(measured_ms / white_t1_ms)
    return TissueT1(t1_map_ms, estimate.b1, (step,), estimate.white_matter, m0)


def check_fixed_t1(inputs: T1Inputs, t1_ms: float) -> TissueT1:
    """Return the user's single T1 everywhere, with a step that compares it with the baseline's."""
    t1_map_ms, message = np.full(inputs.mask.shape, t1_ms, np.float32), f"T1 is fixed at {t1_ms:g} ms."
    estimate = estimate_baseline_t1(inputs) if inputs.expected_t1_ms else None
    baseline_ms = estimate and compute_median(estimate.t1_ms, find_enhancing_voxels(inputs))
    step = CalibrationStep("tissue_t1", "skipped", message, t1_ms, None, "ms", 1, 0.25)
    if baseline_ms:
        log_ratio = abs(float(np.log(baseline_ms / t1_ms)))
        message += f" The DCE baseline shows about {baseline_ms:.0f} ms in the enhancing tissue."
        if is_doubtful := log_ratio > 0.22:
            message += f" Ktrans is then {baseline_ms / t1_ms:.2f} times the true value. Omit the fixed T1."
        expected, uncertainty = references.compute_range(baseline_ms, 0.11), float(np.hypot(0.11, log_ratio / 1.5))
        action: CalibrationAction = "doubtful" if is_doubtful else "confirmed"
        step = CalibrationStep("tissue_t1", action, message, t1_ms, expected, "ms", 1, uncertainty)
    return TissueT1(
        t1_map_ms, inputs.dce_signal.b1, (step,), inputs.brain.voxels[:0], estimate.m0 if estimate else None
    )
