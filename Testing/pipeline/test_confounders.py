"""Vessel detection and quality checks on studies with confounders."""

from dataclasses import replace

import numpy as np
import pytest

from ECONIBLib import InputError
from ECONIBLib.imaging.files import write_nrrd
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


def analyze_failed_checks(directory, scans, **options):
    return get_failed_checks(analyze_with_true_mask(directory, scans, motion="none", **options))


def test_vessel_search_ignores_spikes_and_tumor_brighter_than_sinus(tmp_path):
    table = {name: values.copy() for name, values in create_head().table.items()}
    table["Ktrans"][tissues.ENHANCING], table["ve"][tissues.ENHANCING] = 1.2, 0.9
    scans = simulate_scans(replace(create_head(), table=table), **SMALL)
    array, random = scans.dce.array.copy(), np.random.default_rng(0)
    array.flat[random.integers(array.size, size=300)] = 2 * array.max()
    result = analyze_with_true_mask(tmp_path, replace_dce_signal(scans, array))
    assert scans.truth.sinus[result.vif_mask.array > 0].mean() > 0.85


def test_vessel_search_rejects_cortex_after_triple_dose(tmp_path):
    exam = SMALL | {"circulation": Circulation(dose_mmol=22, injection_duration_s=15)}
    scans = simulate_scans(**exam)
    result = analyze_with_true_mask(tmp_path, scans, motion="none")
    assert scans.truth.sinus[result.vif_mask.array > 0].mean() > 0.9
    with pytest.raises(InputError, match="No trustworthy vessel"):
        analyze_with_true_mask(tmp_path, simulate_scans(create_head(sinus_radius_mm=0), **exam), motion="none")


def test_study_without_sinus_requires_parker_or_table_vif(tmp_path):
    scans = simulate_scans(create_head(sinus_radius_mm=0), **SMALL)
    with pytest.raises(InputError, match=r"No trustworthy vessel.*--vif-mask.*--vif parker"):
        analyze_with_true_mask(tmp_path, scans)
    with pytest.raises(InputError, match="--dose-mmol-per-kg"):
        analyze_with_true_mask(tmp_path, scans, vif="parker")
    parker = analyze_with_true_mask(tmp_path, scans, vif="parker", dose_mmol_per_kg=0.1, motion="none")
    assert scans.truth.error("Ktrans", parker.maps["Ktrans"]) < 0.4  # it is not this patient's curve
    fine_s = np.arange(0, 180.0)
    rows = np.transpose([fine_s / 60, Circulation().artery_mM(fine_s)])
    np.savetxt(tmp_path / "vif.csv", rows, delimiter=";", header="Time (min);Blood (mM)", comments="")
    table = analyze_with_true_mask(tmp_path, scans, vif=tmp_path / "vif.csv", motion="none")
    assert scans.truth.error("Ktrans", table.maps["Ktrans"]) < 0.05


def test_b1_map_corrects_low_flip_angles(tmp_path):
    scans = simulate_scans(**SMALL, flip_angle_deg=17.0, vfa_deg=(1.7, 6.8, 12.75))
    write_nrrd(tmp_path / "b1.nrrd", np.full(scans.dce.grid.shape, 85, np.float32), scans.dce.grid)
    nominal = {"flip_angle_deg": 20, "vfa_flip_angle_deg": [2, 8, 15], "motion": "none", "b1": "uniform"}
    results = [analyze_with_true_mask(tmp_path, scans, b1_map=b1, **nominal) for b1 in (None, tmp_path / "b1.nrrd")]
    uncorrected, corrected = (np.nanmedian(result.maps["T1"].array[scans.truth.enhancing]) for result in results)
    assert (uncorrected, corrected) == pytest.approx((1700 * 0.85**2, 1700), rel=0.04)
    assert scans.truth.error("Ktrans", results[1].maps["Ktrans"]) < 0.08


@pytest.mark.parametrize(
    ("frames", "expected_checks"),
    [(np.s_[:], set()), (np.s_[2:15], {"frames", "scan_length", "calibration_first_pass"}), (np.s_[5:], {"baseline"})],
)
def test_quality_checks_flag_short_series(tmp_path, frames, expected_checks):
    scans = simulate_scans(**SMALL | {"frames": 50})
    assert analyze_failed_checks(tmp_path, select_frames(scans, frames)) == expected_checks


def test_quality_checks_flag_clipped_vif_diluted_vif_and_poor_fits(scans, tmp_path):
    sinus, array = scans.truth.sinus, scans.dce.array
    core, rim = (
        write_mask(tmp_path / f"{low}.nrrd", (sinus > low) & (sinus < high), scans.dce.grid)
        for low, high in ((0.95, 2), (0.1, 0.3))
    )
    saturation_level = 0.8 * array[:, sinus > 0.95].mean(axis=1).max()
    assert "vif_clipped" in analyze_failed_checks(
        tmp_path, replace_dce_signal(scans, array.clip(max=saturation_level)), vif_mask=core
    )
    assert "vif_diluted" in analyze_failed_checks(tmp_path, scans, vif_mask=rim, calibration="none")
    noisy_signal = array * (1 + scans.truth.enhancing * np.random.default_rng(0).normal(0, 0.3, array.shape)).clip(0.1)
    assert "fit_quality" in analyze_failed_checks(
        tmp_path, replace_dce_signal(scans, noisy_signal.astype(np.float32)), vif_mask=core
    )


def test_slab_coverage_is_measured_and_reported(scans, tmp_path):
    grid, mask = scans.dce.grid, np.zeros((24, *scans.dce.grid.shape[1:]))
    mask[6:18, 40:50, 40:50] = 1
    mask_path = write_mask(tmp_path / "long.nrrd", mask, grid.derive(mask.shape, (0, 0, 0)))
    result = analyze_with_true_mask(tmp_path, scans, tumor_mask=mask_path, motion="none")
    tumor = result.summary["regions"]["tumor"]
    assert (tumor["slab_coverage"], tumor["volume_ml"]) == pytest.approx((0.5, 1200 * grid.voxel_ml))
    assert "covers 50%" in " ".join(result.messages)
