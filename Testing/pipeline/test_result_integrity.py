"""No analysis, refit or kill loses what a result directory holds."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ECONIBLib
from ECONIBLib import InputError
from ECONIBLib.outputs.locking import lock_directory
from Testing.support.command import COMMAND, ENVIRONMENT, build_arguments, hash_directory, read_stored_array, run_econib
from Testing.support.studies import write_files, write_mask, write_series


def truncate_mask(mask, fraction):
    array = mask.array.copy()
    voxels = np.flatnonzero(array)
    array.flat[voxels[int(len(voxels) * fraction) :]] = 0
    return array


@pytest.fixture
def file_options(scans, result, tmp_path):
    return write_files(tmp_path / "files", scans) | {
        "tumor_mask": result.folder / "tumor.nrrd",
        "region": "tumor",
        "motion": "none",
    }


def test_analyze_replaces_only_a_result_of_the_same_inputs(result_copy, scans, file_options, tmp_path):
    before = hash_directory(result_copy)
    assert "--overwrite" in run_econib("analyze", out=result_copy, status=2, **file_options).stderr
    assert hash_directory(result_copy) == before

    output_directory = tmp_path / "from-files"
    ECONIBLib.analyze(out=output_directory, **file_options)
    assert (
        ECONIBLib.analyze(out=output_directory, **file_options, model="tofts").summary["settings"]["model"]["value"]
        == "tofts"
    )
    write_series(file_options["dce"], replace(scans.dce, array=scans.dce.array + 1))
    with pytest.raises(InputError, match=r"they differ in --dce\."):
        ECONIBLib.analyze(out=output_directory, **file_options)
    ECONIBLib.analyze(out=output_directory, overwrite=True, **file_options)


@pytest.mark.parametrize("edit", ["vif_mask", "hematocrit", "statistics.csv", "vif.nrrd"])
def test_analyze_refuses_to_replace_edited_result(result_copy, result, study, tmp_path, edit):
    vessel = write_mask(tmp_path / "vessel.nrrd", truncate_mask(result.vif_mask, 0.7), result.vif_mask.grid)
    if "." in edit:
        vessel.replace(result_copy / edit)
    else:
        ECONIBLib.refit(result_copy, **{edit: vessel if edit == "vif_mask" else 0.4})
    before = hash_directory(result_copy)
    assert edit.replace("_", "-") in run_econib("analyze", study, out=result_copy, status=2).stderr
    assert hash_directory(result_copy) == before


def test_analyze_keeps_an_edit_that_is_made_while_it_runs(file_options, tmp_path):
    def refit_concurrently(step):
        if step == "Fitting the maps":
            ECONIBLib.refit(tmp_path / "out", hematocrit=0.4)

    ECONIBLib.analyze(out=tmp_path / "out", **file_options)
    with pytest.raises(InputError, match="a refit with --hematocrit"):
        ECONIBLib.analyze(out=tmp_path / "out", progress=refit_concurrently, **file_options)


def test_concurrent_refits_keep_every_change_and_readers_see_one_version(result_copy, result, tmp_path):
    mask = write_mask(tmp_path / "half.nrrd", truncate_mask(result.tumor, 0.5), result.tumor.grid)
    changes = [{"tumor_mask": mask}, {"hematocrit": 0.4}, {"region": "tumor"}]
    processes = [
        subprocess.Popen([*COMMAND, *build_arguments("refit", result_copy, **change)], env=ENVIRONMENT)
        for change in changes
    ]
    while any(process.poll() is None for process in processes):
        loaded = ECONIBLib.load_result(result_copy)
        volume_ml = np.count_nonzero(loaded.tumor.array) * loaded.tumor.grid.voxel_ml
        assert loaded.summary["regions"]["tumor"]["volume_ml"] == pytest.approx(volume_ml)
        time.sleep(0.2)
    assert [process.returncode for process in processes] == [0, 0, 0]
    final = ECONIBLib.load_result(result_copy)
    assert (final.settings.hematocrit, final.settings.region) == (0.4, "tumor")
    assert np.array_equal(read_stored_array(result_copy, "tumor"), read_stored_array(tmp_path, "half"))
    assert np.array_equal(final.tumor.array, read_stored_array(tmp_path, "half"))
    assert sorted(os.listdir(tmp_path)) == ["half.nrrd", "out"]


def test_lock_excludes_threads_and_times_out(tmp_path):
    critical_section, overlaps = threading.Semaphore(), []

    def acquire_lock_repeatedly(_):
        for _ in range(25):
            with lock_directory(tmp_path / "out"):
                overlaps.append(not critical_section.acquire(blocking=False))
                os.listdir(tmp_path)
                critical_section.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(acquire_lock_repeatedly, range(4)))
        assert overlaps == [False] * 100
        with lock_directory(tmp_path / "out"), pytest.raises(InputError, match="Another process"):
            pool.submit(lock_directory(tmp_path / "out", timeout_s=0.1).__enter__).result()


@pytest.mark.parametrize("phase", ["fit", "swap"])
def test_mask_saved_during_a_refit_stays_as_a_pending_edit(result_copy, result, monkeypatch, phase):
    edited, rename = truncate_mask(result.tumor, 0.5), Path.rename

    def save_files():
        write_mask(result_copy / "tumor.nrrd", edited, result.tumor.grid)
        (result_copy / "notes.txt").write_text("mine")

    def save_and_rename(source, target):
        if source == result_copy:
            save_files()
        return rename(source, target)

    with monkeypatch.context() as patch:
        if phase == "swap":
            patch.setattr(Path, "rename", save_and_rename)
        first = ECONIBLib.refit(result_copy, progress=lambda step: phase == "fit" and "Writ" in step and save_files())
    assert "tumor.nrrd was saved during the refit" in first.messages[-1]
    assert np.array_equal(ECONIBLib.refit(result_copy).tumor.array, edited)
    assert (result_copy / "notes.txt").read_text() == "mine"


def test_edited_vessel_survives_a_population_vif_and_can_be_cleared(result_copy, result, tmp_path):
    edited = truncate_mask(result.vif_mask, 0.7)
    ECONIBLib.refit(result_copy, vif_mask=write_mask(tmp_path / "v.nrrd", edited, result.vif_mask.grid), region="tumor")
    ECONIBLib.refit(result_copy, vif="parker", dose_mmol_per_kg=0.1)
    assert np.array_equal(ECONIBLib.refit(result_copy, vif="measured").vif_mask.array, edited)
    assert np.array_equal(ECONIBLib.refit(result_copy, vif_mask="none").vif_mask.array, result.vif_mask.array)


def test_user_files_and_empty_directories_stay_anywhere_in_a_result(result_copy, monkeypatch):
    (result_copy / "refit/study/.DS_Store").write_text("metadata")
    (result_copy / "figures/drafts").mkdir(parents=True)
    monkeypatch.chdir(result_copy)
    ECONIBLib.refit(".")
    assert Path("refit/study/.DS_Store").read_text() == "metadata" and Path("figures/drafts").is_dir()


def test_denied_rename_is_retried(result_copy, monkeypatch):
    rename, denials = Path.rename, [PermissionError("in use")] * 2

    def rename_unless_denied(source, target):
        if denials:
            raise denials.pop()
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_unless_denied)
    assert ECONIBLib.refit(result_copy).folder == result_copy and not denials


def test_kills_at_random_times_leave_old_or_new_result(result, study, tmp_path, full_size):
    kill_count = 60 if full_size else 8
    command = [sys.executable, "-m", "Testing.support.killed_writer", result.folder, study, tmp_path, str(kill_count)]
    exit_codes = subprocess.check_output(command, env=ENVIRONMENT).split()
    assert exit_codes.count(str(-signal.SIGKILL).encode()) >= 0.7 * kill_count
    for seed in range(kill_count):
        directory = tmp_path / str(seed) / "out"
        loaded = ECONIBLib.load_result(directory)
        is_new = loaded.settings.model == "tofts" and np.isnan(loaded.maps["vp"].array).all()
        assert is_new or hash_directory(directory) == hash_directory(result.folder)
        assert all((directory / name).stat().st_size for name in loaded.summary["files"])
        assert os.listdir(directory.parent) == ["out"]


def test_batch_repeats_a_case_whose_sidecar_changed(file_options, tmp_path):
    vfa = "|".join(map(str, file_options["vfa"]))
    (tmp_path / "cases.csv").write_text(f"dce,vfa,tumor_mask\n{file_options['dce']},{vfa},{file_options['tumor_mask']}")
    sidecar = file_options["dce"].with_suffix(".json")
    for flip_angle_deg in (20, 18):
        sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"FlipAngle": flip_angle_deg}))
        (record,) = ECONIBLib.batch(tmp_path / "cases.csv", tmp_path / "cohort", region="tumor", motion="none")
        summary = ECONIBLib.load_result(tmp_path / "cohort" / record.case).summary
        assert (record.error, summary["settings"]["flip_angle_deg"]["value"]) == ("", flip_angle_deg)


def test_out_of_memory_gives_message(tmp_path):
    header = "NRRD0004\ntype: float\ndimension: 4\nsizes: 500 500 100 30\nendian: little\nencoding: raw\n\n"
    with (tmp_path / "dce.nrrd").open("w") as file:
        file.write(header)
        file.truncate(len(header) + 3 * 10**9)  # sparse
    process = subprocess.run(
        [*COMMAND, *build_arguments("analyze", dce=tmp_path / "dce.nrrd", out=tmp_path / "out")],
        env=ENVIRONMENT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr.count("not enough memory")) == (2, 1), process.stderr
