"""Paths that are not ASCII, with a SimpleITK that fails on them as it does on Windows."""

import platform
import tempfile

import numpy as np
import pytest
import SimpleITK as sitk

from ECONIBLib import InputError
from ECONIBLib.imaging.files import read_header, read_volume, write_mask
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.resample import convert_to_sitk
from Testing.support.small_series import create_oblique_grid

MASK = Volume(np.random.default_rng(0).integers(0, 4, (4, 5, 6), np.uint8), create_oblique_grid((4, 5, 6)))
write_image = sitk.WriteImage


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    """The home of a user whose name is not ASCII; it is also the temporary directory."""

    def decode_as_ansi(path):
        return str(path).encode().decode("latin-1")

    directory, program_data = tmp_path / "Zoë 田中", tmp_path / "ProgramData"
    directory.mkdir()
    program_data.mkdir()
    set_file_name = sitk.ImageFileReader.SetFileName
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setenv("PROGRAMDATA", str(program_data))
    monkeypatch.setattr(
        sitk.ImageFileReader, "SetFileName", lambda self, path: set_file_name(self, decode_as_ansi(path))
    )
    monkeypatch.setattr(sitk, "WriteImage", lambda image, path: write_image(image, decode_as_ansi(path)))
    yield directory
    assert not list(program_data.iterdir())


def assert_equals_mask(volume):
    assert volume.grid.matches(MASK.grid) and np.array_equal(volume.array, MASK.array)


@pytest.mark.parametrize(
    "suffix", [".nrrd", ".seg.nrrd", ".nhdr", ".nii", ".nii.gz", ".hdr", ".img.gz", ".mha", ".mhd"]
)
def test_image_is_read(user_directory, suffix):
    path = user_directory / f"tümor v1.2{suffix}"
    write_image(convert_to_sitk(MASK), str(path))
    assert_equals_mask(read_volume(path))
    assert read_header(path)[1] == 1


@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".nii.gz"])
def test_mask_is_written(user_directory, suffix):
    write_mask(user_directory / f"tümor{suffix}", MASK)
    assert_equals_mask(read_volume(user_directory / f"tümor{suffix}"))
    assert len(list(user_directory.iterdir())) == 1


def test_missing_data_file_is_named_as_the_cause(user_directory):
    write_image(convert_to_sitk(MASK), str(user_directory / "mask.mhd"))
    (user_directory / "mask.raw").unlink()
    with pytest.raises(InputError, match=r"data file of .*mask\.mhd is missing"):
        read_volume(user_directory / "mask.mhd")
