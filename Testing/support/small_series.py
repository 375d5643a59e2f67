"""Tiny DICOM series whose every voxel is known."""

import numpy as np
from scipy.spatial.transform import Rotation

from ECONIBLib.imaging.grid import Grid, Volume
from ECONIBLib.imaging.series import AcquisitionParameters, Series
from ECONIBLib.simulation.files import create_series_instances

GRADIENT_ECHO = AcquisitionParameters(5.0, 2.0, 20.0, 3.0)


def create_oblique_grid(shape, rotation_deg=(10, -20, 30)):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack(
        [Rotation.from_rotvec(rotation_deg, degrees=True).as_matrix() * [1, 2, 3], [5, -7, 11]]
    )
    return Grid(shape, matrix)


def make_series(frames=8, slices=4, protocol=GRADIENT_ECHO):
    array = np.arange(frames * slices * 30, dtype=np.float32).reshape(frames, slices, 5, 6) + 1
    return Series(array, create_oblique_grid(array.shape[1:]), 6.0 * np.arange(frames), protocol=protocol)


def create_instances(series, number=6, description="x", key="tiny"):
    return list(create_series_instances(series, number, description, key))


def assert_series_equal(actual, series, frames=slice(None)):
    assert actual.grid.matches(series.grid)
    np.testing.assert_allclose(actual.array, series.array[frames], rtol=1e-6)
    np.testing.assert_allclose(actual.times_s, series.times_s[frames] - series.times_s[frames][0], atol=1e-3)


def reorder_axes(volume, order, flips):
    """The same voxels at the same positions, stored in another axis order and direction."""
    array, matrix = (
        volume.array.transpose(order),
        volume.grid.index_to_lps_mm[:, [*(2 - axis for axis in order[::-1]), 3]],
    )
    for axis in np.flatnonzero(flips):
        array = np.flip(array, axis)
        matrix[:, 3] += matrix[:, 2 - axis] * (array.shape[axis] - 1)
        matrix[:, 2 - axis] *= -1
    return Volume(np.ascontiguousarray(array), Grid(array.shape, matrix))
