"""NIfTI files agree with nibabel, whatever their names."""

import os

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ECONIBLib import InputError, read_series
from ECONIBLib.imaging.files import read_volume, write_mask
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.resample import resample_volume
from Testing.support.small_series import create_oblique_grid

VOXELS = np.arange(60, dtype=np.int16).reshape(5, 4, 3)  # (i, j, k)


@st.composite
def draw_affine(draw, max_shear):
    rotation = Rotation.from_rotvec(draw(st.tuples(*[st.floats(-3, 3)] * 3))).as_matrix()
    shear = np.eye(3) + np.eye(3, k=1) * draw(st.floats(-max_shear, max_shear))
    spacing_mm = np.multiply(draw(st.tuples(*[st.floats(0.3, 6)] * 3)), [draw(st.sampled_from([-1, 1])), 1, 1])
    return nibabel.affines.from_matvec(rotation @ shear * spacing_mm, draw(st.tuples(*[st.floats(-200, 200)] * 3)))


def assert_agrees_with_nibabel(volume, path):
    image, ijk = nibabel.load(path), np.indices(VOXELS.shape).reshape(3, -1).T
    expected_lps_mm = nibabel.affines.apply_affine(image.affine, ijk) * [-1, -1, 1]
    np.testing.assert_allclose(volume.grid.to_lps(ijk[:, ::-1]), expected_lps_mm, atol=1e-3)
    np.testing.assert_allclose(volume.array.T, image.get_fdata(), rtol=1e-5, atol=1e-5)


@given(
    sform=draw_affine(0.3),
    qform=draw_affine(0),
    codes=st.tuples(st.integers(0, 4), st.integers(0, 2)),
    image_class=st.sampled_from([nibabel.Nifti1Image, nibabel.Nifti2Image]),
    extension=st.sampled_from([".nii", ".nii.gz", ".hdr"]),
    byte_order=st.sampled_from("<>"),
    factor=st.sampled_from([1, 0.37]),
)
def test_geometry_and_values_agree_with_nibabel(
    sform, qform, codes, image_class, extension, byte_order, factor, tmp_path_factory
):
    directory = tmp_path_factory.mktemp("nifti")
    image = image_class(VOXELS * factor, None, image_class.header_class(endianness=byte_order), dtype=np.int16)
    image.set_qform(qform, codes[1])
    image.set_sform(sform, codes[0])
    nibabel.save(image, directory / f"in{extension}")
    volume = read_volume(directory / f"in{extension}")
    assert_agrees_with_nibabel(volume, directory / f"in{extension}")

    for name in ("out.nrrd", "out.nii.gz"):
        write_mask(directory / name, volume)
        assert read_volume(directory / name).grid.matches(volume.grid)
    assert_agrees_with_nibabel(volume, directory / "out.nii.gz")
    qform, qform_code = nibabel.load(directory / "out.nii.gz").get_qform(coded=True)
    assert not qform_code or np.allclose(qform, nibabel.load(directory / "out.nii.gz").affine, atol=0.01)
    inner_grid = volume.grid.derive((2, 2, 2), (1, 1, 1))
    np.testing.assert_array_equal(resample_volume(volume, inner_grid, "nearest").array, volume.array[1:3, 1:3, 1:3])


@pytest.mark.parametrize("name", ["MASK.NII.GZ", "Mask.Nii", "MASK.NRRD", "l\udce4sion.nii.gz", "l\udce4sion.nrrd"])
def test_file_name_may_have_any_case_or_encoding(tmp_path, name):
    mask = Volume(VOXELS.astype(np.uint8), create_oblique_grid(VOXELS.shape))
    write_mask(tmp_path / name, mask)
    assert os.listdir(tmp_path) == [name]
    np.testing.assert_array_equal(read_series(tmp_path / name).array[0], mask.array)


def test_unreadable_file_is_not_called_damaged(tmp_path, monkeypatch):
    def deny_access(path, *arguments, **keywords):
        raise PermissionError(13, "Permission denied", str(path))

    nibabel.save(nibabel.Nifti1Image(VOXELS, np.eye(4)), tmp_path / "mask.nii")
    monkeypatch.setattr(type(tmp_path), "open", deny_access)
    with pytest.raises(InputError, match="Permission denied") as error:
        read_volume(tmp_path / "mask.nii")
    assert "damaged" not in error.value.diagnostic.redact()
