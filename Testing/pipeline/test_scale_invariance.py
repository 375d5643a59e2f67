"""No result depends on the scale of the stored signal."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import ECONIBLib
from Testing.support.studies import SMALL, get_failed_checks, simulate_scans, write_files

exponents = st.floats(0, 9).map(lambda value: 6 - value)  # so that the simplest example is not a scale of 1


def analyze_scaled(directory, scans, dce_scale, vfa_scale, anatomy_scale):
    def scale_series(series, scale):
        return replace(series, array=series.array * np.float32(scale))

    vfa = [scale_series(series, vfa_scale) for series in scans.vfa]
    scaled = replace(
        scans, dce=scale_series(scans.dce, dce_scale), vfa=vfa, anatomy=scale_series(scans.anatomy, anatomy_scale)
    )
    return ECONIBLib.analyze(**write_files(directory, scaled))


def test_default_analysis_is_invariant_to_signal_scale(full_size, tmp_path):
    scans = simulate_scans(**SMALL | {"frames": 20}, drift=(2, 1), moved_between=(3, 2))
    expected = analyze_scaled(tmp_path, scans, 1, 1, 1)
    assert expected.summary["motion"]["corrected"] and expected.tumor.array.any()

    @settings(max_examples=20, phases=[Phase.explicit, Phase.generate] if full_size else [Phase.explicit])
    @given(exponents, exponents, exponents)
    @example(-3, 6, -2.5)
    def check_scales(dce_exponent, vfa_exponent, anatomy_exponent):
        result = analyze_scaled(tmp_path, scans, 10.0**dce_exponent, 10.0**vfa_exponent, 10.0**anatomy_exponent)

        assert result.summary["motion"]["by_frame_mm"] == pytest.approx(
            expected.summary["motion"]["by_frame_mm"], abs=0.011
        )
        assert np.count_nonzero(result.tumor.array != expected.tumor.array) <= 1e-3 * expected.tumor.array.sum()
        assert np.array_equal(result.vif_mask.array, expected.vif_mask.array)
        assert get_failed_checks(result) == get_failed_checks(expected)
        is_fitted = expected.maps["status"].array > 0
        for name, volume in expected.maps.items():  # rounding takes a few voxels across a threshold
            is_equal = np.isclose(result.maps[name].array, volume.array, rtol=3e-3, atol=1e-5, equal_nan=True)
            assert is_equal[is_fitted].mean() > 0.99, name
        for name in ("Ktrans", "ve", "vp"):
            means = [analysis.summary["regions"]["tumor"][name]["mean"] for analysis in (result, expected)]
            assert means[0] == pytest.approx(means[1], rel=1e-3)

    check_scales()
