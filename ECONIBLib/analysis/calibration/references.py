"""Population values that calibration compares a study with. A patient differs, so each is a range."""

from __future__ import annotations

import numpy as np

from ECONIBLib.imaging.grid import Array

# Typical white matter T1 by field strength.
FIELD_STRENGTHS_T, WHITE_MATTER_T1_MS = (0.5, 1.5, 3.0, 7.0), (470.0, 650.0, 950.0, 1220.0)
# Standard deviations of logarithms.
WHITE_MATTER_T1_SD = 0.09
MEAN_B1_SQUARED_SD = 0.12  # scanners set the mean flip angle over the head to within about 6%
BLOOD_T1_SD = 0.07  # with haematocrit and oxygenation
WHITE_MATTER_VP, WHITE_MATTER_VP_SD = 0.01, 0.3  # blood volume of 1 to 3%, times the plasma fraction
BLOOD_TAIL_MM, BLOOD_TAIL_SD = 0.6, 0.3  # two minutes after 0.1 mmol/kg; Parker's curve has 0.67 mM
BLOOD_PROTON_DENSITY = 0.87  # relative to water
USUAL_R2_STAR, MAX_R2_STAR = 8.0, 60.0  # of whole blood in the first pass, 1/(mM s); plasma has about 6
# 1 / PD = intercept + slope × white matter T1 / T1 in brain. At 3 T the second term is 0.52 s / T1.
PROTON_DENSITY_INTERCEPT, PROTON_DENSITY_SLOPE = 0.86, 0.547


def get_white_matter_t1_ms(field_strength_t: float | None) -> float | None:
    """Return the population's white matter T1, or None if the field strength is unknown."""
    return float(np.interp(field_strength_t, FIELD_STRENGTHS_T, WHITE_MATTER_T1_MS)) if field_strength_t else None


def compute_proton_density(relative_t1: Array | float) -> Array:
    """Return the proton density of brain tissue, relative to water, whose T1 is `relative_t1` times white matter's."""
    return np.asarray(1 / (PROTON_DENSITY_INTERCEPT + PROTON_DENSITY_SLOPE / relative_t1))


def compute_range(center: float, log_sd: float) -> tuple[float, float]:
    """Return the range of two standard deviations around `center`."""
    return center * float(np.exp(-2 * log_sd)), center * float(np.exp(2 * log_sd))
