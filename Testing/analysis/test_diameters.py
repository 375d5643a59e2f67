import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ECONIBLib.analysis.diameters import measure_diameters
from ECONIBLib.imaging.grid import Grid, Volume
from Testing.support.small_series import reorder_axes

GRID = Grid((15, 110, 130), np.diag([0.7, 0.9, 4.0, 1]))
X, Y, Z = np.moveaxis(GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1)) - GRID.center_lps_mm, -1, 0)
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)


def measure_mm(mask, excluded=None):
    return measure_diameters(Volume(mask, GRID), excluded).lengths_mm


@given(st.floats(10, 35), st.floats(0.3, 1), st.floats(0, np.pi))
def test_diameters_of_ellipsoid_are_its_axes_at_any_angle(semi_axis_mm, aspect_ratio, angle_rad):
    along, across = X * np.cos(angle_rad) + Y * np.sin(angle_rad), Y * np.cos(angle_rad) - X * np.sin(angle_rad)
    mask = (along / semi_axis_mm) ** 2 + (across / semi_axis_mm / aspect_ratio) ** 2 + (Z / 25) ** 2 < 1
    assert measure_mm(mask) == pytest.approx([2 * semi_axis_mm, 2 * semi_axis_mm * aspect_ratio], abs=1.2)


def test_diameters_are_axial_however_the_mask_is_stored():
    mask = Volume((X / 10) ** 2 + (Y / 6) ** 2 + (Z / 28) ** 2 < 1, GRID)
    reordered = reorder_axes(mask, (2, 0, 1), (True, False, True))
    assert measure_diameters(reordered).lengths_mm == pytest.approx([20, 12], abs=1)


def test_diameters_cross_necrosis_but_not_a_cavity():
    rim = (RADIUS < 20) & (RADIUS > 16)
    assert measure_mm(rim) == pytest.approx([40, 40], abs=1)
    assert measure_mm(rim & (np.abs(Z) < 1), RADIUS <= 16) == pytest.approx([24, 5.4], abs=2)  # a tangent chord


def test_diameters_do_not_span_separate_nodules():
    mask = (np.hypot(X - 20, Y) < 8) | (np.hypot(X + 20, Y) < 5)
    assert measure_mm(mask) == pytest.approx([16, 16], abs=1)


def test_diameters_of_one_voxel_and_of_none():
    assert 0 < measure_mm(RADIUS.min() == RADIUS).min() < 2
    assert measure_diameters(Volume(RADIUS < 0, GRID)) is None
