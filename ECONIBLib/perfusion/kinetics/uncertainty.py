"""Standard errors from the fit's linearisation and its residual noise."""

from __future__ import annotations

import numpy as np

from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.kinetics.models import Terms, compute_parameters
from ECONIBLib.perfusion.kinetics.solver import ModelSolver, Solution

BIN_WIDTH = 0.1  # of log rate, and of the angle that mixes the two terms' slopes
DELAY_BIN_S = 0.5
FINITE_DIFFERENCE_STEP = 1e-4
BIN_RATES = np.append(0, np.exp(BIN_WIDTH * np.arange(-70, 71)))


def compute_standard_errors(
    solver: ModelSolver,
    solution: Solution,
    parameters: dict[str, Array],
    fit_delay: bool,
    baseline_frames: int,
) -> dict[str, Array]:
    """Return the standard errors of Ktrans (1/min), ve and vp, each of shape (n,), given the plasma curve and T1.

    They are NaN where `parameters` are. Apart from their scale, the Jacobian's columns depend only on the rates and the
    delay. Curves are therefore binned by those, and each bin's covariance is computed once.
    """
    terms = Terms(*(values.astype(float) for values in solution.terms))
    delays_s = terms.delay_s
    origin_s = delays_s[0]
    bins = [
        np.round((delays_s - origin_s) / DELAY_BIN_S) + 500,
        _get_rate_bins(terms.rate),
        _get_rate_bins(terms.slow_rate),
        np.round(np.arctan2(terms.b * _get_slope_ratio(solver), terms.a) / BIN_WIDTH) * fit_delay,
    ]
    shape = (1000, len(BIN_RATES), len(BIN_RATES), 20)
    keys, bin_indices = np.unique(np.ravel_multi_index(np.array(bins, np.intp), shape), return_inverse=True)
    delay, fast, slow, angle = np.unravel_index(keys, shape)
    covariance = np.empty((len(keys), 4, 4))
    for step in np.unique(delay):
        rows = delay == step
        times_s = solver.times_s - origin_s - (step - 500) * DELAY_BIN_S
        covariance[rows] = _compute_covariances(
            solver, times_s, fast[rows], slow[rows], angle[rows] * BIN_WIDTH if fit_delay else None, baseline_frames
        )

    # The linear unknowns are a, b, a × log rate and b × log slow rate.
    center = compute_parameters(solver.model, terms)
    perturbations = []
    with np.errstate(all="ignore"):
        for name, scale in (("a", "a"), ("b", "b"), ("rate", "a"), ("slow_rate", "b")):
            magnitude = np.maximum(getattr(terms, scale), 1e-9)
            increment = FINITE_DIFFERENCE_STEP * (magnitude if name == scale else getattr(terms, name))
            perturbations.append(
                (
                    compute_parameters(solver.model, terms._replace(**{name: getattr(terms, name) + increment})),
                    FINITE_DIFFERENCE_STEP * magnitude,
                )
            )
        noise_variance = solution.cost / (len(solver.times_s) - solver.model.unknown_count - fit_delay)
        covariance = covariance[bin_indices]
        errors = {}
        for name in {"ktrans", "ve", "vp"} & set(center):
            gradient = np.stack([(perturbed[name] - center[name]) / step for perturbed, step in perturbations], axis=1)
            variance = np.einsum("ni,ni->n", np.einsum("nij,nj->ni", covariance, gradient), gradient)
            errors[f"{name}_se"] = np.where(np.isnan(parameters[name]), np.nan, np.sqrt(variance * noise_variance))
    return errors


def _get_rate_bins(rates: Array) -> Array:
    return np.asarray(
        np.where(rates > 0, np.clip(np.round(np.log(np.maximum(rates, 1e-9)) / BIN_WIDTH) + 71, 1, 141), 0)
    )


def _get_slope_ratio(solver: ModelSolver) -> float:
    """Return the approximate ratio of the time derivatives of the two basis functions, which spreads the angles."""
    return 1.0 if solver.model.has_two_compartments else 10.0


def _compute_covariances(
    solver: ModelSolver, times_s: Array, fast: Array, slow: Array, angle: Array | None, baseline_frames: int
) -> Array:
    """Return the covariance of the four linear unknowns at unit noise, (bins, 4, 4); zero for those a model lacks."""
    plasma = solver.plasma

    def sample_bases(at_s: Array, rates: Array = BIN_RATES) -> tuple[Array, Array]:
        table = plasma.convolve(rates, at_s)
        if solver.model.has_two_compartments:
            return table[fast], table[slow]
        return table[fast], np.tile(plasma.evaluate_mM(at_s) * (solver.model.second_basis != "none"), (len(fast), 1))

    bases = sample_bases(times_s)
    columns = [
        *bases,
        *np.subtract(sample_bases(times_s, BIN_RATES * (1 + FINITE_DIFFERENCE_STEP)), bases) / FINITE_DIFFERENCE_STEP,
    ]
    if angle is not None:
        first, second = np.subtract(sample_bases(times_s + DELAY_BIN_S / 2), sample_bases(times_s - DELAY_BIN_S / 2))
        columns.append(np.cos(angle)[:, None] * first + np.sin(angle)[:, None] * second / _get_slope_ratio(solver))
    jacobian = np.stack(columns, axis=1)
    norms = np.linalg.norm(jacobian, axis=2, keepdims=True)
    norms[norms == 0] = 1
    jacobian /= norms
    gram = jacobian @ jacobian.transpose(0, 2, 1) + 1e-13 * np.eye(len(columns))
    weights = (np.linalg.solve(gram, jacobian) / norms)[:, :4]
    covariance = weights @ weights.transpose(0, 2, 1)
    if baseline_frames:
        offset_weights = weights.sum(axis=2, keepdims=True)
        covariance += offset_weights * offset_weights.transpose(0, 2, 1) / baseline_frames
    return np.asarray(covariance)
