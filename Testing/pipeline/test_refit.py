"""Refits of a stored result."""

import resource
import signal
import subprocess

import numpy as np
import pytest

import ECONIBLib
from ECONIBLib.imaging.files import read_volume
from Testing.support.command import COMMAND, ENVIRONMENT, build_arguments, hash_directory, read_stored_array, run_econib
from Testing.support.studies import write_mask


def test_mask_edit_refits_only_changed_voxels(result_copy, result, tmp_path):
    before = ECONIBLib.refit(result_copy, region="tumor")
    shifted_mask = write_mask(tmp_path / "moved.nrrd", np.roll(result.tumor.array, 6, axis=1), result.tumor.grid)
    run_econib("refit", result_copy, tumor_mask=shifted_mask)
    after = ECONIBLib.load_result(result_copy)
    in_old_mask, in_new_mask, ktrans = (
        before.tumor.dce_labels > 0,
        after.tumor.dce_labels > 0,
        after.maps["Ktrans"].array,
    )
    assert np.array_equal(
        ktrans[in_old_mask & in_new_mask], before.maps["Ktrans"].array[in_old_mask & in_new_mask], equal_nan=True
    )
    assert (
        (in_old_mask & ~in_new_mask).any()
        and np.isnan(ktrans[~in_new_mask]).all()
        and np.isfinite(ktrans[in_new_mask & ~in_old_mask]).mean() > 0.95
    )
    assert after.summary["regions"]["tumor"]["voxels"] == in_new_mask.sum() and after.summary["segmentation"]["edited"]
    assert "edited mask" in run_econib("analyze", tmp_path, out=result_copy, status=2).stderr
    run_econib("refit", result_copy, "--restore-mask")
    assert np.array_equal(read_stored_array(result_copy, "tumor"), result.tumor.array)


def test_refit_uses_overwritten_mask_and_keeps_user_files(result_copy, result):
    tumor = read_volume(result_copy / "tumor.nrrd")
    tumor.array[: int(np.median(np.nonzero(tumor.array)[0]))] = 0
    write_mask(result_copy / "tumor.nrrd", tumor.array, tumor.grid)
    (result_copy / "notes.txt").write_text("mine")
    volume_ml = ECONIBLib.refit(result_copy).summary["regions"]["tumor"]["volume_ml"]
    assert volume_ml == pytest.approx(tumor.array.sum() * tumor.grid.voxel_ml)
    assert (result_copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "added_maps"),
    [({"model": "auto"}, {"model", "Fp", "PS"}), ({"model": "uptake"}, {"Fp", "PS"}), ({"delay": "voxel"}, {"delay"})],
)
def test_refit_settings_add_their_maps(result_copy, result, scans, options, added_maps):
    refitted = ECONIBLib.refit(result_copy, region="tumor", **options)
    assert {path.stem for path in result_copy.glob("*.nrrd")} - {
        p.stem for p in result.folder.glob("*.nrrd")
    } == added_maps
    assert scans.truth.error("Ktrans", refitted.maps["Ktrans"]) < (0.5 if "uptake" in options.values() else 0.15)


def test_identifiers_occur_only_in_patient_directory_and_report(result, study):
    identifiers = [b"Simulated^Head", b"SIMULATED", b"20260115", b"simulated dynamic", str(study.parent).encode()]
    for path in result.folder.rglob("*.*"):
        if path.parent.name != "patient" and path.suffix != ".pdf":
            assert not any(identifier in path.read_bytes() for identifier in identifiers), path


def test_full_disk_leaves_result_unchanged(result_copy):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    before, command = hash_directory(result_copy), [*COMMAND, *build_arguments("refit", result_copy, model="tofts")]
    process = subprocess.run(command, env=ENVIRONMENT, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert process.returncode == 2 and "disk space" in process.stderr and hash_directory(result_copy) == before
