"""A fit's status agrees with its values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ECONIBLib import Status, fit_curves
from ECONIBLib.core.kinetic_models import KINETIC_MODELS
from ECONIBLib.simulation.circulation import Circulation
from Testing.support.curves import compute_plasma_mM, compute_tofts_mM, create_linear_plasma

TIMES_S = np.arange(0, 300, 6.0)


def test_status_codes_of_format_version_1_are_unchanged():
    names = "outside_region fitted no_leak ve_undetermined at_bound no_t1 unusable_signal left_slab"
    assert " ".join(Status(code).name.lower() for code in range(8)) == names


@pytest.mark.parametrize("model", [*KINETIC_MODELS, "auto"])
@settings(max_examples=4)
@given(st.sampled_from([6.0, 3.0, 16.0]), st.sampled_from([0.1, 0.02, 0.001]), st.floats(-4, 4), st.integers(0, 99))
def test_values_agree_with_status_for_any_tissue(model, interval_s, sigma_mM, delay_s, seed):
    random, times_s = np.random.default_rng(seed), np.arange(0, 300, interval_s)
    parameters = np.exp(random.uniform(np.log([1e-4, 0.005, 0.001]), np.log([3, 0.8, 0.3]), (40, 3)))
    curves = np.repeat(Circulation(30 + delay_s).tissue_mM(times_s, *parameters.T), 5, axis=0)

    fit = fit_curves(
        curves + random.normal(0, sigma_mM, curves.shape), compute_plasma_mM(times_s), times_s, model, errors=True
    )

    assert (fit.ktrans[fit.status == Status.NO_LEAK] < 0.01).all()
    is_ambiguous = fit.status == Status.FAST_LEAK_OR_VP
    assert np.array_equal(np.isnan(fit.ktrans), is_ambiguous) and np.isnan(fit.ktrans_se[is_ambiguous]).all()
    has_ve = np.isin(fit.status, [Status.FITTED, Status.AT_BOUND]) & np.isin(fit.model, [2, 3, 5])
    assert np.array_equal(np.isfinite(fit.ve), has_ve) and np.array_equal(np.isfinite(fit.kep), has_ve)


@pytest.mark.parametrize("model", ["extended-tofts", "auto"])
@pytest.mark.parametrize(("ktrans", "ve"), [(0.1, 0.01), (0.3, 0.03), (1.0, 0.04), (3.0, 0.1)])
def test_fast_leak_has_no_ktrans_and_its_volume_is_in_vp(model, ktrans, ve):
    curve = compute_tofts_mM(create_linear_plasma(TIMES_S), TIMES_S, ktrans, ve)
    curves = curve + np.random.default_rng(0).normal(0, 0.002, (100, len(curve)))

    fit = fit_curves(curves, compute_plasma_mM(TIMES_S), TIMES_S, model)

    assert np.isnan(fit.ktrans).mean() > 0.9 and np.mean(fit.status == Status.FAST_LEAK_OR_VP) > 0.9
    assert model == "auto" or np.median(fit.vp) == pytest.approx(ve, rel=0.4)


def test_fast_leak_is_fitted_when_frames_resolve_it_or_the_model_has_no_vp():
    for times_s, model in ((np.arange(0, 300, 1.0), "extended-tofts"), (TIMES_S, "tofts")):
        fit = fit_curves(
            compute_tofts_mM(create_linear_plasma(times_s), times_s, 0.1, 0.01),
            compute_plasma_mM(times_s),
            times_s,
            model,
        )
        assert fit.status[0] == Status.FITTED and fit.ktrans[0] == pytest.approx(0.1, rel=0.01)


def test_leak_within_noise_keeps_an_unbiased_ktrans():
    curve = compute_tofts_mM(create_linear_plasma(TIMES_S), TIMES_S, 0.02, 0.5, 0.02)
    curves = curve + np.random.default_rng(0).normal(0, 0.2, (1000, len(curve)))

    fit = fit_curves(curves, compute_plasma_mM(TIMES_S), TIMES_S)

    assert np.mean(fit.status == Status.LEAK_UNCERTAIN) > 0.3
    assert np.nanmedian(fit.ktrans) == pytest.approx(0.02, rel=0.1) and np.isnan(fit.ktrans).mean() < 0.03
