"""Small series with the faults that real exports have."""

import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydicom.fileset import FileSet

from ECONIBLib import InputError, inspect_study, read_series
from ECONIBLib.dicom import sources
from ECONIBLib.simulation.files import write_instances
from Testing.support.small_series import assert_series_equal, create_instances, make_series
from Testing.support.vendors import (
    VENDOR_STYLES,
    convert_to_siemens_enhanced,
    copy_instance,
    format_time,
    get_acquisition_time_s,
    scale_pixels,
    set_elements,
)

SERIES = make_series()


@pytest.fixture
def images():
    return create_instances(SERIES)


@pytest.fixture
def write_and_read(tmp_path):
    def round_trip(images):
        write_instances(tmp_path, images)
        return read_series(tmp_path)

    return round_trip


def get_frame_index(image):
    return (image.InstanceNumber - 1) // 4


def get_instance_path(directory, image):
    return directory / f"IM{image.SOPInstanceUID[-14:]}"


def test_series_without_timestamps_has_no_times(images, write_and_read):
    series = write_and_read([set_elements(image, AcquisitionTime=None) for image in images])
    assert series.times_s is None and np.array_equal(series.array, SERIES.array)


@pytest.mark.parametrize(
    "get_echo_elements",
    [lambda index: {"EchoTime": 2 + 2 * index}, lambda index: {"EchoNumbers": index + 1}, lambda index: {}],
)
def test_echoes_and_duplicates_do_not_change_frame_interval(images, write_and_read, get_echo_elements):
    tripled = [
        copy_instance(image, index, InstanceNumber=3 * image.InstanceNumber + index, **get_echo_elements(index))
        for image in images
        for index in range(3)
    ]
    assert_series_equal(write_and_read(tripled), SERIES)


@pytest.mark.parametrize("first_trigger_time", [None, 0])
def test_trigger_time_may_be_absent_on_the_first_frame(images, write_and_read, first_trigger_time):
    series = write_and_read(
        [
            set_elements(
                image, TriggerTime=6000 * get_frame_index(image) or first_trigger_time, AcquisitionTime="101010"
            )
            for image in images
        ]
    )
    assert_series_equal(series, SERIES)
    assert series.time_source == "TriggerTime"


def test_constant_trigger_time_is_no_time_source(images, write_and_read):
    assert_series_equal(write_and_read([set_elements(image, TriggerTime=0) for image in images]), SERIES)


@pytest.mark.parametrize("is_numbered", [True, False])
def test_slice_times_are_grouped_into_frames(images, write_and_read, is_numbered):
    for image in images:
        set_elements(
            image,
            AcquisitionTime=format_time(
                get_acquisition_time_s(image) + [0, 3, 1.5, 4.5][(image.InstanceNumber - 1) % 4]
            ),
        )
        set_elements(image, InstanceNumber=image.InstanceNumber if is_numbered else 1)
    assert_series_equal(write_and_read(images), SERIES)


def test_midnight_is_unwrapped(images, write_and_read):
    assert_series_equal(
        write_and_read(
            [set_elements(image, AcquisitionTime=format_time(86_385 + 6 * get_frame_index(image))) for image in images]
        ),
        SERIES,
    )


@pytest.mark.parametrize("has_trigger_time", [True, False])
@pytest.mark.parametrize("times_s", [[0, 6, 12, 18, -396, -390, -384, -378], [30, 6, 42, 18, 0, 12, 36, 24]])
def test_invalid_time_source_is_replaced_or_reported(images, write_and_read, times_s, has_trigger_time):
    for image in images:
        set_elements(
            image,
            AcquisitionTime=format_time(40_000 + times_s[get_frame_index(image)]),
            TriggerTime=6000 * get_frame_index(image) if has_trigger_time else None,
        )
    series = write_and_read(images)
    assert np.array_equal(series.array, SERIES.array)
    assert series.times_s.tolist() == SERIES.times_s.tolist() if has_trigger_time else series.times_s is None
    assert "backwards" in " ".join(map(str, [series.time_source, *series.warnings]))


def test_uneven_intervals_are_kept(images, write_and_read):
    times_s = [0, 3, 6, 9, 60, 75, 90, 120]
    series = write_and_read(
        [set_elements(image, AcquisitionTime=format_time(40_000 + times_s[get_frame_index(image)])) for image in images]
    )
    assert series.times_s.tolist() == times_s


def test_incomplete_last_frame_is_dropped_with_warning(images, write_and_read):
    series = write_and_read(images[:-2])
    assert_series_equal(series, SERIES, slice(7))
    assert "frame 8 of 8" in str(series.warnings[0])


def test_incomplete_frame_is_dropped_despite_duplicate_instance(images, tmp_path):
    write_instances(tmp_path, images[:13] + images[14:])
    shutil.copy(get_instance_path(tmp_path, images[2]), tmp_path / "copy")
    series = read_series(tmp_path)
    assert_series_equal(series, SERIES, [0, 1, 2, 4, 5, 6, 7])
    assert "frame 4 of 8 lacks slice 2" in str(series.warnings[0])


def test_volume_with_missing_slice_is_refused(write_and_read):
    volume = create_instances(make_series(1, 9))
    with pytest.raises(InputError, match="slice is missing after slice 3"):
        write_and_read(volume[:3] + volume[4:])


def test_rounding_of_tr_does_not_split_a_series(images, write_and_read):
    set_elements(images[5], RepetitionTime=5.0001)
    assert_series_equal(write_and_read(images), SERIES)


def test_phase_images_and_localizer_are_set_aside_and_listed(images, write_and_read, tmp_path):
    phases = [copy_instance(image, "phase", ImageType=["ORIGINAL", "PRIMARY", "P"]) for image in images]
    for phase in phases:
        scale_pixels(phase, 3)
    assert_series_equal(
        write_and_read(
            [*phases, *images, copy_instance(images[0], "scout", ImageOrientationPatient=[0, 1, 0, 0, 0, -1])]
        ),
        SERIES,
    )
    reasons = [row["why"] for row in inspect_study(tmp_path)["series"] if not row["role"]]
    assert len(reasons) == 2 and "phase" in reasons[0] and "localiser" in reasons[1]


@pytest.mark.parametrize("byte_count", [0, 60, 200, 700, -10])
def test_truncated_file_is_named(images, tmp_path, byte_count):
    write_instances(tmp_path, images)
    path = get_instance_path(tmp_path, images[9])
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=path.name):
        read_series(tmp_path)


def test_ignored_files_are_skipped_and_counted(images, write_and_read, tmp_path):
    for name, content in {"notes.txt": b"", "viewer.exe": b"MZ" * 900, ".DS_Store": b"\0" * 50}.items():
        (tmp_path / name).write_bytes(content)
    assert_series_equal(write_and_read(images), SERIES)
    assert inspect_study(tmp_path)["skipped_files"] == 3


def test_zip_is_read_without_unpacking(images, tmp_path):
    write_instances(tmp_path / "in", images)
    with zipfile.ZipFile(tmp_path / "in/study.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (tmp_path / "in").glob("IM*"):
            archive.write(path, f"../{path.name}")
    assert_series_equal(read_series(tmp_path / "in/study.zip"), SERIES)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_dicomdir_export_is_read(images, tmp_path):
    files = FileSet()
    for image in images:
        files.add(set_elements(image, StudyID="1", AccessionNumber="1"))
    files.write(tmp_path)
    assert_series_equal(read_series(tmp_path), SERIES)
    assert_series_equal(read_series(tmp_path / "DICOMDIR"), SERIES)


def test_limits_are_refused_before_any_pixel_is_read(images, write_and_read, tmp_path, monkeypatch):
    write_and_read(images)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10_000))
    monkeypatch.setattr("ECONIBLib.imaging.series.MAX_VOXELS", 100)
    with pytest.raises(InputError, match="960 voxels"):
        read_series(tmp_path)
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 9_999)
    with pytest.raises(InputError, match="unpacks to more"):
        read_series(tmp_path / "big.zip")
    monkeypatch.setattr(sources, "MAX_FILES", 20)
    with pytest.raises(InputError, match="more than 20 files"):
        read_series(tmp_path)


REMOVABLE_KEYWORDS = [
    "InstanceNumber",
    "AcquisitionTime",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "Rows",
]
REMOVABLE_KEYWORDS += [
    "RepetitionTime",
    "FlipAngle",
    "SeriesNumber",
    "SeriesInstanceUID",
    "ImageType",
    "BitsStored",
    "SeriesDescription",
]


@settings(max_examples=120)
@example(style=convert_to_siemens_enhanced, faults=[("drop", 1), ("InstanceNumber", 0)])
@example(style=convert_to_siemens_enhanced, faults=[("drop", 1), ("drop", 3), ("drop", 5)])
@example(style=convert_to_siemens_enhanced, faults=[("SeriesInstanceUID", 1), ("drop", 3)])
@given(
    style=st.sampled_from(VENDOR_STYLES),
    faults=st.lists(
        st.tuples(st.sampled_from(["copy", "drop", "cut", "scramble", *REMOVABLE_KEYWORDS]), st.integers(0, 10**6)),
        max_size=3,
    ),
)
def test_damage_gives_right_frames_or_a_clear_error(style, faults, tmp_path_factory):
    directory, images = tmp_path_factory.mktemp("damaged"), style(create_instances(SERIES))
    for fault, number in faults:
        if fault in REMOVABLE_KEYWORDS:
            images[number % len(images)].pop(fault, None)
    write_instances(directory, images)
    for fault, number in faults:
        path = get_instance_path(directory, images[number % len(images)])
        content = path.read_bytes() if path.exists() else b""
        if fault == "copy":
            (directory / f"copy{number}").write_bytes(content)
        elif fault == "drop":
            path.unlink(missing_ok=True)
        elif fault in ("cut", "scramble"):
            garbage = np.random.default_rng(number).bytes(len(content) * (fault == "scramble"))
            path.write_bytes(content[: number % 900] + garbage)
    try:
        series = read_series(directory)
    except InputError:
        assert any(fault != "copy" for fault, _ in faults)
        return
    frames = (series.array[:, 0, 0, 0].round().astype(int) - 1) // 120
    assert series.grid.matches(SERIES.grid) and (np.diff(frames) > 0).all()
    np.testing.assert_allclose(series.array, SERIES.array[frames], rtol=1e-6)
    assert series.numbers.tolist() == (frames - frames[0]).tolist()
    assert series.times_s is None or series.times_s == pytest.approx(6.0 * series.numbers, abs=1e-3)
    assert len(frames) == frames[-1] - frames[0] + 1 or series.warnings
