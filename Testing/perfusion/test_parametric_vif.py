import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

from ECONIBLib.perfusion.vif.curves import SampledPlasmaCurve
from ECONIBLib.perfusion.vif.parametric import POWERS, ParametricVif, fit_parametric_vif, parker_blood_mM


@pytest.mark.parametrize("seed", range(6))
def test_biexponential_onset_is_first_enhanced_frame(seed):
    times_s = np.arange(0, 300, 2.0)
    minutes = (times_s - 36) / 60
    plasma_mM = np.where(minutes >= 0, 5 * np.exp(-6 * minutes) + np.exp(-0.1 * minutes), 0)
    noise = np.random.default_rng(seed).normal(0, 0.02, len(times_s))
    vif = fit_parametric_vif("biexponential", SampledPlasmaCurve(times_s, plasma_mM + noise), times_s)
    assert vif.onset_s == 36 and [vif.a, vif.alpha, vif.b] == pytest.approx([5, 6, 1], rel=0.03)


@settings(max_examples=15)
@given(st.sampled_from(list(POWERS)), st.sampled_from([6, 12, 16]), st.floats(0, 1))
def test_formula_is_non_negative_and_has_the_area_of_the_sampled_curve(form, interval_s, phase):
    times_s, fine_s = np.arange(0.0, 300, interval_s), np.arange(0, 100, 0.01)
    samples = SampledPlasmaCurve(times_s, parker_blood_mM(times_s - 32 - phase * interval_s))

    formula_mM = fit_parametric_vif(form, samples, times_s).evaluate_mM(fine_s)

    assert formula_mM.min() >= 0 and formula_mM.sum() == pytest.approx(samples.evaluate_mM(fine_s).sum(), rel=0.1)


@given(st.sampled_from(list(POWERS)), st.floats(1, 25), st.sampled_from([0, 1e-9, 1e-4, 0.02, -0.3, -0.95]))
def test_closed_form_convolution_matches_quadrature_near_equal_rates(form, alpha, relative_difference):
    plasma, times_s = ParametricVif(form, 10.0, 30.0, 1.2, alpha, 0.15), np.array([5, 12, 40, 200.0])
    for kep in (alpha * (1 + relative_difference), 0.15 * (1 + relative_difference)):

        def compute_integrand(u_s, end_s, kep=kep):
            return plasma.evaluate_mM(np.array(u_s)) * np.exp(-kep * (end_s - u_s) / 60) / 60

        expected = [quad(compute_integrand, 10, max(end_s, 10), (end_s,), epsabs=1e-12)[0] for end_s in times_s]
        assert plasma.convolve(np.array([kep]), times_s)[0] == pytest.approx(expected, rel=1e-6, abs=1e-10)
