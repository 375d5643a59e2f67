"""Bad input exits with 2, names cause and remedy, and leaves the output directory unchanged."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import ECONIBLib
from ECONIBLib.simulation.files import create_series_instances, create_study_instances, write_instances
from Testing.support.command import hash_directory, run_econib
from Testing.support.studies import write_files, write_mask
from Testing.support.vendors import set_elements


@pytest.fixture
def get_refusal(result_copy):
    before = hash_directory(result_copy)

    def run_command(*arguments, **options):
        arguments += ("--overwrite",) * (
            arguments[0] == "analyze"
        )  # so that the input, not the existing result, causes the refusal
        message = run_econib(
            *arguments, status=2, **options | ({"out": result_copy} if arguments[0] == "analyze" else {})
        ).stderr
        assert hash_directory(result_copy) == before and not list(result_copy.parent.glob(".*"))
        return message.partition("Error: ")[2]

    return run_command


def test_missing_dce_is_refused(get_refusal, scans, tmp_path):
    write_instances(tmp_path / "in", create_series_instances(scans.anatomy, 2, "flair", "test"))
    assert "--dce" in get_refusal("analyze", tmp_path / "in")


def test_missing_t1_is_refused_without_calibration(get_refusal, study):
    assert "--tissue-t1-ms" in get_refusal("analyze", study, vfa="none", calibration="none")


def test_missing_frame_times_require_frame_interval(get_refusal, scans, result, tmp_path):
    write_instances(
        tmp_path / "in", (set_elements(image, AcquisitionTime=None) for image in create_study_instances(scans, "test"))
    )
    assert "--frame-interval-s" in get_refusal("analyze", tmp_path / "in")
    options = {"tumor_mask": result.folder / "tumor.nrrd", "region": "tumor", "frame_interval_s": 6}
    run_econib("analyze", tmp_path / "in", out=tmp_path / "timed", **options)
    summary_with_interval = ECONIBLib.load_result(tmp_path / "timed").summary
    assert summary_with_interval["settings"]["frame_interval_s"]["origin"] == "user"
    actual_mean, expected_mean = (
        summary["regions"]["tumor"]["Ktrans"]["mean"] for summary in (summary_with_interval, result.summary)
    )
    assert actual_mean == pytest.approx(expected_mean, rel=1e-4)


@pytest.mark.parametrize("name", ["tumor_mask", "vif_mask"])
def test_mask_that_is_empty_or_outside_slab_is_refused(get_refusal, result_copy, scans, tmp_path, name):
    grid, files = scans.dce.grid, write_files(tmp_path / "in", scans)
    empty = write_mask(tmp_path / "empty.nrrd", np.zeros(grid.shape), grid)
    outside = write_mask(tmp_path / "outside.nrrd", np.ones((2, 2, 2)), grid.derive((2, 2, 2), (40, 0, 0)))
    for mask, expected_message in ((empty, "is empty"), (outside, "misses the DCE slab")):
        assert expected_message in get_refusal("analyze", motion="none", **files, **{name: mask})
        assert expected_message in get_refusal("refit", result_copy, **{name: mask})


def test_truncated_file_in_selected_series_is_refused(get_refusal, study, tmp_path):
    path = min(shutil.copytree(study, tmp_path / "in").iterdir())
    path.write_bytes(path.read_bytes()[:-100])
    assert path.name in get_refusal("analyze", tmp_path / "in")


def test_series_without_bolus_is_refused(get_refusal, scans, tmp_path):
    baseline_only = replace(scans.dce, array=scans.dce.array[np.arange(30) % 5])
    assert "No contrast bolus" in get_refusal(
        "analyze", **write_files(tmp_path / "in", replace(scans, dce=baseline_only))
    )


def test_dicom_output_requires_dicom_input(get_refusal, scans, tmp_path):
    assert "omit --dicom" in get_refusal("analyze", "--dicom", **write_files(tmp_path / "in", scans))


def test_out_of_range_setting_is_refused(get_refusal, study):
    assert "from 0 to 0.8" in get_refusal("analyze", study, hematocrit=45)


def test_foreign_directory_is_never_overwritten(study, tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    assert "not an ECONIB result" in run_econib("analyze", study, "--overwrite", out=tmp_path, status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]
