"""Series and masks that are not DICOM."""

import json

import nibabel
import numpy as np
import pytest

from ECONIBLib import InputError, read_series
from ECONIBLib.imaging.files import write_nrrd
from Testing.support.shared import get_shared_path
from Testing.support.small_series import assert_series_equal, make_series

SERIES = make_series()


def save_nifti(path, array=SERIES.array, step=1.0, unit="sec", **sidecar):
    image = nibabel.Nifti1Image(array.T, np.diag([-1, -1, 1, 1]) @ SERIES.grid.index_to_lps_mm)
    image.header["pixdim"][4] = step
    image.header.set_xyzt_units("mm", unit)
    nibabel.save(image, path)
    if sidecar:
        path.with_name(path.name.partition(".")[0] + ".json").write_text(json.dumps(sidecar), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize(
    "header",
    [
        {"step": 6},
        {"step": 6000, "unit": "msec"},
        {"VolumeTiming": list(range(10, 58, 6))},
        {"RepetitionTime": 6, "RepetitionTimeExcitation": 0.005},
    ],
)
def test_4d_nifti_has_its_times(tmp_path, header):
    assert_series_equal(read_series(save_nifti(tmp_path / "dce.nii.gz", **header)), SERIES)


@pytest.mark.parametrize(
    "header", [{}, {"step": 0.005}, {"step": 5, "RepetitionTime": 0.005}, {"VolumeTiming": [0, 6]}]
)
def test_default_time_step_or_tr_gives_no_times(tmp_path, header):
    assert read_series(save_nifti(tmp_path / "dce.nii", **header)).times_s is None


def test_frame_files_are_ordered_by_number(tmp_path):
    for number, frame in enumerate(SERIES.array):
        save_nifti(
            tmp_path / f"dyn_{number + 7}.nii", frame, AcquisitionTime=f"10:00:{6 * number:02}.000", FlipAngle=20
        )
    assert_series_equal(read_series(tmp_path), SERIES)


def test_multivolume_nrrd_has_its_times_and_protocol():
    series = read_series(max(get_shared_path("data/pkmodeling/DROs/Input").glob("DRO*min3secinf.nrrd")))
    assert np.allclose(np.diff(series.times_s), 3) and (series.protocol.tr_ms, series.protocol.flip_angle_deg) == (
        5,
        15,
    )


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
def test_truncated_image_is_refused(tmp_path, name):
    path = tmp_path / name
    write_nrrd(path, SERIES.array, SERIES.grid) if name == "a.nrrd" else save_nifti(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        read_series(path)


def test_time_step_without_unit_is_named_as_cause(tmp_path):
    series = read_series(save_nifti(tmp_path / "dce.nii", step=6, unit="unknown"))
    assert series.times_s is None and "no unit" in series.time_source


def test_sidecar_is_found_in_any_case(tmp_path):
    path = save_nifti(tmp_path / "dce.nii", FlipAngle=20)
    path.with_suffix(".json").rename(tmp_path / "DCE.JSON")
    assert read_series(path).protocol.flip_angle_deg == 20


def test_frame_files_split_by_trigger_time_are_one_series(tmp_path):
    for index in (0, 1, 2, 4, 5, 6, 7):
        sidecar = {"TriggerDelayTime": 6000 * index} if index else {}
        save_nifti(tmp_path / f"dce_601{f'_t{6000 * index}' * bool(index)}.nii", SERIES.array[index], **sidecar)
    series = read_series(tmp_path)
    assert_series_equal(series, SERIES, [0, 1, 2, 4, 5, 6, 7])
    assert series.numbers.tolist() == [0, 1, 2, 4, 5, 6, 7] and "missing" in str(series.warnings[0])
