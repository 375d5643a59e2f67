"""The least-squares solution of one kinetic model for many curves."""

from __future__ import annotations

from functools import cached_property
from statistics import median
from typing import NamedTuple

import numpy as np

from ECONIBLib.core.kinetic_models import EXTENDED_TOFTS, MAX_RATE_PER_MIN, KineticModel
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.kinetics.lattice import RowGroups, search_lattice
from ECONIBLib.perfusion.kinetics.models import Terms
from ECONIBLib.perfusion.kinetics.projection import FloatType, Projection, create_rate_grid, solve_projections
from ECONIBLib.perfusion.kinetics.subspace import ProjectedPlasmaCurve, compute_subspace
from ECONIBLib.perfusion.kinetics.two_rates import TwoRateSolver
from ECONIBLib.perfusion.vif.curves import PlasmaCurve

DELAY_RANGE_S = (-16, 32)
DELAY_STRIDE_S = 4  # of the initial scan
NEGLIGIBLE_VP = 0.002
# With a lower noise variance, relative to the curve's squared norm, float32 rounding would move the delay.
MIN_FLOAT32_VARIANCE = 1e-5
MIN_SUBSPACE_CURVES_PER_FRAME = 100  # fewer do not repay the decomposition
MAX_CACHED_SAMPLES = 20_000_000


class Solution(NamedTuple):
    """The fit of each curve, shape (n,). Costs are sums of squared residuals in mM²; the terms are those of `Terms`."""

    cost: Array
    a: Array
    b: Array
    rate: Array
    zero_rate_cost: Array  # the fit with the rate fixed at zero
    zero_rate_a: Array
    zero_rate_b: Array
    zero_a_cost: Array  # the fit of the second basis function alone
    slow_rate: Array
    delay_s: Array

    @property
    def terms(self) -> Terms:
        """The terms of the best fit."""
        return Terms(self.a, self.b, self.rate, self.slow_rate, self.delay_s)


class ModelSolver:
    """One model on one plasma curve and the frame times `times_s`, shape (t,). `precise` selects float64."""

    def __init__(self, model: KineticModel, plasma: PlasmaCurve, times_s: Array, precise: bool = False) -> None:
        self.model, self.plasma, self.times_s = model, plasma, times_s
        self._grid_dtype: FloatType = np.float64 if model.has_two_compartments else np.float32
        self.dtype = np.float64 if precise else self._grid_dtype
        self._projections: dict[float, Projection] = {}
        self._subspace_solvers: dict[float, tuple[ModelSolver, Array]] = {}

    @cached_property
    def interval_s(self) -> float:
        """The median frame interval."""
        return float(median(np.diff(self.times_s).tolist()))

    @property
    def max_kep(self) -> float:
        """The highest kep, in 1/min, that the frames can distinguish from a plasma term."""
        return min(MAX_RATE_PER_MIN, 120 / self.interval_s)

    @cached_property
    def rates(self) -> Array:
        """The grid of rates in 1/min."""
        if self.model.min_rate_per_min is None:
            return create_rate_grid(1, 1)
        max_rate = self.max_kep if self.model.second_basis == "plasma" else MAX_RATE_PER_MIN
        return create_rate_grid(self.model.min_rate_per_min, max_rate)

    @cached_property
    def _precise_solver(self) -> ModelSolver:
        return ModelSolver(self.model, self.plasma, self.times_s, precise=True)

    def solve(self, curves: Array, delay_s: float | Array, squared_norms: Array | None = None) -> Solution:
        """Return the best fit of `curves`, shape (n, t) in mM, with the plasma curve later by `delay_s`.

        `delay_s` is one value, or one for each curve. `squared_norms`, shape (n,), saves computing them again.
        """
        if squared_norms is None:
            squared_norms = compute_squared_norms(curves.astype(self.dtype, copy=False))
        if np.ndim(delay_s) == 0:
            return Solution(*self._solve_groups([(float(delay_s), curves)], squared_norms))
        order = np.argsort(delay_s, kind="stable")
        delays_s, starts = np.unique(np.take(delay_s, order), return_index=True)
        groups = zip(delays_s.tolist(), np.split(curves.take(order, axis=0), starts[1:]), strict=True)
        return Solution(*self._solve_groups(list(groups), squared_norms[order]).take(np.argsort(order), axis=1))

    def solve_with_delay(self, curves: Array, origin_s: float) -> Solution:
        """Return the best fit of `curves`, shape (n, t) in mM, each with a delay in `origin_s` + `DELAY_RANGE_S`."""
        points_per_s = 64 if self.model.has_two_compartments else 16  # flow is the most sensitive to the delay
        delays_s = origin_s + np.linspace(*DELAY_RANGE_S, np.ptp(DELAY_RANGE_S) * points_per_s + 1)
        if self.dtype is np.float64:
            curves = curves.astype(float, copy=False)
            return Solution(*self._search_delays(curves, compute_squared_norms(curves), delays_s))
        solver, coordinates = self, curves.astype(np.float32)
        squared_norms = compute_squared_norms(coordinates)
        if len(curves) > MIN_SUBSPACE_CURVES_PER_FRAME * len(self.times_s):
            solver, subspace = self._get_subspace_solver(delays_s)
            coordinates = coordinates @ subspace
        table = solver._search_delays(coordinates, squared_norms, delays_s)
        clean_rows = np.flatnonzero(table[0] / len(self.times_s) < MIN_FLOAT32_VARIANCE * squared_norms)
        if len(clean_rows):
            table[:, clean_rows] = self._precise_solver.solve_with_delay(curves[clean_rows], origin_s)
        return Solution(*table)

    def _get_subspace_solver(self, delays_s: Array) -> tuple[ModelSolver, Array]:
        """Return a solver in the subspace of the basis functions at all `delays_s`, and that subspace, (t, rank)."""
        if delays_s[0] not in self._subspace_solvers:
            delayed_s, rates = self.times_s - delays_s[:, None], np.append(self.rates, 0)
            # Convolutions are smooth in the delay; the stride is odd so that it meets every phase of the frames.
            bases = [
                *map(self.plasma.evaluate_mM, delayed_s),
                *(self.plasma.convolve(rates, t) for t in delayed_s[::29]),
            ]
            subspace = compute_subspace(np.vstack(bases))
            solver = ModelSolver(self.model, ProjectedPlasmaCurve(self.plasma, subspace), self.times_s)
            self._subspace_solvers[delays_s[0]] = solver, subspace.astype(np.float32)
        return self._subspace_solvers[delays_s[0]]

    def _search_delays(self, curves: Array, squared_norms: Array, delays_s: Array) -> Array:
        """Return the fields of `Solution`, shape (fields, n), at each curve's best of the evenly spaced `delays_s`."""
        tie_break = 1e-6 * (self.model == EXTENDED_TOFTS)

        def solve_points(groups: RowGroups) -> Array:
            norms = squared_norms.take(np.concatenate([rows for _, rows in groups]))
            table = self._solve_groups(
                [(float(delays_s[point]), curves.take(rows, 0)) for point, rows in groups], norms
            )
            # A small vp cancels a small delay exactly. The penalty breaks that tie in favour of vp = 0.
            return np.vstack([table[0] + tie_break * norms * np.minimum(table[2] / NEGLIGIBLE_VP, 1), table])

        stride = round(DELAY_STRIDE_S / (delays_s[1] - delays_s[0]))
        scan_costs = self._scan_delays(curves, delays_s[::stride].tolist())
        return search_lattice(solve_points, scan_costs, stride, len(self.times_s))[1:]

    def _solve_groups(self, groups: list[tuple[float, Array]], squared_norms: Array) -> Array:
        """Return the fields of `Solution`, shape (fields, n), for the concatenated curves at their groups' delays."""
        table = np.zeros((len(Solution._fields), len(squared_norms)), self.dtype)
        solution = Solution(*table)
        solution.delay_s[:] = np.repeat([delay_s for delay_s, _ in groups], [len(curves) for _, curves in groups])
        if self.model.second_basis == "convolution":
            rows = np.hstack([self._solve_two_rates(curves, delay_s) for delay_s, curves in groups])
            table[:4], solution.slow_rate[:] = rows[:4], rows[4]
            return table
        solve_projections([(self._get_projection(delay_s), curves) for delay_s, curves in groups], table[:-2])
        for cost in (solution.cost, solution.zero_rate_cost, solution.zero_a_cost):
            np.maximum(cost + squared_norms, 0, out=cost)
        if not self.model.has_rate:
            table[:3], table[3] = table[4:7], 0
        return table

    def _scan_delays(self, curves: Array, delays_s: list[float]) -> Array:
        """Return approximate costs, shape (delays, n), less a constant for each curve.

        A delay whose lower bound exceeds the cost at the delay with the lowest bound keeps that bound as its cost.
        """
        if self.model.has_two_compartments or not self.model.has_rate:
            return np.array([self.solve(curves, delay_s).cost for delay_s in delays_s])
        projections = [self._get_projection(delay_s) for delay_s in delays_s]
        costs = np.array([projection.compute_lower_bounds(curves) for projection in projections])

        def estimate_costs(masks: Array) -> None:
            for projection, row, mask in zip(projections, costs, masks, strict=True):
                row[mask] = projection.estimate_minima(curves.compress(mask, axis=0))[0]

        estimate_costs(is_lowest := costs == costs.min(axis=0))
        estimate_costs(~is_lowest & (costs < np.where(is_lowest, costs, np.inf).min(axis=0)))
        return costs

    def _get_projection(self, delay_s: float) -> Projection:
        projection = self._projections.get(delay_s)
        if projection is None:
            times_s, dtypes = self.times_s - delay_s, (self._grid_dtype, self.dtype)
            convolutions = self.plasma.convolve(np.append(self.rates, 0), times_s)
            convolutions, integral = convolutions[:-1], convolutions[-1]
            second_basis = integral if self.model.second_basis == "integral" else self.plasma.evaluate_mM(times_s)
            projection = Projection(self.rates, convolutions, integral, second_basis, self.model.max_b, dtypes)
            if len(self._projections) * convolutions.size < MAX_CACHED_SAMPLES:
                self._projections[delay_s] = projection
        return projection

    def _solve_two_rates(self, curves: Array, delay_s: float) -> tuple[Array, ...]:
        kep = ModelSolver(EXTENDED_TOFTS, self.plasma, self.times_s).solve(curves, delay_s).rate
        return TwoRateSolver(self.plasma, self.times_s - delay_s, self.rates).solve(curves, kep)


def compute_squared_norms(curves: Array) -> Array:
    """Return the sum of squares of each row of `curves`, shape (n, t), in their dtype."""
    return np.asarray(np.einsum("nt,nt->n", curves, curves))
