"""Motion correction leaves a still head unchanged, corrects real motion and rejects implausible poses."""

from functools import cache

import numpy as np
import pytest

import ECONIBLib
from ECONIBLib.imaging.frame_motion import correct_motion
from ECONIBLib.imaging.motion import compute_displacement_mm
from ECONIBLib.simulation.circulation import Circulation
from Testing.support.shared import get_shared_path
from Testing.support.studies import (
    GLIOMAS,
    SMALL,
    add_scalp_vessels,
    analyze_with_true_mask,
    create_head,
    get_failed_checks,
    replace_dce_signal,
    simulate_scans,
)

BASELINE_FRAMES = 3
EXAM = SMALL | {"frames": 20, "interval_s": 4.8, "circulation": Circulation(injection_at_s=12)}


@cache
def create_vascular_head(name="made-up"):
    return add_scalp_vessels(create_head(name))


@pytest.mark.parametrize("snr", [5, 70])
def test_still_head_with_enhancing_scalp_is_unchanged(snr, full_size, tmp_path):
    names = ["made-up", *GLIOMAS] * 3 if full_size else ["made-up"]
    for seed, name in enumerate(names):
        scans = simulate_scans(create_vascular_head(name), seed, snr=snr, **EXAM)

        result = analyze_with_true_mask(tmp_path, scans, vif="parker", dose_mmol_per_kg=0.1, delay="none")

        assert np.array_equal(result.aligned.dce.array, scans.dce.array)
        assert not result.summary["motion"]["corrected"] and "alignment" not in get_failed_checks(result)


def test_real_series_with_enhancement_and_no_bulk_motion_is_unchanged():
    series = ECONIBLib.read_series(get_shared_path("data/prostatex"))
    assert not correct_motion(series, baseline_frames=8).displacements_mm.any()


@pytest.mark.parametrize("snr", [5, 70])
def test_jerks_are_corrected_and_other_frames_are_unchanged(snr):
    still = simulate_scans(create_vascular_head(), snr=snr, **EXAM).dce
    moved = simulate_scans(create_vascular_head(), snr=snr, pose=(5, 3), **EXAM).dce
    is_moved = np.isin(np.arange(20), [5, *range(14, 20)])  # the peak of the first pass, and the late frames
    expected, grid = still.array.copy(), still.grid
    still.array[is_moved] = moved.array[is_moved]
    residuals_before = np.nanmean((still.array - expected)[is_moved, 2:-2] ** 2)

    motion = correct_motion(still, BASELINE_FRAMES)

    true_pose = simulate_scans(**EXAM | {"frames": 2, "shape": (2, 2, 2)}, drift=(5, 3)).truth.frame_poses[-1]
    assert motion.displacements_mm[is_moved] == pytest.approx(
        compute_displacement_mm(true_pose, grid.center_lps_mm), abs=0.5
    )
    assert np.array_equal(motion.frames[~is_moved], expected[~is_moved])
    assert np.nanmean((motion.frames - expected)[is_moved, 2:-2] ** 2) < 0.2 * residuals_before


def test_series_without_edges_is_not_aligned(scans):
    assert correct_motion(replace_dce_signal(scans, np.ones_like(scans.dce.array[:5])).dce, 2) is None


def test_implausible_poses_are_rejected_and_reported(scans, tmp_path):
    array = scans.dce.array.copy()
    array[20] = np.roll(array[20], 16, axis=1)  # 42 mm
    array[24] = np.random.default_rng(0).rayleigh(array[24].mean(), array[24].shape)

    options = {"vif": "parker", "dose_mmol_per_kg": 0.1, "calibration": "none"}  # calibration would drop both frames

    result = analyze_with_true_mask(tmp_path, replace_dce_signal(scans, array), **options)

    assert np.array_equal(result.aligned.dce.array, array)
    assert result.summary["motion"]["rejected_frames"] == [21, 25] and "frame 21, 25" in " ".join(result.messages)
