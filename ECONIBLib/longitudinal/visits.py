"""One patient's results in date order, each registered to the first."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import combinations

import numpy as np

from ECONIBLib.analysis.result import Result
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parallel import map_in_threads
from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.imaging.registration import register_rigid
from ECONIBLib.imaging.resample import resample_volume


@dataclass(frozen=True, eq=False)
class Visit:
    """A result and its position in the series of visits."""

    number: int  # from 1, in date order
    argument_index: int  # from 0, in the order given
    result: Result
    days: int | None  # since the first visit; None unless every visit has a date
    from_first: Array  # 4 x 4; takes LPS positions in the first visit's maps to the same tissue in this one's
    is_registered: bool

    @property
    def grid(self) -> Grid:
        """The DCE grid, positioned in the space of the first visit."""
        return self.transform_to_first(self.result.aligned.dce.grid)

    def transform_to_first(self, grid: Grid) -> Grid:
        """Return `grid`, which is in the space of this visit's maps, in the space of the first visit."""
        return grid.apply_transform(np.linalg.inv(self.from_first))

    def resample_map(self, array: Array, target: Visit) -> Array:
        """Return `array`, on this visit's DCE grid, on that of `target`. It is NaN where its neighbours mostly are."""
        is_finite = np.isfinite(array)
        weight = resample_volume(Volume(is_finite, self.grid), target.grid).array
        total = resample_volume(Volume(np.where(is_finite, array, 0), self.grid), target.grid).array
        return np.asarray(np.where(weight > 0.5, total / np.maximum(weight, 0.5), np.nan), np.float32)

    def resample_nearest(self, array: Array, target: Visit, outside: float = 0) -> Array:
        """Return the nearest voxels of `array`, on this visit's DCE grid, on that of `target`."""
        return resample_volume(Volume(array, self.grid), target.grid, "nearest", outside).array

    def find_voxels(self, positions_mm: Array) -> Array:
        """Return the flat index of the DCE voxel at each position in the first visit's space, (n, 3); −1 outside."""
        indices = np.floor(self.grid.to_index(positions_mm) + 0.5).astype(int)
        flat_indices = np.ravel_multi_index(tuple(indices.T), self.grid.shape, mode="clip")
        return np.asarray(np.where(self.grid.contains(positions_mm), flat_indices, -1))


def check_same_patient(results: Sequence[Result], is_confirmed: bool) -> list[str]:
    """Raise InputError if two results name different patients, unless `is_confirmed`. Return any warning."""
    patients = [result.patient for result in results if result.patient and result.patient.key]
    if is_confirmed:
        return []
    if any(first.differs_from(second) for first, second in combinations(patients, 2)):
        raise InputError(
            "The results are of different patients, by ID or birth date. If they are one person, give {--same-patient}."
        )
    message = "A result has no patient details, so it was not checked that all are of one patient."
    return [message] * (len(patients) < len(results))


def arrange_visits(results: Sequence[Result]) -> list[Visit]:
    """Return the visits by study date, or in the order given if a result has no date."""
    dates = [study_date for result in results if (study_date := _parse_study_date(result))]
    has_dates = len(dates) == len(results)
    order = sorted(range(len(results)), key=lambda index: dates[index].toordinal() if has_dates else 0)
    fixed = results[order[0]].aligned.get_background()
    transforms = map_in_threads(lambda index: register_rigid(fixed, results[index].aligned.get_background()), order[1:])
    return [
        Visit(
            number,
            index,
            results[index],
            (dates[index] - dates[order[0]]).days if has_dates else None,
            np.eye(4) if transform is None else transform,
            transform is not None,
        )
        for number, (index, transform) in enumerate(zip(order, [np.eye(4), *transforms], strict=True), 1)
    ]


def _parse_study_date(result: Result) -> date | None:
    with suppress(ValueError):  # anonymisers blank or corrupt it
        return date.fromisoformat(result.patient.study_date) if result.patient else None
    return None
