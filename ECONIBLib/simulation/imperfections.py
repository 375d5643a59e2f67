"""Departures of a real scanner and protocol from the ideal signal equation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ECONIBLib.imaging.grid import Array, Grid
from ECONIBLib.simulation.head import HeadPhantom, draw_random_field

B1_DOME_WIDTH_MM = 55.0
COIL_COUNT = 8
COIL_RADIUS_MM = 125.0


@dataclass(frozen=True)
class Imperfections:
    """The defaults give an ideal study."""

    b1_range: tuple[float, float] = (1.0, 1.0)  # actual over nominal flip angle, across the brain in the slab
    receive_bias: float = 0.0  # standard deviation of the log sensitivity across that brain
    blood_r2_star: float = 0.0  # 1/(mM s)
    tissue_r2_star: float = 0.0
    preload_dose: float = 0.0  # relative to the DCE's dose
    preload_lead_s: float = 480.0  # from its injection to the first DCE frame
    vfa_timing: str = "before DCE"  # or "before preload", or "after DCE"
    vfa_gains: Mapping[int, float] = field(default_factory=dict)  # by series index
    vfa_actual_deg: Mapping[int, float] = field(default_factory=dict)  # by series index, where the header is wrong
    dce_gain: float = 1.0  # relative to the flip-angle series
    frame_gains: Mapping[int, float] = field(default_factory=dict)  # by frame index; 0 is a lost frame
    gain_step: tuple[int, float] = (0, 1.0)  # the first frame index that has the new gain, and that gain
    signal_drift: float = 0.0  # relative change from the first frame to the last
    sinus_fraction: float = 1.0  # of blood in the sinus; the rest is grey matter

    def compute_frame_gains(self, frame_count: int) -> Array:
        """Return the receiver gain of each DCE frame, shape (t,)."""
        gains = self.dce_gain * np.linspace(1, 1 + self.signal_drift, frame_count)
        gains[self.gain_step[0] :] *= self.gain_step[1]
        gains[list(self.frame_gains)] *= np.array(list(self.frame_gains.values()))
        return gains


@dataclass(frozen=True, eq=False)
class CoilFields:
    """The relative transmit field and receive sensitivity on one grid, each of shape (k, j, i)."""

    b1: Array
    sensitivity: Array


def draw_coil_fields(
    head: HeadPhantom, grid: Grid, brain: Array, imperfections: Imperfections, random: np.random.Generator
) -> CoilFields:
    """Return a dielectric dome with an asymmetry, and a ring of surface coils; `brain` is boolean, on `grid`."""
    if imperfections.b1_range == (1, 1) and not imperfections.receive_bias:
        return CoilFields(np.ones(grid.shape, np.float32), np.ones(grid.shape, np.float32))
    offsets_mm = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) - head.labels.grid.center_lps_mm
    scaled = (offsets_mm - random.normal(0, 8, 3)) / (B1_DOME_WIDTH_MM * random.uniform(0.85, 1.35, 3))
    dome = np.exp(-0.5 * (scaled**2).sum(axis=-1)) + scaled @ random.normal(0, 0.06, 3)
    dome += 0.02 * draw_random_field(random, grid, 90)
    low, high = imperfections.b1_range
    first, last = np.percentile(dome[brain], [1, 99])
    b1 = (low + (high - low) * (dome - first) / (last - first)).clip(0.85 * low, 1.1 * high)

    power = np.zeros(grid.shape)
    for angle in 2 * np.pi * (np.arange(COIL_COUNT) + random.random()) / COIL_COUNT:
        coil_mm = np.array([np.cos(angle), 1.15 * np.sin(angle), random.normal(0, 0.2)]) * COIL_RADIUS_MM
        power += random.uniform(0.6, 1.4) / (((offsets_mm - coil_mm) ** 2).sum(axis=-1) + 50**2) ** 3
    log_power = np.log(power)
    sensitivity = np.exp(imperfections.receive_bias * (log_power - log_power[brain].mean()) / log_power[brain].std())
    return CoilFields(b1.astype(np.float32), sensitivity.clip(max=2.5).astype(np.float32))
