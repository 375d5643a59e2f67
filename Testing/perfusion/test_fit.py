import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares
from scipy.signal import lfilter, lsim

import ECONIBLib
from ECONIBLib import InputError, Status, fit_curves
from ECONIBLib.core.kinetic_models import KINETIC_MODELS
from Testing.support.curves import compute_exchange_mM, compute_plasma_mM, compute_tofts_mM, create_linear_plasma

TIMES_S = np.arange(0, 360, 3.0)
PLASMA_MM, PLASMA = compute_plasma_mM(TIMES_S), create_linear_plasma(TIMES_S)


def add_noise(curve, sigma, count=2000):
    return curve + np.random.default_rng(0).normal(0, sigma, (count, len(curve)))


@settings(max_examples=15)
@given(st.floats(0.02, 0.6), st.floats(0.1, 0.8), st.floats(0, 0.1), st.integers(0, 1000))
def test_extended_tofts_is_recovered_at_uneven_times(ktrans, ve, vp, seed):
    times_s = np.append(0, np.cumsum(np.random.default_rng(seed).uniform(2, 8, 60)))
    fit = fit_curves(
        compute_tofts_mM(create_linear_plasma(times_s), times_s, ktrans, ve, vp), compute_plasma_mM(times_s), times_s
    )
    assert (fit.ktrans[0], fit.ve[0], fit.vp[0]) == pytest.approx((ktrans, ve, vp), rel=0.005, abs=1e-4)


@settings(max_examples=10)
@given(st.floats(-8, 12))
def test_delay_of_either_sign_is_recovered(delay_s):
    fit = fit_curves(
        compute_tofts_mM(create_linear_plasma(TIMES_S, delay_s), TIMES_S, 0.15, 0.3, 0.03),
        PLASMA_MM,
        TIMES_S,
        fit_delay=True,
    )
    assert fit.delay_s[0] == pytest.approx(delay_s, abs=0.07) and fit.ktrans[0] == pytest.approx(0.15, rel=0.01)


@pytest.mark.parametrize(("model", "ve"), [("exchange", 0.25), ("uptake", np.inf)])
def test_two_compartments_are_recovered(model, ve):
    fit = fit_curves(compute_exchange_mM(PLASMA, TIMES_S, 0.4, 0.08, 0.05, ve), PLASMA_MM, TIMES_S, model)
    assert (fit.fp[0], fit.ps[0], fit.vp[0]) == pytest.approx((40, 0.08, 0.05), rel=0.01)
    assert fit.ve[0] == pytest.approx(ve, rel=0.01) if model == "exchange" else np.isnan(fit.ve[0])


@pytest.mark.parametrize(("ktrans", "ve", "vp"), [(0.1, 0.3, -0.02), (0.3, 2.5, 0.02)])
def test_bounded_fit_matches_scipy_least_squares(ktrans, ve, vp):
    curve, fine_s = compute_tofts_mM(PLASMA, TIMES_S, ktrans, ve, vp), np.arange(0, 360, 0.02)
    plasma, step = PLASMA(fine_s), 0.02 / 60

    def compute_residuals(x):
        interstitial_mM = x[0] * step * (lfilter([1], [1, -np.exp(-step * x[0] / x[1])], plasma) - plasma / 2)
        return np.interp(TIMES_S, fine_s, interstitial_mM + x[2] * plasma) - curve

    expected = least_squares(compute_residuals, [0.1, 0.5, 0.02], bounds=([0, 0.01, 0], [5, 1, 1])).x
    fit = fit_curves(curve, PLASMA_MM, TIMES_S)
    assert (fit.ktrans[0], fit.ve[0], fit.vp[0]) == pytest.approx(expected, rel=0.005, abs=2e-4)


def test_auto_selects_generating_model():
    curves = {
        "patlak": compute_tofts_mM(PLASMA, TIMES_S, 0.01, np.inf, 0.03),
        "tofts": compute_tofts_mM(PLASMA, TIMES_S, 0.2, 0.3),
        "extended-tofts": compute_tofts_mM(PLASMA, TIMES_S, 0.2, 0.3, 0.04),
        "uptake": compute_exchange_mM(PLASMA, TIMES_S, 0.3, 0.03, 0.06, np.inf),
        "exchange": compute_exchange_mM(PLASMA, TIMES_S, 0.4, 0.08, 0.06, 0.2),
    }
    fit = fit_curves(np.vstack([add_noise(curve, 0.004, 60) for curve in curves.values()]), PLASMA_MM, TIMES_S, "auto")
    expected = np.array([KINETIC_MODELS[name].code for name in curves])[:, None]
    assert (fit.model.reshape(5, -1) == expected).mean(axis=1).min() > 0.8


@pytest.mark.parametrize(
    ("model", "delay_s", "truth"),
    [
        ("tofts", None, {"ktrans": 0.1, "ve": 0.3}),
        ("extended-tofts", None, {"ktrans": 0.1, "ve": 0.3, "vp": 0.03}),
        ("extended-tofts", 4.3, {"ktrans": 0.1, "ve": 0.3, "vp": 0.03}),
        ("patlak", None, {"ktrans": 0.02, "vp": 0.03}),
    ],
)
def test_confidence_intervals_have_nominal_coverage(model, delay_s, truth, record_metric):
    curve = compute_tofts_mM(create_linear_plasma(TIMES_S, delay_s or 0), TIMES_S, **{"ve": np.inf} | truth)
    fit = fit_curves(add_noise(curve, 0.015), PLASMA_MM, TIMES_S, model, bool(delay_s), errors=True)
    coverages = [
        np.mean(np.abs(getattr(fit, name) - true_value) < 1.96 * getattr(fit, f"{name}_se"))
        for name, true_value in truth.items()
    ]
    record_metric(f"Coverage of 95% intervals, {model}{' with a delay' * bool(delay_s)}", *coverages)
    assert min(coverages) > 0.9 and max(coverages) < 0.98


def test_no_leak_gives_near_zero_ktrans_and_nan_ve():
    fit = fit_curves(add_noise(0.02 * PLASMA_MM, 0.015), PLASMA_MM, TIMES_S)
    assert np.isfinite(fit.ktrans).all() and np.percentile(fit.ktrans, 95) < 0.003
    assert np.mean(np.isnan(fit.ve) & (fit.status == Status.NO_LEAK)) > 0.97


def test_invalid_rows_get_status_and_do_not_affect_other_rows():
    curves = np.tile(compute_tofts_mM(PLASMA, TIMES_S, 0.1, 0.3, 0.02), (4, 1))
    curves[0, 5], curves[1, 7], curves[2] = np.nan, np.inf, 0
    fit = fit_curves(curves, PLASMA_MM, TIMES_S)
    assert fit.status.tolist() == [Status.UNUSABLE_SIGNAL] * 2 + [Status.NO_LEAK, Status.FITTED]
    np.testing.assert_allclose(fit.ktrans, [np.nan, np.nan, 0, 0.1], atol=1e-4)
    assert fit_curves(curves[:0], PLASMA_MM, TIMES_S).ktrans.shape == (0,)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"times_s": 1000 * TIMES_S}, "milliseconds"),
        ({"times_s": TIMES_S / 60}, "minutes"),
        ({"times_s": TIMES_S[::-1]}, "later than"),
        ({"plasma_mM": PLASMA_MM[1:]}, r"\(n, t\)"),
        ({"plasma_mM": 0 * PLASMA_MM}, "bolus"),
        ({"model": "tufts"}, "Choose from"),
    ],
)
def test_invalid_argument_is_named_in_error(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        fit_curves(**{"tissue_mM": PLASMA_MM / 10, "plasma_mM": PLASMA_MM, "times_s": TIMES_S} | overrides)


@settings(max_examples=6)
@given(st.floats(0.15, 2), st.floats(0.01, 0.2), st.floats(0.02, 0.15), st.floats(0.1, 0.5), st.sampled_from([0, 0.02]))
def test_exchange_cost_is_no_higher_than_scipy_from_true_parameters(flow, ps, vp, ve, sigma_mM):
    curve = add_noise(compute_exchange_mM(PLASMA, TIMES_S, flow, ps, vp, ve), sigma_mM, 1)[0]

    def compute_residuals(x):
        flow, ps, vp, ve = x
        state_matrix = [[-(flow + ps) / vp, ps / ve], [ps / vp, -ps / ve]]
        return lsim((state_matrix, [[flow], [0]], [[1, 1]], 0), PLASMA_MM, TIMES_S / 60)[1] - curve

    expected_cost = 2 * least_squares(compute_residuals, [flow, ps, vp, ve], bounds=(1e-4, [20, 5, 1, 1])).cost
    fit = fit_curves(curve, PLASMA_MM, TIMES_S, "exchange")
    cost = (1 - fit.r_squared[0]) * curve.var() * len(curve)
    assert cost < expected_cost + 0.1 * sigma_mM**2 + 1e-7 * curve @ curve


@pytest.mark.parametrize(("model", "fit_delay"), [("extended-tofts", False), ("extended-tofts", True), ("auto", False)])
def test_fit_of_a_curve_is_independent_of_other_curves(model, fit_delay):
    """The curves span several tiles, and mix delays, noise levels, and solutions within and at the bounds."""
    random = np.random.default_rng(0)
    tissues = [(0, 0.1, 0.3, 0.03), (5.3, 0.2, 0.4, 0.05), (-3, 0.3, 2.5, 0.02), (2, 0.1, 0.3, -0.01)]
    curves = np.array(
        [compute_tofts_mM(create_linear_plasma(TIMES_S, delay_s), TIMES_S, *x) for delay_s, *x in tissues]
    )
    curves = curves[random.integers(4, size=3000)]
    curves += random.choice([1e-3, 0.03], (len(curves), 1)) * random.normal(size=curves.shape)
    rows = random.permutation(len(curves))[:50]

    expected, actual = (fit_curves(part, PLASMA_MM, TIMES_S, model, fit_delay) for part in (curves, curves[rows]))

    np.testing.assert_allclose(actual.r_squared, expected.r_squared[rows], atol=1e-5)
    np.testing.assert_allclose(actual.ktrans, expected.ktrans[rows], rtol=0.01)


def test_delay_fit_of_many_curves_matches_that_of_few():
    """Many curves are fitted in a subspace, which must hold every delay, at uneven frame times too."""
    random = np.random.default_rng(0)
    times_s = np.append(0, np.cumsum(random.uniform(5, 7, 39)))
    curves = [
        compute_tofts_mM(create_linear_plasma(times_s, delay_s), times_s, 0.15, 0.3, 0.04) for delay_s in (-15, 1.3, 31)
    ]
    curves = np.tile(curves, (1500, 1)) + random.normal(0, 0.01, (4500, len(times_s)))

    many, few = (
        fit_curves(part, compute_plasma_mM(times_s), times_s, fit_delay=True) for part in (curves, curves[:90])
    )

    np.testing.assert_allclose(many.r_squared[:90], few.r_squared, atol=1e-5)
    assert np.median(many.delay_s.reshape(-1, 3), axis=0) == pytest.approx([-15, 1.3, 31], abs=0.07)


@pytest.mark.parametrize("model", ["tofts", "extended-tofts", "exchange", "auto"])
@pytest.mark.parametrize("fit_delay", [False, True])
def test_degenerate_curves_give_finite_terms_within_bounds(model, fit_delay):
    """The bolus comes so late that the longest delays leave no plasma at all."""
    times_s, plasma_mM = np.arange(0, 48, 6.0), np.array([0, 0, 0, 0, 0, 6, 3, 1.5])
    curves = np.array([0, -0.1, 1e-12, 1e8])[:, None] * plasma_mM

    fit = fit_curves(np.vstack([curves, np.eye(8)[1]]), plasma_mM, times_s, model, fit_delay)

    assert np.isfinite(fit.terms).all() and (fit.terms[:, :4] >= 0).all()
    assert (fit.ktrans[:3] < 1e-6).all() and not (fit.vp > 1).any()


def test_frames_out_of_range_are_refused():
    times_s = np.arange(0, 300, 5.0)
    with pytest.raises(ECONIBLib.InputError, match="indices from 0 to 59"):
        ECONIBLib.fit_curves(np.ones((1, 60)), ECONIBLib.parker_blood_mM(times_s - 30), times_s, frames=[3, 60])
