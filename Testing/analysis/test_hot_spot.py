import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial

from ECONIBLib.analysis.hot_spot import find_hot_spot
from ECONIBLib.imaging.grid import Grid, Volume

GRID = Grid((6, 16, 18), np.diag([1.6, 2.0, 4.0, 1]))
POSITIONS_MM = GRID.to_lps(np.argwhere(np.ones(GRID.shape)))
IS_IN_SPHERE = spatial.distance.cdist(POSITIONS_MM, POSITIONS_MM) <= 4.924  # 0.5 ml


@given(st.integers(0, 1000), st.sampled_from([0.02, 0.5, 1]), st.sampled_from([0, 6]))
def test_hot_spot_equals_exhaustive_search(seed, region_fraction, decimal_count):
    random = np.random.default_rng(seed)
    values = random.gamma(2, size=len(POSITIONS_MM)).round(decimal_count)
    is_inside = random.random(len(values)) < region_fraction
    spheres = IS_IN_SPHERE[is_inside] & is_inside
    sizes = spheres.sum(axis=1)
    expected = max(np.median(values[sphere]) for sphere in spheres[sizes >= 0.75 * sizes.max()])
    assert find_hot_spot(Volume(np.where(is_inside, values, np.nan).reshape(GRID.shape), GRID))["value"] == expected


def test_hot_spot_is_a_nodule_and_not_a_brighter_voxel():
    center_mm = GRID.to_lps((2, 5, 11))
    values = np.where(np.linalg.norm(POSITIONS_MM - center_mm, axis=1) < 5, 0.3, 0.1).reshape(GRID.shape)
    values[3, 11, 4] = 5
    hot_spot = find_hot_spot(Volume(values, GRID))
    assert hot_spot["value"] == 0.3 and hot_spot["position_lps_mm"] == pytest.approx(center_mm)
    assert find_hot_spot(Volume(values * np.nan, GRID)) is None
