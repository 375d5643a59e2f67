"""From the terms of a fit to physiological parameters and tissue curves. `core.kinetic_models` defines the terms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ECONIBLib.core.kinetic_models import KineticModel
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.vif.curves import PlasmaCurve


class Terms(NamedTuple):
    """The terms of fitted curves, each of shape (n,). Rates are in 1/min."""

    a: Array
    b: Array
    rate: Array
    slow_rate: Array  # of the second basis function, if that is a convolution; else zero
    delay_s: Array


def compute_parameters(model: KineticModel, terms: Terms) -> dict[str, Array]:
    """Return the model's parameters by name, each of shape (n,). Rates are in 1/min; fp is in ml/100 ml/min."""
    a, b, rate, slow_rate, _ = terms
    with np.errstate(all="ignore"):
        if model.has_two_compartments:
            # From the height, initial slope and area of the impulse response.
            flow = a + b
            vp = flow**2 / (a * rate + b * slow_rate)
            ps = vp**2 * a * b * (rate - slow_rate) ** 2 / flow**3
            ktrans = np.where(flow > 0, flow * ps / (flow + ps), 0)
            # Uptake with a = 0 is the integral of plasma alone, whose coefficient is Ktrans; vp is then undefined.
            ktrans, vp = np.where(np.isinf(vp), b, ktrans), np.where(np.isinf(vp), np.nan, vp)
            ve = a / rate + b / slow_rate - vp
            values = {"ktrans": ktrans, "kep": ktrans / ve, "ve": ve, "vp": vp, "fp": 100 * flow, "ps": ps}
        else:
            values = {"ktrans": a, "kep": rate, "ve": a / rate, "vp": b}
    return {name: values[name] for name in model.parameters}


def compute_tissue_curve(model: KineticModel, plasma: PlasmaCurve, times_s: Array, terms: Array) -> Array:
    """Return the concentration in mM at `times_s`, shape (t,), for one curve's `terms`, in the order of `Terms`."""
    a, b, rate, slow_rate, delay_s = terms.tolist()
    fast, slow = plasma.convolve(np.array([rate, slow_rate]), times_s - delay_s)
    return np.asarray(a * fast + b * (slow if model.has_two_compartments else plasma.evaluate_mM(times_s - delay_s)))
