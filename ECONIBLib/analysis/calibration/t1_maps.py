"""The types and signal relations that every source of tissue T1 shares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ECONIBLib.analysis.calibration.flip_angles import VfaSeries
from ECONIBLib.analysis.calibration.normal_brain import NormalBrain, smooth_slices
from ECONIBLib.analysis.calibration.records import CalibrationStep
from ECONIBLib.core.parallel import map_in_threads, split_into_blocks
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.concentration import DceSignal
from ECONIBLib.perfusion.relaxometry import BLOCK_VOXEL_COUNT, compute_spgr_signal, fit_t1_ms, invert_spgr_signal
from ECONIBLib.perfusion.signal import mean_magnitude

MIN_ENHANCEMENT = 0.4  # late, relative to the baseline, of the tissue whose T1 matters most
MIN_ENHANCING_VOXELS = 20


@dataclass(frozen=True, eq=False)
class T1Inputs:
    """What every source of T1 is checked with. The masks are boolean, shape (k, j, i)."""

    dce_signal: DceSignal
    brain: NormalBrain
    tumor: Array
    mask: Array  # where T1 is needed
    expected_t1_ms: float | None  # of white matter


@dataclass(frozen=True, eq=False)
class TissueT1:
    """The calibrated maps, shape (k, j, i), with what the blood's T1 is then measured from."""

    t1_ms: Array
    b1: Array | None
    steps: tuple[CalibrationStep, ...]
    white_matter: Array  # flat indices
    m0: Array | None = None  # in the DCE's units: white matter's smooth field, over its proton density
    vfa: VfaSeries | None = None
    dce_gain: Array | None = None  # of the DCE series over the flip-angle series
    shared_log_error: float = 0.0  # the part of white matter's T1 that is probably due to an uncorrected mean B1
    is_estimated: bool = False


def fit_t1_and_m0(vfa: VfaSeries, signals: Array, b1: Array | float) -> tuple[Array, Array]:
    """Return T1 in ms and M0, each (n,), for `signals` of shape (angles, n); NaN where no T1 fits."""
    t1_ms, m0 = np.empty((2, signals.shape[1]))

    def fit_block(block: slice) -> None:
        block_b1 = np.asarray(b1)[block] if np.size(b1) > 1 else b1
        t1_ms[block] = fit_t1_ms(signals[:, block].T, vfa.flip_angles_deg, vfa.tr_ms, block_b1)
        unit_signals = compute_spgr_signal(t1_ms[block], vfa.flip_angles_deg[:, None] * block_b1, vfa.tr_ms[:, None])
        m0[block] = (unit_signals * signals[:, block]).sum(axis=0) / (unit_signals**2).sum(axis=0)

    map_in_threads(fit_block, split_into_blocks(len(m0), BLOCK_VOXEL_COUNT))
    return t1_ms, m0


def find_enhancing_voxels(inputs: T1Inputs) -> Array:
    """Return the flat indices of the tumour's clearly enhancing voxels; none if they are too few for a median."""
    brain, voxels = inputs.brain, np.flatnonzero(inputs.tumor & inputs.mask)
    baseline, late = (
        smooth_slices(image, brain.smoothing_sigma).ravel()[voxels]
        for image in (brain.baseline_image, brain.late_image)
    )
    enhancement = np.nan_to_num(late / np.maximum(baseline, 1e-30) - 1)
    voxels = (
        voxels[enhancement > max(MIN_ENHANCEMENT / 2, 0.5 * np.percentile(enhancement, 99))] if len(voxels) else voxels
    )
    return voxels if len(voxels) >= MIN_ENHANCING_VOXELS else voxels[:0]


def take_b1(b1: Array | None, voxels: Array | slice) -> Array:
    """Return B1 at the flat indices `voxels`, or a single 1 without a field."""
    return np.ones(1, np.float32) if b1 is None else np.asarray(b1.ravel()[voxels])


def compute_baseline(dce_signal: DceSignal, voxels: Array) -> Array:
    """Return the baseline signal without the noise floor, exactly as the conversion to concentration computes it."""
    frames = dce_signal.signal[: dce_signal.baseline_frames].reshape(dce_signal.baseline_frames, -1)
    return mean_magnitude(frames.take(voxels, axis=1), dce_signal.noise_sigma, axis=0)


def compute_dce_signal(dce_signal: DceSignal, t1_ms: Array | float, voxels: Array | slice) -> Array:
    """Return the DCE sequence's signal over M0 at `voxels`, shape (n,)."""
    spgr = dce_signal.spgr
    return compute_spgr_signal(t1_ms, spgr.flip_angle_deg * take_b1(dce_signal.b1, voxels), spgr.tr_ms)


def invert_dce_signal(dce_signal: DceSignal, signal_over_m0: Array, voxels: Array) -> Array:
    """Return the T1 in ms, shape (n,), that gives this signal in the DCE sequence at `voxels`."""
    spgr = dce_signal.spgr
    return invert_spgr_signal(signal_over_m0, spgr.flip_angle_deg * take_b1(dce_signal.b1, voxels), spgr.tr_ms)


def compute_median(values: Array, voxels: Array | slice) -> float | None:
    """Return the median of the positive values at `voxels`, or None if there are none."""
    selected = values.ravel()[voxels]
    return float(np.median(selected[selected > 0])) if (selected > 0).any() else None
