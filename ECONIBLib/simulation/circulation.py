"""Contrast agent in blood and tissue, from transfer functions that an FFT turns into curves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ECONIBLib.imaging.grid import Array

STEP_S = 0.1
SAMPLE_COUNT = 16_384
DAMPING_PER_S = 12 / (STEP_S * SAMPLE_COUNT)  # so that the curve's tail does not wrap around to its start
S = DAMPING_PER_S + 2j * np.pi * np.fft.rfftfreq(SAMPLE_COUNT, STEP_S)  # Laplace's variable, 1/s


def _compute_transit(mean_s: float, stage_count: float) -> Array:
    """Return the transfer function of a chain of well-mixed compartments."""
    return np.asarray((1 + S * mean_s / stage_count) ** -stage_count)


@dataclass(frozen=True)
class Circulation:
    """An injection that passes heart and lungs, then recirculates through fast and slow organs."""

    injection_at_s: float = 30.0
    injection_duration_s: float = 5.0
    dose_mmol: float = 7.5
    cardiac_output_l_per_min: float = 6.5
    lung_transit_s: float = 9.0
    lung_stage_count: float = 6.0  # fewer disperse the bolus more
    sinus_delay_s: float = 3.0
    sinus_dispersion_s: float = 1.0
    hematocrit: float = 0.45

    def artery_mM(self, times_s: Array) -> Array:
        """Return the concentration in arterial blood, shape (t,)."""
        return _invert_laplace(self._compute_blood_transform(), times_s)

    def sinus_mM(self, times_s: Array) -> Array:
        """Return the concentration in the blood of the sinus, shape (t,)."""
        shift = np.exp(-S * (self.sinus_delay_s - self.sinus_dispersion_s))
        return _invert_laplace(
            self._compute_blood_transform() * shift * _compute_transit(self.sinus_dispersion_s, 1), times_s
        )

    def tissue_mM(self, times_s: Array, ktrans_per_min: Array, ve: Array, vp: Array) -> Array:
        """Return the concentration in extended Tofts tissue, shape (tissues, t)."""
        plasma = self._compute_blood_transform() / (1 - self.hematocrit)
        return np.array(
            [
                _invert_laplace(plasma * (tissue_vp + rate / (S + rate / tissue_ve)), times_s)
                for rate, tissue_ve, tissue_vp in zip(ktrans_per_min / 60, ve, vp, strict=True)
            ]
        )

    def _compute_blood_transform(self) -> Array:
        injected = (1 - np.exp(-S * self.injection_duration_s)) / (S * self.injection_duration_s)
        lungs = _compute_transit(self.lung_transit_s, self.lung_stage_count)
        body = (
            0.22 * _compute_transit(11, 8) + 0.33 * _compute_transit(35, 2) + 0.33 * _compute_transit(200, 1)
        )  # the kidneys clear the rest
        area_mM_s = 60 * self.dose_mmol / self.cardiac_output_l_per_min
        return np.asarray(area_mM_s * np.exp(-S * self.injection_at_s) * injected * lungs / (1 - lungs * body))


def _invert_laplace(transform: Array, times_s: Array) -> Array:
    fine_s = STEP_S * np.arange(SAMPLE_COUNT)
    return np.asarray(np.interp(times_s, fine_s, np.fft.irfft(transform) / STEP_S * np.exp(DAMPING_PER_S * fine_s)))
