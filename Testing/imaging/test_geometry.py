from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from ECONIBLib.imaging.files import read_volume, write_mask, write_nrrd
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.motion import compute_displacement_mm, create_rigid_transform
from ECONIBLib.imaging.registration import register_rigid
from ECONIBLib.imaging.resample import resample_deblurred, resample_parallel_grid, resample_volume
from Testing.support.small_series import create_oblique_grid, reorder_axes

ROTATIONS_DEG = st.tuples(*[st.floats(-180, 180)] * 3)


def create_ramp(grid):
    """Each voxel holds a linear function of its position, which linear sampling keeps."""
    return Volume((500 + grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) @ [1, 2, 3]).astype(np.float32), grid)


def test_reorient_to_lps_undoes_all_48_axis_orders_and_flips():
    volume = create_ramp(create_oblique_grid((3, 4, 5), (5, -8, 12)))
    for order, flips in product(permutations(range(3)), product((False, True), repeat=3)):
        reoriented = reorder_axes(volume, order, flips).reorient_to_lps()
        assert reoriented.grid.matches(volume.grid) and np.array_equal(reoriented.array, volume.array)


@given(ROTATIONS_DEG, ROTATIONS_DEG)
def test_resampling_goes_by_position(first, second):
    source, target = create_oblique_grid((12, 18, 36), first), create_oblique_grid((3, 4, 5), second)
    shift = np.eye(4)
    shift[:3, 3] = source.center_lps_mm - target.center_lps_mm
    for grid, resample in (
        (target.apply_transform(shift), resample_volume),
        (source.derive((4, 5, 6), (3.3, 4.1, 5), 1), resample_deblurred),
    ):
        np.testing.assert_allclose(resample(create_ramp(source), grid).array, create_ramp(grid).array, atol=1e-2)
    coarse = source.derive((3, 4, 5), (3.5, 4, 5), (2, 3, 4))
    np.testing.assert_allclose(
        resample_parallel_grid(create_ramp(source), coarse).array, create_ramp(coarse).array, atol=1e-2
    )


@given(rotation_deg=ROTATIONS_DEG, flips=st.tuples(*[st.booleans()] * 3))
def test_written_geometry_agrees_with_itk_and_nibabel(rotation_deg, flips, tmp_path_factory):
    volume, directory = (
        reorder_axes(create_ramp(create_oblique_grid((3, 4, 5), rotation_deg)), (0, 1, 2), flips),
        tmp_path_factory.mktemp("images"),
    )
    write_nrrd(directory / "a.nrrd", volume.array, volume.grid)
    image = sitk.ReadImage(directory / "a.nrrd")
    assert image[4, 2, 1] == pytest.approx(500 + np.dot(image.TransformIndexToPhysicalPoint((4, 2, 1)), [1, 2, 3]))
    write_mask(directory / "a.nii", volume)
    nifti = nibabel.load(directory / "a.nii")
    assert nifti.dataobj[4, 2, 1] == pytest.approx(500 + (nifti.affine @ [4, 2, 1, 1]) @ [-1, -2, 3, 0], abs=0.01)
    assert read_volume(directory / "a.nii").grid.matches(volume.grid)


def test_registration_recovers_transform_between_contrasts(scans):
    fixed, moving = Volume(scans.dce.array[0], scans.dce.grid), scans.anatomy.to_volume()
    transform = create_rigid_transform(np.array([0.04, -0.03, 0.06, 5, -3, 4]), fixed.grid.center_lps_mm)
    estimate = register_rigid(fixed, Volume(moving.array, moving.grid.apply_transform(transform)))
    assert (
        compute_displacement_mm(np.linalg.inv(transform) @ estimate, fixed.grid.center_lps_mm) < 1.5
    )  # voxels are 2.6 to 5 mm
    assert register_rigid(fixed.crop(np.s_[3:4, 0:, 0:]), moving) is None
