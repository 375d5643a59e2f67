"""Tissue curves from the models' differential equations, by a general solver."""

import numpy as np
from scipy.integrate import solve_ivp

from ECONIBLib.simulation.circulation import Circulation


def compute_plasma_mM(times_s):
    return Circulation().artery_mM(times_s).clip(0) / 0.55


def solve_ode(compute_derivatives, state_count, times_s):
    minutes = times_s / 60
    return solve_ivp(
        compute_derivatives,
        (0, minutes[-1]),
        np.zeros(state_count),
        t_eval=minutes,
        rtol=1e-7,
        atol=1e-9,
        max_step=0.02,
    ).y


def compute_tofts_mM(plasma, times_s, ktrans, ve, vp=0.0):
    """`plasma` is a function of time in s that returns mM."""
    (interstitial_mM,) = solve_ode(lambda t, c: ktrans * (plasma(60 * t) - c / ve), 1, times_s)
    return interstitial_mM + vp * plasma(times_s)


def compute_exchange_mM(plasma, times_s, flow, ps, vp, ve):
    """Flow is in 1/min. With an infinite ve this is the uptake model."""

    def compute_derivatives(t, amounts):
        flux = ps * (amounts[0] / vp - amounts[1] / ve)
        return flow * (plasma(60 * t) - amounts[0] / vp) - flux, flux

    return solve_ode(compute_derivatives, 2, times_s).sum(axis=0)


def create_linear_plasma(times_s, delay_s=0.0):
    """Return a plasma function that is linear between `times_s`, and later by `delay_s`."""
    samples_mM = compute_plasma_mM(times_s)
    return lambda at_s: np.interp(at_s - delay_s, times_s, samples_mM, left=0)
