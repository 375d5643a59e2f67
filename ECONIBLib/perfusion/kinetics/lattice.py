"""A bracketing search over one integer parameter, vectorised over curves."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ECONIBLib.imaging.grid import Array

type RowGroups = list[tuple[int, Array]]  # each point, with the indices of the curves that are evaluated at it

MIN_CURVATURE = 0.02  # noise variances; below this second difference, the remaining error is under 0.05 standard errors


def search_lattice(solve: Callable[[RowGroups], Array], scan_costs: Array, stride: int, frame_count: int) -> Array:
    """Return each curve's best column of `solve`, shape (fields, n), over the points that `scan_costs` span.

    `scan_costs`, shape (points, n), approximates the costs at every `stride`-th point, up to a constant for each curve.
    `solve` returns a table, shape (fields, rows), for the concatenated groups; its first row is the cost. Each curve
    bisects its bracket until the cost differences are below its noise.
    """
    curve_count, last_point = scan_costs.shape[1], stride * (len(scan_costs) - 1)
    active, best_indices = np.arange(curve_count), scan_costs.argmin(axis=0)
    best_points = stride * best_indices

    def evaluate_points(points: Array, rows: Array) -> tuple[Array, Array]:
        """Return `rows` in the order of their `points`, and their table in that order."""
        order = np.argsort(points.astype(np.uint16), kind="stable")  # a radix sort
        points, rows = points.take(order), rows.take(order)
        starts = np.flatnonzero(np.diff(points, prepend=-1))
        return rows, solve(list(zip(points[starts].tolist(), np.split(rows, starts[1:]), strict=True)))

    rows, table = evaluate_points(best_points, active)
    best = np.empty_like(table)
    best[:, rows] = table
    # The costs at the lower and upper end of each curve's bracket.
    neighbors = np.clip(best_indices + np.array([[-1], [1]]), 0, len(scan_costs) - 1)
    bracket_costs = scan_costs[neighbors, active] - scan_costs.min(axis=0) + best[0]
    while (stride := stride // 2) and len(active):
        curvature, centers = np.zeros(curve_count), best_points.copy()
        first_sides = (bracket_costs[1] < bracket_costs[0]).astype(np.intp)
        for sides in (first_sides, 1 - first_sides):
            # With one minimum in the bracket, a curve that improved on one side skips the other.
            points = centers + stride * (2 * sides - 1)
            rows = active[((best_points == centers) & (points >= 0) & (points <= last_point))[active]]
            if not len(rows):
                continue
            rows, table = evaluate_points(points[rows], rows)
            increase = table[0] - best[0].take(rows)
            bracket_costs[sides[rows] ^ (increase < 0), rows] = np.maximum(table[0], best[0].take(rows))
            curvature[rows] += increase
            improved = np.flatnonzero(increase < 0)
            rows = rows[improved]
            best[:, rows], best_points[rows], curvature[rows] = table.take(improved, axis=1), points[rows], np.inf
        active = np.flatnonzero(curvature > MIN_CURVATURE * best[0] / frame_count)
    return best
