"""The subspace that a family of basis functions spans. A fit to the curves' coordinates in it is the same fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.vif.curves import PlasmaCurve

MIN_SINGULAR_VALUE = 1e-7  # of the basis functions at unit norm


def compute_subspace(bases: Array) -> Array:
    """Return orthonormal columns, shape (t, rank), that span the rows of `bases`, shape (n, t)."""
    norms = np.maximum(np.linalg.norm(bases, axis=1, keepdims=True), 1e-300)
    _, singular_values, directions = np.linalg.svd(bases / norms, full_matrices=False)
    return np.asarray(directions[singular_values >= min(MIN_SINGULAR_VALUE, singular_values[0])].T)


@dataclass(frozen=True, eq=False)
class ProjectedPlasmaCurve:
    """A `PlasmaCurve` whose samples at t times are replaced by their coordinates in `subspace`, shape (t, rank)."""

    plasma: PlasmaCurve
    subspace: Array

    def evaluate_mM(self, times_s: Array) -> Array:
        """Return the coordinates of the concentration at `times_s`, shape (rank,), in mM."""
        return np.asarray(self.plasma.evaluate_mM(times_s) @ self.subspace)

    def convolve(self, rates_per_min: Array, times_s: Array) -> Array:
        """Return the coordinates of the convolutions, shape (rates, rank), in mM min."""
        return np.asarray(self.plasma.convolve(rates_per_min, times_s) @ self.subspace)
