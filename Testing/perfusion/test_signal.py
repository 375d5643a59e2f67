import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ECONIBLib import concentration_mM, fit_t1_ms, mean_magnitude
from ECONIBLib.perfusion.signal import estimate_noise_sigma


def simulate_steady_state(t1_ms, flip_deg, tr_ms):
    """Return the SPGR signal after 2²⁰ pulses, without the closed-form equation."""
    flip, longitudinal = np.radians(flip_deg), 1.0
    retention, recovery = np.cos(flip) * np.exp(-tr_ms / t1_ms), 1 - np.exp(-tr_ms / t1_ms)
    for _ in range(20):  # each pass doubles the number of pulses
        retention, recovery = retention * retention, recovery * retention + recovery
    return 1000 * np.sin(flip) * (retention * longitudinal + recovery)


@given(st.floats(200, 4500), st.floats(0.7, 1.3), st.lists(st.floats(3, 12), min_size=3, max_size=3))
def test_t1_is_recovered_with_b1_and_variable_tr(t1_ms, b1, tr_ms):
    angles = np.array([2, 8, 20])
    signals = simulate_steady_state(t1_ms, b1 * angles, np.array(tr_ms))
    assert fit_t1_ms(signals, angles, tr_ms, b1)[0] == pytest.approx(t1_ms, rel=1e-4)


@given(st.floats(500, 4000), st.floats(15, 35), st.floats(2, 6), st.sampled_from([0, 7.0]))
def test_concentration_inverts_the_signal(t1_ms, flip_deg, tr_ms, r2_star):
    agent_mM = np.array([0, 0.01, 0.5, 3])
    signal = simulate_steady_state(1000 / (1000 / t1_ms + 4.5 * agent_mM), flip_deg, tr_ms) * np.exp(
        -r2_star * agent_mM * 0.002
    )
    spgr = {"tr_ms": tr_ms, "flip_angle_deg": flip_deg, "relaxivity": 4.5, "r2_star": r2_star, "te_ms": 2}
    assert concentration_mM(signal, signal[0], t1_ms, **spgr) == pytest.approx(agent_mM, abs=1e-5)


def test_out_of_range_signal_gives_nan():
    assert np.isnan(concentration_mM([1e5, -1.0], 100, 1000, tr_ms=5, flip_angle_deg=20, relaxivity=4.5)).all()


@pytest.mark.parametrize("snr", [2, 5, 50])
def test_rician_noise_is_measured_and_its_floor_removed(snr):
    real, imaginary = np.random.default_rng(0).normal(0, 10, (2, 20_000, 8))
    magnitudes = np.hypot(10 * snr + real, imaginary)
    assert estimate_noise_sigma(magnitudes) == pytest.approx(10, rel=0.07)
    assert mean_magnitude(magnitudes.ravel(), 10, axis=0) == pytest.approx(10 * snr, rel=0.005)
