"""Fit voxels into maps, in blocks of bounded memory."""

from __future__ import annotations

import numpy as np

from ECONIBLib.core.kinetic_models import AUTO_MODEL, get_candidate_models
from ECONIBLib.core.parallel import map_in_threads, split_into_blocks
from ECONIBLib.core.quantities import QUANTITIES
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.concentration import DceSignal
from ECONIBLib.perfusion.kinetics.fit import KineticFit, fit_tissue
from ECONIBLib.perfusion.kinetics.models import compute_tissue_curve
from ECONIBLib.perfusion.kinetics.status import Status
from ECONIBLib.perfusion.vif.input_function import InputFunction

BLOCK_SAMPLE_COUNT = 4_000_000
IAUC_DURATION_S = 60.0
# The maps of every result, with the field of `KineticFit` that fills each. They are NaN where a model lacks it.
COMMON_MAPS = {
    "Ktrans": "ktrans", "kep": "kep", "ve": "ve", "vp": "vp",
    "Ktrans_se": "ktrans_se", "ve_se": "ve_se", "vp_se": "vp_se", "R2": "r_squared",
}  # fmt: skip


class VoxelFitter:
    """Fits the model named `model` to voxels, which are flat indices into `t1_ms`, shape (k, j, i)."""

    def __init__(self, dce_signal: DceSignal, t1_ms: Array, vif: InputFunction, model: str, fit_delay: bool) -> None:
        self.dce_signal, self.t1_ms, self.vif = dce_signal, t1_ms, vif
        self.model, self.fit_delay = model, fit_delay
        parameters = {name for candidate in get_candidate_models(model) for name in candidate.parameters}
        self._fit_fields = COMMON_MAPS | {
            name: field for name, quantity in QUANTITIES.items() if (field := quantity.fit_field or "") in parameters
        }
        if model == AUTO_MODEL:
            self._fit_fields["model"] = "model"
        if fit_delay:
            self._fit_fields["delay"] = "delay_s"

    def get_fill_values(self) -> dict[str, np.generic]:
        """Return, for each map and `status`, the value of a voxel that is not fitted, in the map's data type."""
        return {
            name: np.uint8(0) if name in ("model", "status") else np.float32(np.nan)
            for name in (*self._fit_fields, "iAUC", "status")
        }

    def fit_voxels(self, voxels: Array) -> tuple[Array, KineticFit]:
        """Return the concentration of `voxels`, shape (n, t) in mM, and its fit."""
        dce_signal = self.dce_signal
        blocks = split_into_blocks(len(voxels), 250_000 // len(dce_signal.times_s) + 1)
        curves_mM = np.concatenate(
            map_in_threads(lambda block: dce_signal.compute_tissue_mM(voxels[block], self.t1_ms), blocks)
        )
        return curves_mM, fit_tissue(
            curves_mM,
            self.vif.plasma,
            dce_signal.times_s,
            self.model,
            self.vif.delay_s,
            self.fit_delay,
            errors=True,
            baseline_frames=dce_signal.baseline_frames,
        )

    def compute_voxel_curves(self, voxel: int) -> tuple[Array, Array]:
        """Return the measured and fitted concentration of one voxel, each of shape (t,) in mM; NaN without a fit."""
        (measured_mM,), fit = self.fit_voxels(np.array([voxel]))
        for model in get_candidate_models(self.model):
            if model.code == fit.model[0]:
                return measured_mM, compute_tissue_curve(model, self.vif.plasma, self.dce_signal.times_s, fit.terms[0])
        return measured_mM, np.full(len(measured_mM), np.nan)

    def fill_maps(self, maps: dict[str, Array], voxels: Array) -> None:
        """Fit `voxels`, and write their values into `maps`, which has an array, (k, j, i), for each fill value."""
        iauc_weights, status = self._compute_iauc_weights(), maps["status"].ravel()
        for block in split_into_blocks(len(voxels), BLOCK_SAMPLE_COUNT // len(iauc_weights)):
            block_voxels = voxels[block]
            curves_mM, fit = self.fit_voxels(block_voxels)
            for name, field in self._fit_fields.items():
                maps[name].ravel()[block_voxels] = getattr(fit, field)
            maps["iAUC"].ravel()[block_voxels] = curves_mM @ iauc_weights
            status[block_voxels] = fit.status
            failed_voxels = block_voxels[fit.status == Status.UNUSABLE_SIGNAL]
            status[failed_voxels[np.isnan(self.t1_ms.ravel()[failed_voxels])]] = Status.NO_T1
            status[failed_voxels[np.isnan(self.dce_signal.get_curves(failed_voxels)).any(axis=1)]] = Status.LEFT_SLAB

    def _compute_iauc_weights(self) -> Array:
        """Return frame weights in s, shape (t,), that integrate a curve over `IAUC_DURATION_S` from bolus arrival."""
        times_s = self.dce_signal.times_s
        fine_s = np.arange(times_s[0], times_s[-1], 0.1)
        plasma_mM = self.vif.plasma.evaluate_mM(fine_s - self.vif.delay_s)
        start_s = fine_s[np.argmax(plasma_mM > 0.05 * plasma_mM.max())]
        if start_s + IAUC_DURATION_S > times_s[-1]:
            return np.full(len(times_s), np.nan, np.float32)
        positions = np.interp(start_s + 0.05 + np.arange(0, IAUC_DURATION_S, 0.1), times_s, np.arange(len(times_s)))
        indices, fractions = positions.astype(int), positions % 1
        weights = np.bincount(indices, 1 - fractions, len(times_s)) + np.bincount(indices + 1, fractions, len(times_s))
        return (0.1 * weights).astype(np.float32)
