"""Match lesions across visits. Lesions that merge or split are followed as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from scipy import ndimage, sparse, spatial

from ECONIBLib.analysis.foci import MIN_FOCUS_ML
from ECONIBLib.analysis.lesions import Lesion
from ECONIBLib.imaging.grid import Array
from ECONIBLib.longitudinal.visits import Visit

type LesionState = Literal["new", "persistent", "resolved"]

MATCH_TOLERANCE_MM = 3.5  # for the registration's error and the voxels' size
MIN_MATCHED_FRACTION = 0.25  # of either lesion
MAX_POINT_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class Observation:
    """A lesion, or an unsegmented focus, at one visit."""

    visit: Visit
    lesion: Lesion
    is_focus: bool
    positions_mm: Array  # (n, 3): its voxels, in the first visit's space


@dataclass(frozen=True, eq=False)
class Track:
    """The observations of one lesion, or of several that merge or split."""

    observations: Sequence[Observation]

    @property
    def center_mm(self) -> Array:
        """The centroid of its voxels at all visits, in the first visit's space."""
        return np.asarray(np.concatenate([item.positions_mm for item in self.observations]).mean(axis=0))

    def get_observations(self, visit: Visit) -> list[Observation]:
        """Return its parts at `visit`."""
        return [item for item in self.observations if item.visit is visit]

    def get_voxels(self, visit: Visit, part: Literal["whole", "enhancing", "primary"]) -> Array:
        """Return a boolean mask on the DCE grid of `visit`. `primary` is the enhancing part, if there is one."""
        lesions = [item.lesion for item in self.get_observations(visit)]
        enhancing = [lesion.enhancing for lesion in lesions if lesion.is_enhancing]
        regions = enhancing if part == "enhancing" or (part == "primary" and enhancing) else [x.whole for x in lesions]
        return np.asarray(np.logical_or.reduce([np.zeros(visit.grid.shape, bool), *(x.voxels for x in regions)]))

    def classify_state(self, visits: Sequence[Visit]) -> LesionState:
        """Return `resolved` if it is absent at the last visit, and `new` if it was at the first or the previous one."""
        is_present = [bool(self.get_observations(visit)) for visit in visits]
        return "resolved" if not is_present[-1] else "persistent" if is_present[0] and is_present[-2] else "new"


def track_lesions(visits: Sequence[Visit]) -> list[Track]:
    """Return the groups of lesions and foci that overlap between any two visits, in the order of first appearance."""
    observations = [observation for visit in visits for observation in _list_observations(visit)]
    trees = [spatial.KDTree(observation.positions_mm) for observation in observations]

    def compute_matched_fraction(index: int, other_index: int) -> float:
        positions_mm = observations[index].positions_mm
        sample = positions_mm[:: len(positions_mm) // 500 + 1]
        return float(np.isfinite(trees[other_index].query(sample, distance_upper_bound=MATCH_TOLERANCE_MM)[0]).mean())

    links = np.eye(len(observations), dtype=bool)
    for first, second in combinations(range(len(observations)), 2):
        gaps_mm = np.maximum(trees[first].mins - trees[second].maxes, trees[second].mins - trees[first].maxes)
        if observations[first].visit is not observations[second].visit and gaps_mm.max() < MATCH_TOLERANCE_MM:
            fractions = compute_matched_fraction(first, second), compute_matched_fraction(second, first)
            links[first, second] = max(fractions) >= MIN_MATCHED_FRACTION
    count, labels = sparse.csgraph.connected_components(sparse.csr_array(links), directed=False)
    return [Track([observations[index] for index in np.flatnonzero(labels == label)]) for label in range(count)]


def sample_enhancement(visit: Visit, positions_mm: Array) -> bool | None:
    """Return whether the tissue at these positions enhances at `visit`; None if most are outside its DCE slab."""
    voxels, enhancement = visit.find_voxels(positions_mm), visit.result.region_masks.enhancement
    if 2 * (voxels >= 0).sum() < max(len(voxels), 1):
        return None
    return bool(np.percentile(enhancement.late_change.ravel()[voxels[voxels >= 0]], 70) > enhancement.threshold)


def measure_new_enhancement_ml(track: Track, earlier: Visit, later: Visit) -> float:
    """Return the volume of the separate enhancing parts at `later` whose tissue did not enhance at `earlier`."""
    components, grid, volume_ml = ndimage.label(track.get_voxels(later, "enhancing"))[0], later.grid, 0.0
    for indices in ndimage.value_indices(components, ignore_value=0).values():
        component_ml = len(indices[0]) * grid.voxel_ml
        if component_ml >= MIN_FOCUS_ML and sample_enhancement(earlier, grid.to_lps(np.transpose(indices))) is False:
            volume_ml += component_ml
    return volume_ml


def _list_observations(visit: Visit) -> list[Observation]:
    measurements = visit.result.measurements
    ids = measurements.lesion_ids.transform_to_dce_space()

    def observe(lesion: Lesion, is_focus: bool) -> Observation:
        indices = np.argwhere(lesion.whole.voxels if is_focus else ids.array == lesion.id)
        grid = visit.grid if is_focus else visit.transform_to_first(ids.grid)
        return Observation(visit, lesion, is_focus, grid.to_lps(indices[:: len(indices) // MAX_POINT_COUNT + 1]))

    return [
        *(observe(item, False) for item in measurements.lesions),
        *(observe(item, True) for item in measurements.foci),
    ]
