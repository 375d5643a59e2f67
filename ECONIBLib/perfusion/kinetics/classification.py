"""Nested-model tests that set each fit's status, and set to NaN what the data do not determine."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ECONIBLib.core.kinetic_models import TOFTS, UPTAKE, KineticModel
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.kinetics.models import compute_parameters
from ECONIBLib.perfusion.kinetics.solver import ModelSolver, Solution
from ECONIBLib.perfusion.kinetics.status import Status

# A term is significant when it lowers the cost by this many noise variances.
MIN_LEAK_CHI_SQUARED = 9.0
MIN_BACKFLUX_CHI_SQUARED = 4.0
MIN_FAST_LEAK_CHI_SQUARED = 20.0  # a fast term spans few frames, so the error of the baseline mean hardly affects it
MAX_NO_LEAK_KTRANS = 0.01  # 1/min
MAX_SLOW_KTRANS = 0.03  # 1/min
FAST_LEAK_FRAMES = 2  # a leak is fast if its time constant, 1 / kep, is under this many frame intervals
MAX_VASCULAR_VE = 0.05  # a fast leak into a smaller ve has the same curve as a dispersed plasma term
SMALL_VE = 0.02  # a smaller ve needs more evidence than baseline noise can give
MIN_VE = 0.005
MAX_TISSUE_VP = 0.12  # a larger volume that follows plasma is a vessel, or includes interstitium
MAX_TISSUE_KTRANS = 2.0  # 1/min


class _TestResults(NamedTuple):
    """Boolean arrays of shape (n,)."""

    has_leak: Array
    lacks_backflux: Array
    is_ambiguous: Array  # a fast leak and a plasma term explain the curve equally


def classify_fits(
    solver: ModelSolver,
    solution: Solution,
    curves: Array,
    noise_variance: Array,
    baseline_frames: int,
    allow_vp: bool,
    nested_solutions: dict[KineticModel, Solution],
) -> tuple[Solution, dict[str, Array]]:
    """Return the accepted solution, and its parameters and `status` as fields of `KineticFit`, each of shape (n,).

    `curves` is (n, t) in mM, and `noise_variance` (n,) in mM². `allow_vp` is False if the user's model excludes
    a plasma term. The accepted solution is the Patlak fit where the data do not determine a rate.
    `nested_solutions` caches the float64 fits of the same curves at the same delays, for the next model's tests.
    """
    # The error of the baseline mean offsets every later frame, which resembles a slow leak.
    min_chi_squared = MIN_LEAK_CHI_SQUARED * (len(solver.times_s) / baseline_frames if baseline_frames else 1)
    if solver.model.has_two_compartments:
        nested_solutions[solver.model] = solution
        for model in {TOFTS, UPTAKE} - nested_solutions.keys():
            nested_solver = ModelSolver(model, solver.plasma, solver.times_s, precise=True)
            nested_solutions[model] = nested_solver.solve(curves, solution.delay_s)
        tests = _test_two_compartments(solver.model, nested_solutions, noise_variance, min_chi_squared)
    else:
        solution, tests = _test_one_compartment(solver, solution, noise_variance, min_chi_squared, allow_vp)

    values = compute_parameters(solver.model, solution.terms)
    # Arithmetic on uint8 is several times as fast as masked assignment.
    is_uncertain = values["ktrans"] >= MAX_NO_LEAK_KTRANS
    status = is_uncertain * np.uint8(Status.LEAK_UNCERTAIN - Status.NO_LEAK) + np.uint8(Status.NO_LEAK)
    status = np.where(tests.has_leak, np.uint8(Status.FITTED), status)
    if "ve" in values:
        # A high Ktrans keeps its ve: dropping the fits with little backflux would drop the high ve values.
        is_slow = (values["ktrans"] < MAX_SLOW_KTRANS) | (solution.rate == 0)
        status[tests.has_leak & tests.lacks_backflux & is_slow] = Status.VE_UNDETERMINED
    ambiguous_rows = np.flatnonzero(tests.is_ambiguous)
    status[ambiguous_rows] = Status.FAST_LEAK_OR_VP
    for name in {"ktrans", "ps"} & set(values):
        values[name] = values[name].copy()  # it may be an array of `solution`
        values[name][ambiguous_rows] = np.nan
    is_fitted = status == Status.FITTED
    for name in {"ve", "kep"} & set(values):
        values[name] = np.where(is_fitted, values[name], np.nan)
    for name in {"ve", "vp"} & set(values):
        status[(values[name] > 0.9999) & is_fitted] = Status.AT_BOUND
        values[name] = np.minimum(values[name], 1)
    return solution, values | {"status": status}


def _test_one_compartment(
    solver: ModelSolver, solution: Solution, noise_variance: Array, min_chi_squared: float, allow_vp: bool
) -> tuple[Solution, _TestResults]:
    ktrans, kep = solution.a, solution.rate
    leak = (solution.zero_a_cost - solution.cost) / noise_variance
    backflux = (solution.zero_rate_cost - solution.cost) / noise_variance
    interval_min = solver.interval_s / 60
    has_leak, is_ambiguous = leak > min_chi_squared, np.zeros(len(leak), bool)
    use_patlak = is_ambiguous
    if solver.model.has_rate:
        # The best fit to pure noise is a transient with a large Ktrans and a tiny ve.
        use_patlak = (leak < MIN_LEAK_CHI_SQUARED) & (backflux < MIN_LEAK_CHI_SQUARED)
        use_patlak |= (ktrans < SMALL_VE * kep) & (backflux < min_chi_squared)
        is_negligible = ktrans < MIN_VE * kep
        if allow_vp:
            is_fast, is_significant = kep * interval_min * FAST_LEAK_FRAMES > 1, backflux > MIN_FAST_LEAK_CHI_SQUARED
            is_small = ktrans < MAX_VASCULAR_VE * kep
            is_unresolved = kep > 0.99 * solver.max_kep
            is_ambiguous = (is_fast & is_small | is_unresolved) & is_significant & ~is_negligible
            is_ambiguous |= is_fast & ~is_significant & ~is_small & (solution.zero_rate_b > MAX_VASCULAR_VE)
            use_patlak |= is_fast & ~is_significant | is_ambiguous
            has_leak |= is_fast & is_significant
        use_patlak |= is_negligible
        patlak_leak = leak - backflux
        has_leak = np.where(use_patlak, patlak_leak > min_chi_squared, has_leak)
        solution = solution._replace(
            cost=np.where(use_patlak, solution.zero_rate_cost, solution.cost),
            a=np.where(use_patlak, solution.zero_rate_a, ktrans),
            b=np.where(use_patlak, solution.zero_rate_b, solution.b),
            rate=np.where(use_patlak, 0, kep),
        )
    # A plausible Ktrans fills this volume within one frame, so no lag would show.
    fills_in_one_frame = solution.b < MAX_TISSUE_KTRANS * interval_min
    is_ambiguous = is_ambiguous | ~has_leak & (solution.b > MAX_TISSUE_VP) & fills_in_one_frame
    return solution, _TestResults(has_leak, use_patlak | (backflux < MIN_BACKFLUX_CHI_SQUARED), is_ambiguous)


def _test_two_compartments(
    model: KineticModel, solutions: dict[KineticModel, Solution], noise_variance: Array, min_chi_squared: float
) -> _TestResults:
    """One compartment fits both a leak of zero and a leak so fast that plasma and interstitium mix."""
    solution, single, uptake = solutions[model], solutions[TOFTS], solutions[UPTAKE]
    flow, washout_rate = single.a, single.rate
    leak, backflux = (single.cost - solution.cost) / noise_variance, (uptake.cost - solution.cost) / noise_variance
    ktrans = compute_parameters(model, solution.terms)["ktrans"]
    exceeds_plasma_volume = flow > np.maximum(MAX_TISSUE_VP * washout_rate, MAX_NO_LEAK_KTRANS)
    is_ambiguous = (leak < MIN_LEAK_CHI_SQUARED) & ((ktrans >= MAX_NO_LEAK_KTRANS) | exceeds_plasma_volume)
    return _TestResults(leak > min_chi_squared, backflux < MIN_BACKFLUX_CHI_SQUARED, is_ambiguous)
