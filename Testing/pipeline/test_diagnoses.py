"""Refusals and warnings name their true cause."""

from dataclasses import replace

import numpy as np
import pytest

from ECONIBLib import InputError
from ECONIBLib.simulation import tissues
from ECONIBLib.simulation.circulation import Circulation
from Testing.support.studies import (
    SMALL,
    analyze_with_true_mask,
    create_head,
    get_failed_checks,
    replace_dce_signal,
    select_frames,
    simulate_scans,
    write_mask,
)

FINE_VOXELS = {"shape": (10, 128, 112), "voxel_mm": (4.0, 1.75, 1.75), "frames": 20}  # they resolve the artery


def simulate_tissue(labels, exam=None, **properties):
    table = {name: values.copy() for name, values in create_head().table.items()}
    for name, value in properties.items():
        table[name][labels] = value
    return simulate_scans(replace(create_head(), table=table), **SMALL | (exam or {}))


@pytest.mark.parametrize(
    ("create_scans", "cause", "false_cause"),
    [
        (lambda scans: select_frames(scans, np.s_[4:9]), "too few frames: 5", "brighten"),
        (lambda scans: select_frames(scans, np.s_[:7]), "only 7 frames", "brighten"),
        (lambda scans: select_frames(scans, np.s_[6:]), "no baseline", "inflow"),
        (lambda scans: select_frames(scans, np.s_[9:]), "no baseline", "brighten"),
        (lambda _: simulate_scans(create_head(sinus_radius_mm=1.5), **SMALL | FINE_VOXELS), "too thin", "inflow"),
        (lambda _: simulate_tissue([tissues.SINUS, *tissues.ARTERY], FINE_VOXELS, t1_ms=540), "preload", "inflow"),
        (lambda _: simulate_tissue(tissues.SINUS, FINE_VOXELS, m0=0), "inflow", "thin"),
        (lambda _: simulate_scans(**SMALL, snr=2.5), "too noisy", "thin"),
        (lambda _: simulate_scans(**SMALL, circulation=Circulation(dose_mmol=0.8)), "dose was very low", "thin"),
    ],
    ids=["5 frames", "ends early", "starts in bolus", "starts late", "thin", "preload", "inflow", "noise", "low dose"],
)
def test_refusal_names_true_cause(create_scans, cause, false_cause, scans, tmp_path):
    calibration = "none" if cause == "preload" else "auto"  # which corrects a preload
    with pytest.raises(InputError, match=cause) as error:
        analyze_with_true_mask(tmp_path, create_scans(scans), motion="none", calibration=calibration)
    assert false_cause not in str(error.value)


@pytest.mark.parametrize("frame_count", [6, 10])
def test_short_series_is_analyzed_with_a_warning(frame_count, scans, tmp_path):
    result = analyze_with_true_mask(tmp_path, select_frames(scans, np.s_[4 : 4 + frame_count]), motion="none")

    messages = " ".join(result.messages)
    assert f"only {frame_count} frames" in messages and "hardly enhances" not in messages
    assert scans.truth.sinus[result.vif_mask.array > 0].mean() > 0.85


def test_vessel_without_signal_in_one_frame_is_not_reported_as_no_bolus(scans, tmp_path):
    array, vessel = scans.dce.array.copy(), scans.truth.sinus > 0.95
    array[20, vessel] = np.nan
    vif_mask = write_mask(tmp_path / "vessel.nrrd", vessel, scans.dce.grid)
    with pytest.raises(InputError, match="lacks a signal in some frame"):
        analyze_with_true_mask(tmp_path, replace_dce_signal(scans, array), motion="none", vif_mask=vif_mask)


@pytest.mark.parametrize(
    "properties", [{"Ktrans": 0.6, "ve": 0.04, "vp": 0.03}, {"Ktrans": 0, "vp": 0.09}], ids=["fast leak", "large vp"]
)
def test_tumor_that_follows_plasma_is_not_said_to_hardly_enhance(properties, tmp_path):
    scans = simulate_tissue([tissues.EDEMA, tissues.NECROSIS, *tissues.ENHANCING.flat], **properties)

    result = analyze_with_true_mask(tmp_path, scans, motion="none")

    messages = " ".join(result.messages)
    assert "cannot be told from vp" in messages and "hardly enhances" not in messages
    assert "voxels_fitted" not in get_failed_checks(result)


def test_fit_quality_is_checked_when_ktrans_collapses(tmp_path):
    """The tumour's curves are erratic, and a table with many times the true area brings their Ktrans near zero."""
    scans = simulate_tissue(tissues.ENHANCING, Ktrans=0.08, vp=0.01)
    gains = 1 + scans.truth.enhancing * np.random.default_rng(0).normal(0, 0.3, scans.dce.array.shape)
    scans = replace_dce_signal(scans, (scans.dce.array * gains.clip(0.1)).astype(np.float32))
    times_s = np.arange(0, 180, 0.5)
    plasma_mM = Circulation().sinus_mM(times_s).clip(0) / 0.55 + 30 * (abs(times_s - 55) < 20)
    np.savetxt(tmp_path / "vif.csv", np.c_[times_s, plasma_mM], delimiter=",", header="time (s),plasma (mM)")

    result = analyze_with_true_mask(
        tmp_path, scans, motion="none", vif=tmp_path / "vif.csv", model="tofts", delay="none"
    )

    assert np.nanmedian(result.maps["Ktrans"].array[scans.truth.enhancing]) < 0.02
    assert "fit_quality" in get_failed_checks(result)
