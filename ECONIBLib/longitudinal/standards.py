"""Use the patient as their own standard, so that a change of the scanner's state is not read as one of the tumour.

Ktrans is proportional to 1 / (tissue T1 × VIF amplitude). Normal brain has the same T1 and blood volume at both visits,
so the ratios of its measured values give the ratios of those two errors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ECONIBLib.analysis.brain import compute_window
from ECONIBLib.analysis.enhancement import NOMINAL_T1_MS, STANDARD_DOSE_MMOL_PER_KG
from ECONIBLib.analysis.result import Result
from ECONIBLib.imaging.grid import Array
from ECONIBLib.longitudinal.visits import Visit
from ECONIBLib.perfusion.signal import remove_noise_floor

NORMAL_BRAIN_MARGIN_MM = 5.0  # from lesions, enhancing voxels and the brain's surface
MIN_NORMAL_BRAIN_ML = 20.0
MAX_SAMPLE_COUNT = 40_000
NEARBY_BRAIN_ML = 80.0  # around a lesion; B1 and so the error of T1 vary across the head
BLOOD_VOLUME_WINDOW_S = (20.0, 120.0)  # from the bolus's arrival; an error in the first pass goes mostly into vp
TAIL_WINDOW_S = (60.0, 120.0)
TAIL_WEIGHT = 0.1  # the tail follows the dose and the circulation too, which normal-brain vp does not
MAX_TAIL_DISAGREEMENT = 0.2  # of the log ratios; beyond it the dose has changed, and the tail is not used


@dataclass(frozen=True, eq=False)
class Standards:
    """Ratios of the later visit's measurements of normal tissue to the earlier one's; None where unmeasured."""

    vp_ratio: float | None  # of normal brain's blood volume, with one nominal T1
    tail_ratio: float | None  # of the VIF's tail, for equal doses
    positions_mm: Array  # (n, 3): normal brain, in the first visit's space
    t1_ms: Array | None  # (2 visits, n); None if the T1 maps are not comparable
    sample_ml: float  # the volume that each position stands for

    def compute_t1_ratio(self, center_mm: Array) -> float | None:
        """Return the ratio of T1 in the normal brain that is nearest to `center_mm`."""
        if self.t1_ms is None:
            return None
        order = np.argsort(np.linalg.norm(self.positions_mm - center_mm, axis=1))
        t1_ms = self.t1_ms[:, order[: round(NEARBY_BRAIN_ML / self.sample_ml)]]
        t1_ms = t1_ms[:, (t1_ms > 0).all(axis=0)]
        return float(np.median(t1_ms[1] / t1_ms[0])) if t1_ms.size else None

    def compute_factor(self, center_mm: Array) -> float:
        """Return the factor that puts the later visit's Ktrans near `center_mm` on the earlier one's scale."""
        if not self.vp_ratio:
            return 1.0
        log_vif_ratio = -math.log(self.vp_ratio)
        if self.tail_ratio and abs(difference := math.log(self.tail_ratio) - log_vif_ratio) < MAX_TAIL_DISAGREEMENT:
            log_vif_ratio += TAIL_WEIGHT * difference
        return math.exp(log_vif_ratio) * (self.compute_t1_ratio(center_mm) or 1)


def measure_standards(earlier: Visit, later: Visit) -> Standards:
    """Return the standards, from the positions that are normal brain at both visits."""
    results, grid = (earlier.result, later.result), earlier.grid
    voxels = np.flatnonzero(_find_normal_brain(earlier.result))
    stride = len(voxels) // MAX_SAMPLE_COUNT + 1
    positions_mm = grid.to_lps(np.transpose(np.unravel_index(voxels[::stride], grid.shape)))
    later_voxels = later.find_voxels(positions_mm)
    is_shared = (later_voxels >= 0) & _find_normal_brain(later.result).ravel()[later_voxels]
    samples, sample_ml = (voxels[::stride][is_shared], later_voxels[is_shared]), stride * grid.voxel_ml
    tail_ratio = _divide(*map(_measure_blood_tail_mM, results))
    if is_shared.sum() * sample_ml < MIN_NORMAL_BRAIN_ML:
        return Standards(None, tail_ratio, positions_mm[is_shared], None, sample_ml)
    # One T1 for all tissues errs by another factor in the tumour than in normal brain.
    is_t1_comparable = len({result.summary["t1"]["source"] == "fixed" for result in results}) == 1
    t1_ms = np.array([result.maps["T1"].array.ravel()[sample] for result, sample in zip(results, samples, strict=True)])
    duration_s = min(
        BLOOD_VOLUME_WINDOW_S[1], *(result.dce_signal.times_s[-1] - _find_arrival_s(result) for result in results)
    )
    volumes = [
        _measure_blood_volume(result, sample, duration_s) for result, sample in zip(results, samples, strict=True)
    ]
    return Standards(
        _divide(*volumes), tail_ratio, positions_mm[is_shared], t1_ms if is_t1_comparable else None, sample_ml
    )


def _divide(earlier: float, later: float) -> float | None:
    return later / earlier if earlier > 0 and later > 0 else None


def _find_normal_brain(result: Result) -> Array:
    enhancement, regions = result.region_masks.enhancement, result.measurements.regions
    is_excluded = ~enhancement.brain | (enhancement.late_change > enhancement.threshold) | regions["tumor"].voxels
    is_excluded |= regions["cavity"].voxels if "cavity" in regions else False
    is_normal = ~ndimage.maximum_filter(is_excluded, compute_window(enhancement.grid, 2 * NORMAL_BRAIN_MARGIN_MM))
    if len(is_normal) > 4:  # the flip angle falls at the ends of a slab
        is_normal[[0, -1]] = False
    return np.asarray(is_normal & (enhancement.baseline > 0))


def _find_arrival_s(result: Result) -> float:
    times_s = np.arange(result.dce_signal.times_s[0], result.dce_signal.times_s[-1], 0.25)
    blood_mM = _evaluate_blood_mM(result, times_s)
    return float(times_s[np.argmax(blood_mM > 0.1 * blood_mM.max())])


def _evaluate_blood_mM(result: Result, times_s: Array) -> Array:
    """Whole blood is compared, so that a haematocrit that the user gave is never corrected."""
    return np.asarray(result.vif_estimate.vif.plasma.evaluate_mM(times_s) * (1 - result.settings.hematocrit))


def _measure_blood_tail_mM(result: Result) -> float:
    times_s = _find_arrival_s(result) + np.linspace(*TAIL_WINDOW_S)
    if not result.settings.is_vif_measured or times_s[-1] > result.dce_signal.times_s[-1]:
        return 0.0
    relative_dose = (result.settings.dose_mmol_per_kg or STANDARD_DOSE_MMOL_PER_KG) / STANDARD_DOSE_MMOL_PER_KG
    return float(_evaluate_blood_mM(result, times_s).mean()) / relative_dose


def _measure_blood_volume(result: Result, voxels: Array, duration_s: float) -> float:
    """Return the pooled concentration of `voxels` over blood's, from the first pass to `duration_s` after it."""
    dce_signal = replace(result.dce_signal, b1=None)
    curves = dce_signal.get_curves(voxels)
    signal = curves[np.isfinite(curves).all(axis=1)].mean(axis=0, dtype=float)
    signal = remove_noise_floor(signal, dce_signal.noise_sigma)
    tissue_mM = dce_signal.convert_to_mM(signal, signal[: dce_signal.baseline_frames].mean(), voxels[:1], NOMINAL_T1_MS)
    arrival_s = _find_arrival_s(result) + result.vif_estimate.vif.delay_s
    times_s = arrival_s + np.linspace(min(BLOOD_VOLUME_WINDOW_S[0], duration_s / 2), duration_s, 200)
    blood_mM = _evaluate_blood_mM(result, times_s - result.vif_estimate.vif.delay_s)
    return float(np.interp(times_s, dce_signal.times_s, tissue_mM).mean() / max(blood_mM.mean(), 1e-9))
