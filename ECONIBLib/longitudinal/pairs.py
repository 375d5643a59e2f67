"""The change of Ktrans between two visits, in the same voxels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ECONIBLib.imaging.grid import Array
from ECONIBLib.longitudinal.repeatability import Limits, compute_change_percent
from ECONIBLib.longitudinal.standards import Standards, measure_standards
from ECONIBLib.longitudinal.tracking import Track
from ECONIBLib.longitudinal.visits import Visit
from ECONIBLib.outputs.comparison_schema import PairedChange

MIN_PAIRED_VOXELS = 20


@dataclass(frozen=True, eq=False)
class VisitPair:
    """Two visits. Arrays are on the DCE grid of the earlier one, shape (k, j, i)."""

    earlier: Visit
    later: Visit

    @cached_property
    def standards(self) -> Standards:
        """What normal tissue says of the later visit's scale."""
        return measure_standards(self.earlier, self.later)

    @cached_property
    def later_ktrans(self) -> Array:
        """The later visit's Ktrans, as measured. Interpolation would blur a rim, and lower its mean by about 7%."""
        return self.later.resample_nearest(self.later.result.measured_maps["Ktrans"].array, self.earlier, np.nan)

    def measure_paired_change(self, tracks: Sequence[Track], limits: Limits) -> PairedChange:
        """Return the change of the mean in the voxels of `tracks` that are tumour at both visits and enhance at one.

        The voxels are the same at both, so neither the masks nor a threshold make a change. Where too few enhance, all
        that are tumour at both count.
        """
        earlier, later = self.earlier, self.later
        earlier_ktrans, factors = earlier.result.measured_maps["Ktrans"].array, np.ones(earlier.grid.shape)
        shared, enhancing = np.zeros((2, *earlier.grid.shape), bool)
        for track in tracks:
            if track.get_observations(earlier) and track.get_observations(later):
                voxels = track.get_voxels(earlier, "whole") & later.resample_nearest(
                    track.get_voxels(later, "whole"), earlier
                )
                factors[voxels] = self.standards.compute_factor(track.center_mm)
                shared |= voxels
                enhancing |= track.get_voxels(earlier, "enhancing")
                enhancing |= later.resample_nearest(track.get_voxels(later, "enhancing"), earlier)
        shared &= np.isfinite(earlier_ktrans + self.later_ktrans)
        paired = shared & enhancing if (shared & enhancing).sum() >= MIN_PAIRED_VOXELS else shared
        before = after = measured = None
        if paired.sum() >= MIN_PAIRED_VOXELS:
            before, measured = float(earlier_ktrans[paired].mean()), float(self.later_ktrans[paired].mean())
            after = float((self.later_ktrans[paired] * factors[paired]).mean())
        verdict, grade = limits.judge_change(before, after)
        return {
            "region": "paired",
            "quantity": "Ktrans",
            "statistic": "mean",
            "unit": "1/min",
            "before": before,
            "after": after,
            "change_percent": compute_change_percent(before, after),
            "verdict": verdict,
            "voxels": int(paired.sum()),
            "grade": grade,
            "factor": after / measured if after and measured else None,
            "measured_change_percent": compute_change_percent(before, measured),
        }
