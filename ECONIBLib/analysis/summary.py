"""Build a result's summary. Nothing in it identifies a patient."""

from __future__ import annotations

import platform
from typing import Any

import numpy as np
import scipy
import SimpleITK as sitk

from ECONIBLib import __version__
from ECONIBLib.analysis.acquisition import Sourced
from ECONIBLib.analysis.quality import run_quality_checks
from ECONIBLib.analysis.region_checks import run_region_checks
from ECONIBLib.analysis.result import Result
from ECONIBLib.analysis.summary_schema import FORMAT, FORMAT_VERSION, SettingSummary, Summary
from ECONIBLib.core.settings import SETTING_SPECS


def build_summary(result: Result, input_digests: dict[str, str] | None, refit_options: list[str]) -> Summary:
    """Return the statistics, checks and settings of `result`, with the two records that protect it from overwriting."""
    aligned, estimate, vif = result.aligned, result.vif_estimate, result.vif_estimate.vif
    provenance = aligned.provenance.encode()
    findings = result.measurements.findings
    checks = [*run_region_checks(result), *run_quality_checks(result, findings["regions"])]
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "primary_region": findings["primary_region"],
        "regions": findings["regions"],
        "lesions": findings["lesions"],
        "foci": findings["foci"],
        "rois": findings["rois"],
        "warnings": [*(check["message"] for check in checks if not check["passed"]), *aligned.provenance.warnings],
        "quality": checks,
        "settings": {name: summarize_setting(name, value) for name, value in _collect_settings(result).items()},
        "inputs": provenance["inputs"],
        "segmentation": provenance["segmentation"] | {"edited": result.tumor.origin == "edited"},
        "t1": {"source": _get_t1_source(result), "b1_corrected": result.dce_signal.b1 is not None},
        "calibration": estimate.calibration.summarize() if estimate.calibration else None,
        "dce": {
            "frames": len(aligned.dce.array),
            "times_s": result.dce_signal.times_s.round(4).tolist(),
            "noise_sigma": estimate.noise_sigma,
        },
        "vif": {
            "mask": estimate.vessel_source,
            "voxels": int(estimate.vessel.array.sum()),
            "delay_s": vif.delay_s,
            "first_pass_recovered": vif.first_pass_recovered,
            "times_s": vif.samples.times_s.round(4).tolist(),
            "plasma_mM": vif.samples.values_mM.round(6).tolist(),
        },
        "motion": provenance["motion"],
        "registration": provenance["registration"],
        "versions": {
            "econib": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "scipy": scipy.__version__,
            "SimpleITK": sitk.Version.VersionString(),
        },
        "input_digests": input_digests,
        "refit_options": refit_options,
    }


def summarize_setting(name: str, sourced: Sourced[Any]) -> SettingSummary:
    """Return the JSON form of the setting `name`."""
    return {"value": sourced.value, "unit": SETTING_SPECS[name].unit, "origin": sourced.origin, "note": sourced.note}


def _get_t1_source(result: Result) -> str:
    if (calibration := result.vif_estimate.calibration) and calibration.is_t1_estimated:
        return "estimated"
    return "fixed" if result.settings.tissue_t1_ms else "map" if result.aligned.vfa is None else "flip angles"


def _collect_settings(result: Result) -> dict[str, Sourced[Any]]:
    settings = result.settings
    values: dict[str, Sourced[Any]] = {}
    for name, spec in SETTING_SPECS.items():
        if spec.group == "Method" and (value := getattr(settings, name)):
            redacted = value if value in spec.choices else "the user's file"
            values[name] = Sourced(redacted, "user" if name in settings.given else "assumed")
    values |= result.acquisition.iter_values()
    calibration, blood_t1 = result.vif_estimate.calibration, result.acquisition.blood_t1_ms
    if calibration and calibration.blood_t1_ms and blood_t1 and calibration.blood_t1_ms != blood_t1.value:
        values["blood_t1_ms"] = Sourced(round(calibration.blood_t1_ms), "data", "from the vessel's own signal")
    for step in calibration.steps if calibration and "r2_star" not in settings.given else ():
        if (step.name, step.action) == ("first_pass", "corrected") and step.measured is not None:
            values["r2_star"] = Sourced(round(step.measured, 1), "data", "fitted in the vessel")
    frame_count = result.vif_estimate.baseline_frames
    is_given = bool(settings.baseline_frames)
    baseline = Sourced(frame_count, "user") if is_given else Sourced(frame_count, "data", "found from the signal")
    return values | {"baseline_frames": baseline}
