"""A DCE series with the parameters that convert its signal to concentration."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.signal import concentration_mM, estimate_noise_sigma, mean_magnitude, remove_noise_floor

MIN_TISSUE_SNR = 4.0  # the baseline signal of air is below this multiple of sigma


@dataclass(frozen=True)
class SpgrParameters:
    """The constants of the signal equation. `relaxivity` and `r2_star` are in 1/(mM s)."""

    tr_ms: float
    flip_angle_deg: float
    relaxivity: float
    r2_star: float
    te_ms: float


@dataclass(frozen=True, eq=False)
class DceSignal:
    """A DCE series and its conversion to concentration. `voxels` arguments are flat indices into (k, j, i)."""

    signal: Array  # (t, k, j, i)
    times_s: Array
    baseline_frames: int
    noise_sigma: float
    spgr: SpgrParameters
    b1: Array | None  # (k, j, i), the ratio of the actual to the nominal flip angle

    def get_curves(self, voxels: Array) -> Array:
        """Return the signal of `voxels`, shape (n, t)."""
        return np.asarray(self.signal.reshape(len(self.signal), -1).take(voxels, axis=1).T, np.float32)

    def find_voxels_above_noise(self) -> Array:
        """Return a boolean mask, shape (k, j, i), of the voxels whose baseline SNR exceeds `MIN_TISSUE_SNR`."""
        return np.asarray(self.signal[: self.baseline_frames].mean(axis=0) > MIN_TISSUE_SNR * self.noise_sigma)

    def convert_to_mM(self, curves: Array, baselines: Array, voxels: Array, t1_ms: Array | float) -> Array:
        """Return the concentration in mM of `curves`, shape (n, t), with the B1 of `voxels` and `baselines`, (n,)."""
        return self._invert_signal(curves, baselines, t1_ms, 1 if self.b1 is None else self.b1.ravel()[voxels])

    def compute_tissue_mM(self, voxels: Array, t1_ms: Array) -> Array:
        """Return the concentration in mM of `voxels`, shape (n, t), given the map `t1_ms`, shape (k, j, i)."""
        curves = self.get_curves(voxels)
        baselines = mean_magnitude(curves[:, : self.baseline_frames], self.noise_sigma, axis=1)
        debiased = np.where(curves >= 0, remove_noise_floor(curves, self.noise_sigma), np.nan)
        return self.convert_to_mM(debiased, baselines, voxels, t1_ms.ravel()[voxels])

    def pool_signal(self, voxels: Array) -> Array:
        """Return the mean signal of `voxels` without the noise floor, shape (t,)."""
        curves = self.get_curves(voxels).astype(float)
        # The mean of squares is exact at any SNR, but weights bright voxels more than a plain mean.
        if np.median(curves[:, : self.baseline_frames].mean(axis=1)) < 2 * MIN_TISSUE_SNR * self.noise_sigma:
            return mean_magnitude(curves, self.noise_sigma, axis=0)
        return remove_noise_floor(curves.mean(axis=0), self.noise_sigma)

    def get_median_b1(self, voxels: Array) -> float:
        """Return the median ratio of the actual to the nominal flip angle in `voxels`."""
        return 1.0 if self.b1 is None else float(np.median(self.b1.ravel()[voxels]))

    def compute_blood_mM(self, voxels: Array, t1_ms: float) -> Array:
        """Return the concentration in mM, shape (t,), of the mean signal of `voxels`.

        The signal is averaged first, because noise that is converted voxel by voxel raises the peak.
        """
        signal = self.pool_signal(voxels)
        return self._invert_signal(signal, signal[: self.baseline_frames].mean(), t1_ms, self.get_median_b1(voxels))

    def add_t2_star_loss(self, loss_per_mM: float) -> DceSignal:
        """Return this series with r2* × TE set to `loss_per_mM`, unless that is 0. Only their product matters."""
        return replace(self, spgr=replace(self.spgr, r2_star=1000 * loss_per_mM, te_ms=1)) if loss_per_mM else self

    def _invert_signal(self, curves: Array, baselines: Array, t1_ms: Array | float, b1: Array | float) -> Array:
        spgr = self.spgr
        return concentration_mM(
            curves,
            baselines,
            t1_ms,
            tr_ms=spgr.tr_ms,
            flip_angle_deg=spgr.flip_angle_deg * b1,
            relaxivity=spgr.relaxivity,
            r2_star=spgr.r2_star,
            te_ms=spgr.te_ms,
        )


def estimate_series_noise(signal: Array, baseline_frames: int) -> float:
    """Return the Rician sigma of `signal`, shape (t, k, j, i), from the baseline frames of its brighter voxels.

    With one baseline frame, the last two frames are used.
    """
    frames = signal[:baseline_frames][-20:] if baseline_frames > 1 else signal[-2:]
    curves = frames.reshape(len(frames), -1)[:, :: max(frames[0].size // 50_000, 1) | 1].T
    curves = curves[(curves >= 0).all(axis=1)]
    mean_signal = curves.mean(axis=1)
    return estimate_noise_sigma(curves[mean_signal >= mean_signal.mean() / 2]) if len(curves) else 0.0
