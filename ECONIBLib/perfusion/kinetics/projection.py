"""Variable projection: bounded least squares for `a × convolution(rate) + b × second basis function`.

For a fixed rate the best a and b within their bounds have a closed form, so one matrix product scores a tile of
curves against a grid of rates. The best rate is then refined between its neighbours. There is no starting value and
no local minimum.

Each convolution is orthogonalised against the second basis function, which keeps float32 accurate where the two are
nearly parallel. With p = a × orthogonal norm, a fitted curve is

    p × orthogonal unit vector + (p × parallel ratio + b × second norm) × second unit vector,

and z and w are a curve's products with those unit vectors. All costs here exclude the curve's own squared norm.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ECONIBLib.core.parallel import split_into_blocks
from ECONIBLib.imaging.grid import Array

type FloatType = type[np.floating[Any]]

LOG_STEP = 0.3  # between the rates of the grid
STENCIL_RADIUS = 3  # neighbours on each side through which a polynomial interpolates
MAX_Z_OVERSHOOT = 1.005  # the ratio of the highest z between two rates of the grid to that on the grid
MIN_TILE_SIZE, MAX_TILE_SIZE = 2560, 8192  # curves that are solved at once
_NODES = np.arange(-STENCIL_RADIUS, STENCIL_RADIUS + 1.0)
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_NODES, increasing=True))
_COEFFICIENT_COUNT = 3 * len(_NODES)  # of z, log parallel ratio and log orthogonal norm


def create_rate_grid(min_rate: float, max_rate: float) -> Array:
    """Return log-spaced rates from `min_rate` to at least `max_rate`, and `STENCIL_RADIUS` more beyond each end."""
    count = max(int(np.ceil(np.log(max_rate / min_rate) / LOG_STEP)), 2) + 1
    return np.asarray(min_rate * np.exp(LOG_STEP * np.arange(-STENCIL_RADIUS, count + STENCIL_RADIUS)))


def get_tile_size(curve_count: int) -> int:
    """Return the number of curves to solve at once.

    With small tiles, threads contend for the GIL. With tiles near the size of the whole input, the allocator returns
    their temporaries to the system after each tile, and page faults take longer than the arithmetic.
    """
    return min(max(curve_count // 6, MIN_TILE_SIZE), MAX_TILE_SIZE)


class Projection:
    """One set of basis functions, with the bounds 0 ≤ a ≤ rate and 0 ≤ b ≤ `max_b`.

    `convolutions` has shape (rates, t) on a grid from `create_rate_grid`, and `integral` is the convolution at rate 0.
    The best rate of the grid is selected in the first of `dtypes`, and refined in the second.
    """

    def __init__(
        self,
        rates: Array,
        convolutions: Array,
        integral: Array,
        second_basis: Array,
        max_b: float,
        dtypes: tuple[FloatType, FloatType],
    ) -> None:
        self._grid_dtype, self._dtype = dtypes
        second_norm = max(float(np.linalg.norm(second_basis)), 1e-12)
        unit = second_basis / second_norm * (max_b > 0)
        curves = np.vstack([convolutions, integral])
        parallel = curves @ unit
        orthogonal = curves - parallel[:, None] * unit
        norms = np.maximum(np.linalg.norm(orthogonal, axis=1), 1e-12)
        ratios = parallel / norms
        self._basis = np.vstack([orthogonal / norms[:, None], unit]).astype(self._dtype)
        self._max_w = float(max_b * second_norm)
        self._inner = inner = slice(STENCIL_RADIUS, len(rates) - STENCIL_RADIUS)
        self._grid_ratios = ratios[inner, None].astype(self._grid_dtype)
        self._grid_max_p = (rates * norms[:-1])[inner, None].astype(self._grid_dtype)
        # For each node, the rows of a stencil that do not depend on the curve; see `_refine_minima`.
        nodes = np.arange(len(self._grid_ratios))
        logs = np.log([np.maximum(ratios, 1e-30), norms])
        polynomials = _TO_POLYNOMIAL @ logs[:, nodes + np.arange(len(_NODES))[:, None]]
        constants = np.outer([second_norm, self._max_w, ratios[-1], norms[-1]], np.ones(len(nodes)))
        node_rows = [*polynomials, rates[inner], -1.0 * (nodes > 0), nodes < nodes[-1], constants]
        self._node_rows = np.vstack(node_rows).astype(self._dtype)

    def estimate_minima(self, curves: Array) -> tuple[Array, Array]:
        """Return the cost and the position in grid steps of the best rate for `curves`, (n, t), from a parabola."""
        costs, positions = np.empty((2, len(curves)), self._dtype)
        for tile in split_into_blocks(len(curves), get_tile_size(len(curves))):
            products = self._compute_products(curves[tile])
            nodes, middles, grid_costs = self._search_grid(products)
            offsets = (nodes == middles) * _find_parabola_vertex(grid_costs, 1)
            costs[tile] = grid_costs.min(axis=0) - offsets * (grid_costs[0] - grid_costs[2]) / 4 - products[-1] ** 2
            positions[tile] = nodes + offsets
        return costs, positions

    def compute_lower_bounds(self, curves: Array) -> Array:
        """Return a lower bound on the cost of each of `curves`, shape (n, t), from the fit without bounds."""
        costs = np.empty(len(curves), self._dtype)
        for tile in split_into_blocks(len(curves), get_tile_size(len(curves))):
            products = self._compute_products(curves[tile])
            costs[tile] = -((MAX_Z_OVERSHOOT * products[self._inner].max(axis=0)) ** 2) - products[-1] ** 2
        return costs

    def build_stencils(self, curves: Array, apply_bounds: bool) -> Array:
        """Return, as a column for each of `curves`, shape (n, t), all that `_refine_minima` needs of its best node."""
        products = self._compute_products(curves)
        stencils = np.empty((len(_NODES) + len(self._node_rows) + 3, len(curves)), self._dtype)
        if apply_bounds:
            nodes, middles, grid_costs = self._search_grid(products)
            stencils[-1] = middles - nodes + _find_parabola_vertex(grid_costs, 1)
        else:
            z = products[self._inner]
            nodes, stencils[-1] = _find_last_true(z == z.max(axis=0)), 0
        z = _take_windows(products, nodes, len(_NODES))
        np.matmul(_TO_POLYNOMIAL.astype(self._dtype), z, out=stencils[: len(_NODES)])
        self._node_rows.take(nodes, axis=1, out=stencils[len(_NODES) : -3], mode="clip")
        stencils[-3:-1] = products[-2:]
        return stencils

    def _compute_products(self, curves: Array) -> Array:
        """Return z at each rate, z at rate zero, and w, shape (rates + 2, n)."""
        return np.asarray(self._basis @ curves.astype(self._dtype, copy=False).T)

    def _search_grid(self, products: Array) -> tuple[Array, Array, Array]:
        """Return the best node, the nearest node with two neighbours, and the costs of those three."""
        z, w = (values.astype(self._grid_dtype, copy=False) for values in (products[self._inner], products[-1]))
        costs, _ = minimize_cost(z, w, self._grid_ratios, self._grid_max_p, self._max_w)
        nodes = _find_last_true(costs == costs.min(axis=0))
        middles = np.minimum(np.maximum(nodes, 1), len(costs) - 2)
        return nodes, middles, _take_windows(costs, middles - 1, 3)


def solve_projections(groups: list[tuple[Projection, Array]], table: Array) -> None:
    """Fill `table`, shape (8, n), with the first fields of `solver.Solution` for the concatenated curves of `groups`.

    Without the bounds, the best rate is that of the highest z, which is several times as fast to find. Where that
    solution lies within the bounds, it is also the bounded one. Only the other curves are solved with the bounds.
    """
    _solve_tiles(groups, table, apply_bounds=False)
    is_unsolved = np.isnan(table[0])
    if is_unsolved.any():
        masks = np.split(is_unsolved, np.cumsum([len(curves) for _, curves in groups]))
        groups = [
            (projection, curves.compress(mask, 0)) for (projection, curves), mask in zip(groups, masks, strict=False)
        ]
        columns = np.flatnonzero(is_unsolved)
        bounded_table = np.empty((len(table), len(columns)), table.dtype)
        _solve_tiles(groups, bounded_table, apply_bounds=True)
        for row, values in zip(table[:4], bounded_table, strict=False):
            row[columns] = values


def _solve_tiles(groups: list[tuple[Projection, Array]], table: Array, apply_bounds: bool) -> None:
    """Small groups are refined together, so that the number of NumPy calls hardly depends on the number of groups."""
    pending, start, stop, tile_size = [], 0, 0, get_tile_size(table.shape[1])
    for projection, curves in groups:
        for tile in split_into_blocks(len(curves), tile_size):
            pending.append(projection.build_stencils(curves[tile], apply_bounds))
            stop += tile.stop - tile.start
            if stop - start >= tile_size or stop == table.shape[1]:
                stencils = np.hstack(pending) if len(pending) > 1 else pending[0]
                for row, values in zip(table, _refine_minima(stencils, apply_bounds), strict=False):
                    row[start:stop] = values
                pending, start = [], stop


def minimize_cost(z: Array, w: Array, ratio: Array, max_p: Array | float, max_w: Array | float) -> tuple[Array, Array]:
    """Return the minimum cost within the bounds, plus w², and the p that gives it. `ratio` is the parallel ratio.

    With b at its optimum the cost is convex in p, so the bounded optimum is the unbounded one clipped: first to where
    b meets either of its bounds, then to the bounds of p.
    """
    may_exceed_max_b = (w > max_w).any()
    zero = np.zeros_like(w)  # NumPy's minimum and maximum are slower with a scalar
    scale = 1 / (1 + ratio * ratio)
    p_at_bound = w * ratio
    p_at_bound += z
    p_at_bound *= scale
    p = np.minimum(z, p_at_bound)
    if may_exceed_max_b:
        p_at_bound -= max_w * ratio * scale
        np.maximum(p, p_at_bound, out=p)
    np.maximum(p, zero, out=p)
    np.minimum(p, max_p, out=p)
    residual = np.multiply(p, ratio, out=p_at_bound)
    np.subtract(w, residual, out=residual)
    if may_exceed_max_b:
        residual -= clip_values(residual, zero, zero + max_w)
    else:
        np.minimum(residual, zero, out=residual)
    residual *= residual
    cost = p - z
    cost -= z
    cost *= p
    cost += residual
    return cost, p


def _refine_minima(stencils: Array, apply_bounds: bool) -> tuple[Array, ...]:
    """Minimise over x, the distance from the best node in grid steps, through the polynomials of `stencils`.

    Return the cost, a, b and the rate. Without `apply_bounds`, the cost is NaN where the solution violates a bound,
    and the fields of the two nested fits follow.
    """
    coefficients = stencils[:_COEFFICIENT_COUNT].reshape(3, len(_NODES), 1, -1).swapaxes(0, 1)
    node_rate, min_x, max_x, second_norm, max_w, zero_ratio, zero_norm, zero_z, w, x = stencils[_COEFFICIENT_COUNT:]
    zero, w_squared = np.zeros_like(w), w * w

    def interpolate_bases(x: Array) -> tuple[Array, ...]:
        """Return z, the parallel ratio, the orthogonal norm and the rate, each in the shape of `x`, (points, n)."""
        values = _evaluate_polynomial(coefficients, x)
        return values[0], *np.exp(values[1:], out=values[1:]), node_rate * np.exp(x * LOG_STEP)

    if apply_bounds:
        x = clip_values(x, min_x, max_x)
        for width in (0.2, 0.04):
            z, ratio, norm, rate = interpolate_bases(x + np.array([[-width], [0], [width]], x.dtype))
            costs, _ = minimize_cost(z, w, ratio, norm * rate, max_w)
            x = clip_values(x + width * _find_parabola_vertex(costs, 3), min_x, max_x)
        z, ratio, norm, rate = (values[0] for values in interpolate_bases(x[None]))
        cost, p = minimize_cost(z, w, ratio, norm * rate, max_w)
        return cost - w_squared, p / norm, clip_values(w - p * ratio, zero, max_w) / second_norm, rate

    # Newton's method on z, whose first step, from x = 0, needs no evaluation.
    powers = np.arange(1, len(_NODES), dtype=x.dtype)[:, None]
    slopes = stencils[1 : len(_NODES)] * powers
    curvatures = slopes[1:] * -powers[:-1]
    for iteration in range(3):
        slope, curvature = (_evaluate_polynomial(terms, x) if iteration else terms[0] for terms in (slopes, curvatures))
        x, previous_x = clip_values(x + slope / (np.maximum(curvature, np.abs(slope)) + 1e-30), min_x, max_x), x
    z, ratio, norm, rate = (values[0] for values in interpolate_bases(x[None]))
    a, remainder = z / norm, w - z * ratio
    is_solved = (np.abs(x - previous_x) < 0.01) & (a > 0) & (a <= rate) & (remainder > -1e-20) & (remainder <= max_w)
    zero_cost, zero_p = minimize_cost(zero_z, w, zero_ratio, zero + np.inf, max_w)
    return (
        *(np.where(is_solved, -w_squared - z * z, np.nan), a, np.maximum(remainder, zero) / second_norm, rate),
        *(zero_cost - w_squared, zero_p / zero_norm, clip_values(w - zero_p * zero_ratio, zero, max_w) / second_norm),
        (w - clip_values(w, zero, max_w)) ** 2 - w_squared,
    )


def _evaluate_polynomial(coefficients: Array, x: Array) -> Array:
    """Horner's rule in place; the first axis of `coefficients` is the power."""
    values = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        values += coefficient
        values *= x
    values += coefficients[0]
    return np.asarray(values)


def clip_values(values: Array, low: Array, high: Array) -> Array:
    """Return `np.clip(values, low, high)`, which is several times as slow when the bounds are arrays."""
    return np.asarray(np.minimum(np.maximum(values, low), high))


def _find_last_true(mask: Array) -> Array:
    """Return the last row of each column that is true; several times as fast as `argmax` along the first axis."""
    return np.asarray((mask.view(np.uint8) * np.arange(len(mask), dtype=np.uint8)[:, None]).max(axis=0), np.intp)


def _take_windows(table: Array, start_rows: Array, length: int) -> Array:
    """Return `length` consecutive rows of each column of `table`, (rows, n), from its own row in `start_rows`."""
    column_count = table.shape[1]
    starts = start_rows * column_count + np.arange(column_count)
    return np.asarray(table.take(starts + column_count * np.arange(length)[:, None], mode="clip"))


def _find_parabola_vertex(costs: Array, radius: float) -> Array:
    """Return the vertex of a parabola through three equidistant `costs`, in steps from the middle, up to `radius`."""
    slope = (costs[0] - costs[2]) / 2
    curvature = np.maximum(costs[0] - 2 * costs[1] + costs[2], np.abs(slope) / radius)
    return np.asarray(slope / (curvature + 1e-30))
