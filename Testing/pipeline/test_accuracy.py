"""Whole simulated studies with default settings, on real anatomy, with the true tumour mask."""

from dataclasses import replace

import numpy as np
import pytest

import ECONIBLib
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.resample import resample_deblurred
from ECONIBLib.simulation.circulation import Circulation
from Testing.support.studies import (
    GLIOMAS,
    analyze_with_true_mask,
    create_head,
    replace_dce_signal,
    simulate_scans,
    write_files,
)

SLAB_EXAM = {"shape": (16, 128, 112), "anatomy_shape": (40, 112, 96), "anatomy_voxel_mm": (4.0, 2.0, 2.0)}


def simulate_varied_scans(seed, interval_s, **exam):
    """Return scans whose anatomy, bolus shape, bolus phase, vessel and noise depend on `seed`."""
    uniform = np.random.default_rng(seed).uniform
    circulation = Circulation(
        injection_at_s=30 + interval_s * (0.37 * seed % 1),
        injection_duration_s=uniform(3, 7),
        cardiac_output_l_per_min=uniform(5, 7.5),
        lung_stage_count=uniform(4, 9),
        sinus_delay_s=uniform(2, 4.5),
        sinus_dispersion_s=uniform(0.5, 1.5),
    )
    head = create_head(GLIOMAS[seed % 3], (4.5, 4.0, 5.0)[seed % 3])
    return simulate_scans(
        head, seed, circulation=circulation, interval_s=interval_s, snr=uniform(50, 90), **SLAB_EXAM | exam
    )


@pytest.mark.parametrize(
    ("name", "exam", "max_error"),
    [
        ("6 s frames", {"interval_s": 6}, 0.05),
        ("25 frames of 12 s", {"interval_s": 12, "frames": 25}, 0.1),
        ("a drift of 4 mm and 2 degrees", {"interval_s": 6, "drift": (4, 2), "moved_between": (3, 2)}, 0.1),
    ],
)
def test_ktrans_error_is_within_limit(name, exam, max_error, full_size, tmp_path, record_metric):
    errors = []
    for seed in range(9 if full_size else 1):
        scans = simulate_varied_scans(seed, **exam)
        result = analyze_with_true_mask(tmp_path, scans)
        errors.append(error := scans.truth.error("Ktrans", result.maps["Ktrans"]))
        assert result.summary["motion"]["corrected"] == ("drift" in exam)
        assert scans.truth.sinus[result.vif_mask.array > 0].mean() > 0.85
        if error >= max_error and "drift" in exam:
            # A thin rim that moves half a slice is aliased. The error must then be that of the true poses.
            true_pose_error = compute_true_pose_error(tmp_path, scans)
            record_metric(
                f"Simulated, {name}, seed {seed}: Ktrans error, and with the true poses", error, true_pose_error
            )
            assert error < true_pose_error + 0.01
        else:
            assert error < max_error
    record_metric(f"Simulated, {name}: Ktrans error of each study", *errors)
    assert np.median(errors) < max_error


def compute_true_pose_error(directory, scans):
    grid = scans.dce.grid
    frames = [
        resample_deblurred(Volume(frame, grid), grid.apply_transform(pose)).array
        for frame, pose in zip(scans.dce.array, scans.truth.frame_poses, strict=True)
    ]
    result = analyze_with_true_mask(directory, replace_dce_signal(scans, np.array(frames)))
    return scans.truth.error("Ktrans", result.maps["Ktrans"])


@pytest.mark.long
def test_ktrans_error_with_automatic_mask_from_t2(full_size, tmp_path, record_metric):
    errors = []
    for name in GLIOMAS[: 3 if full_size else 1]:
        scans = simulate_scans(create_head(name), anatomy="t2")
        result = ECONIBLib.analyze(**write_files(tmp_path, scans, "t2"))
        errors.append(scans.truth.error("Ktrans", result.maps["Ktrans"]))
    record_metric("Simulated, network's mask from T2: Ktrans error of each study", *errors)
    assert max(errors) < 0.05


def test_non_enhancing_tumor_has_near_zero_ktrans_and_warning(tmp_path, record_metric):
    table = {name: values.copy() for name, values in create_head().table.items()}
    table["Ktrans"][9:] = 0  # oedema onwards
    result = analyze_with_true_mask(
        tmp_path, simulate_scans(replace(create_head(), table=table), **SLAB_EXAM), tmp_path / "out"
    )
    tumor = result.summary["regions"]["tumor"]
    record_metric("Simulated, no enhancement: median Ktrans", tumor["Ktrans"]["median"])
    assert tumor["Ktrans"]["median"] < 0.005 and tumor["ve"]["voxels"] < 0.05 * tumor["voxels"]
    assert sum(tumor["status"].values()) == tumor["voxels"] and "hardly enhances" in " ".join(result.messages)


@pytest.mark.long
def test_default_and_paper_methods_with_low_cardiac_output(tmp_path, record_metric):
    low_output = Circulation(cardiac_output_l_per_min=3.5, lung_transit_s=18, lung_stage_count=3)
    scans = simulate_scans(circulation=low_output, **SLAB_EXAM)
    default_result = analyze_with_true_mask(tmp_path, scans, tmp_path / "out")
    errors = [scans.truth.error("Ktrans", default_result.maps["Ktrans"])]
    for form in ("biexponential", "linear", "cubic"):
        errors.append(scans.truth.error("Ktrans", ECONIBLib.refit(default_result.folder, vif=form).maps["Ktrans"]))
    paper = analyze_with_true_mask(tmp_path, scans, method="paper")
    errors.append(scans.truth.error("Ktrans", paper.maps["Ktrans"]))
    record_metric("Simulated, low output: Ktrans error of the default, the three forms and the paper's method", *errors)
    true_mM = low_output.sinus_mM(scans.dce.times_s) / 0.55
    curve_errors = [
        np.abs(analysis.summary["vif"]["plasma_mM"] - true_mM).sum() / true_mM.sum()
        for analysis in (default_result, paper)
    ]
    record_metric("Simulated, low output: error of our vessel's curve, and of the paper's", *curve_errors)
    assert max(errors[:4]) < 0.05 and curve_errors[0] < 0.05 and curve_errors[1] < 0.1
    # The Tofts model assigns the plasma term to Ktrans, so the paper's method is too high, and never too low.
    paper_ratio = paper.maps["Ktrans"].array[scans.truth.enhancing] / scans.truth.maps["Ktrans"][scans.truth.enhancing]
    assert errors[4] < 0.55 and np.median(paper_ratio) > 1 and paper.summary["settings"]["vif"]["value"] == "cubic"
    assert scans.truth.sinus[paper.vif_mask.array > 0].mean() > 0.5
