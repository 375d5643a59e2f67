"""Measure what changed over a patient's visits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ECONIBLib.core.quantities import DISPLAYED_QUANTITIES, QUANTITIES
from ECONIBLib.imaging.grid import Array, Volume
from ECONIBLib.imaging.motion import compute_displacement_mm
from ECONIBLib.longitudinal.pairs import VisitPair
from ECONIBLib.longitudinal.protocol import iter_protocol_differences
from ECONIBLib.longitudinal.repeatability import Limits, compute_change_percent
from ECONIBLib.longitudinal.tracking import Track, measure_new_enhancement_ml, sample_enhancement, track_lesions
from ECONIBLib.longitudinal.visits import Visit
from ECONIBLib.outputs.comparison_schema import (
    COMPARISON_FORMAT,
    ChangeRow,
    ComparisonSummary,
    LesionChange,
    LesionVisit,
    TrackSummary,
    VisitSummary,
)

MAX_UNREMARKED_FACTOR = 1.5
STATE_ORDER = ("new", "persistent", "resolved")
type Pairs = dict[tuple[Visit, Visit], VisitPair]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of `compare`."""

    summary: ComparisonSummary  # as in comparison.json
    changes: dict[str, Volume]  # Ktrans and ve: the last visit's, standardized, less the first's, on the first's grid
    visits: Sequence[Visit]  # in date order
    tracks: Sequence[Track]  # in the order of the summary's lesions


def measure_change(visits: Sequence[Visit], limits: Limits, warnings: Sequence[str]) -> Comparison:
    """Return the comparison of two or more `visits`; `warnings` precede its own."""
    first, last, tracks = visits[0], visits[-1], track_lesions(visits)
    pairs = {(earlier, later): VisitPair(earlier, later) for earlier in visits for later in visits[earlier.number :]}
    rows = {track: _summarize_track(number, track, visits, pairs, limits) for number, track in enumerate(tracks, 1)}
    tracks.sort(key=lambda track: STATE_ORDER.index(rows[track]["state"]))
    center_mm = next(iter(rows)).center_mm if rows else first.grid.center_lps_mm
    visit_rows = [_summarize_visit(visit, pairs.get((first, visit)), center_mm) for visit in visits]
    summary: ComparisonSummary = {
        "format": COMPARISON_FORMAT,
        "format_version": 1,
        "lesions": [rows[track] for track in tracks],
        "ktrans": pairs[first, last].measure_paired_change(tracks, limits),
        "limit": limits.summarize(),
        "visits": visit_rows,
        "changes": list(_iter_region_changes(first, last)),
        "registration": visit_rows[-1]["registration"],
        "warnings": [*warnings, *_iter_warnings(visits, visit_rows)],
    }
    factor, changes = np.float32(summary["ktrans"]["factor"] or visit_rows[-1]["factor"]), {}
    for name in DISPLAYED_QUANTITIES:
        earlier_map, later_array = first.result.maps[name], last.resample_map(last.result.maps[name].array, first)
        changes[name] = Volume(factor * later_array - earlier_map.array, earlier_map.grid)
    return Comparison(summary, changes, visits, tracks)


def _summarize_visit(visit: Visit, pair: VisitPair | None, center_mm: Array) -> VisitSummary:
    """`pair` is of the first visit and this one; None for the first itself."""
    shift_mm = round(compute_displacement_mm(visit.from_first, visit.grid.center_lps_mm), 2)
    return {
        "number": visit.number,
        "argument_index": visit.argument_index,
        "days": visit.days,
        "registration": {"method": "rigid", "moved_mm": shift_mm}
        if visit.is_registered
        else {"method": "header positions"},
        "vp_ratio": pair.standards.vp_ratio if pair else 1.0,
        "tail_ratio": pair.standards.tail_ratio if pair else 1.0,
        "t1_ratio": pair.standards.compute_t1_ratio(center_mm) if pair else 1.0,
        "factor": pair.standards.compute_factor(center_mm) if pair else 1.0,
    }


def _summarize_track(number: int, track: Track, visits: Sequence[Visit], pairs: Pairs, limits: Limits) -> TrackSummary:
    first, previous, last = visits[0], visits[-2], visits[-1]
    rows = {visit: _measure_track(track, visit, pairs.get((first, visit))) for visit in visits}
    candidates = [visit for visit in visits[:-1] if track.get_observations(visit)] or [previous]
    nadir = min(candidates, key=lambda visit: (rows[visit]["enhancing_volume_ml"], rows[visit]["volume_ml"]))

    def compare_with(visit: Visit) -> LesionChange:
        before, after = rows[visit], rows[last]
        return {
            "visit": visit.number,
            "volume_percent": compute_change_percent(before["volume_ml"], after["volume_ml"]),
            "enhancing_volume_percent": compute_change_percent(
                before["enhancing_volume_ml"], after["enhancing_volume_ml"]
            ),
            "diameter_product_percent": compute_change_percent(
                before["diameter_product_mm2"], after["diameter_product_mm2"]
            ),
            "ktrans": pairs[visit, last].measure_paired_change([track], limits),
        }

    changes = {visit: compare_with(visit) for visit in {first, previous, nadir}}
    part_counts = [count for visit in visits if (count := len(track.get_observations(visit)))]
    state, note = track.classify_state(visits), ""
    is_unsegmented = all(observation.is_focus for observation in track.observations)
    if state != "persistent":
        absent = [visit for visit in visits if not track.get_observations(visit)][-1]
        observation = track.observations[-1]
        indices = np.argwhere(observation.lesion.primary.voxels)
        did_enhance = sample_enhancement(absent, observation.visit.grid.to_lps(indices))
        if did_enhance and observation.lesion.is_enhancing:
            note = f"This tissue enhances at visit {absent.number} too, where it is not outlined."
            state = "persistent" if is_unsegmented else state
        elif did_enhance is None:
            note = f"Its position is outside the DCE slab of visit {absent.number}."
    return {
        "id": number,
        "state": state,
        "side": track.observations[0].lesion.side,
        "centroid_lps_mm": track.center_mm.round(2).tolist(),
        "first_visit": track.observations[0].visit.number,
        "merged": any(after < before for before, after in pairwise(part_counts)),
        "split": any(after > before for before, after in pairwise(part_counts)),
        "unsegmented": is_unsegmented,
        "new_enhancement_ml": measure_new_enhancement_ml(track, previous, last),
        "note": note,
        "visits": list(rows.values()),
        "changes": {"first": changes[first], "previous": changes[previous], "nadir": changes[nadir]},
    }


def _measure_track(track: Track, visit: Visit, pair: VisitPair | None) -> LesionVisit:
    observations = track.get_observations(visit)
    diameters_mm = [item.lesion.diameters.lengths_mm.round(1) for item in observations if item.lesion.diameters]
    values = visit.result.measured_maps["Ktrans"].array[track.get_voxels(visit, "primary")]
    ktrans = float(np.nanmedian(values.astype(float))) if np.isfinite(values).any() else None
    return {
        "visit": visit.number,
        "lesion_ids": [item.lesion.id for item in observations if not item.is_focus],
        "focus_ids": [item.lesion.id for item in observations if item.is_focus],
        "volume_ml": sum(item.lesion.whole.volume_ml for item in observations),
        "enhancing_volume_ml": sum(item.lesion.enhancing.volume_ml for item in observations),
        "diameters_mm": max(diameters_mm, key=lambda pair: float(pair.prod()), default=np.zeros(2)).tolist(),
        "diameter_product_mm2": float(sum(lengths_mm.prod() for lengths_mm in diameters_mm)),
        "ktrans": ktrans,
        "standardized_ktrans": ktrans and ktrans * (pair.standards.compute_factor(track.center_mm) if pair else 1),
    }


def _iter_region_changes(first: Visit, last: Visit) -> Iterator[ChangeRow]:
    """Yield each region's numbers as measured. They have no verdict, since no limit was measured for them."""
    earlier_regions, later_regions = (visit.result.measurements.findings["regions"] for visit in (first, last))
    for key in (key for key in earlier_regions if key in later_regions):
        earlier, later = earlier_regions[key], later_regions[key]
        entries = [("volume_ml", "", "ml"), ("enhancing_fraction", "", "fraction")]
        entries += [
            (name, statistic, quantity.unit)
            for name, quantity in QUANTITIES.items()
            if name in earlier and name in later
            for statistic in ("median", "mean", "p90")
        ]
        for name, statistic, unit in entries:
            before, after = (region[name][statistic] if statistic else region[name] for region in (earlier, later))
            yield {
                "region": key,
                "quantity": name,
                "statistic": statistic,
                "unit": unit,
                "before": before,
                "after": after,
                "change_percent": compute_change_percent(before, after),
                "verdict": None,
            }


def _iter_warnings(visits: Sequence[Visit], rows: Sequence[VisitSummary]) -> Iterator[str]:
    for visit, row in zip(visits[1:], rows[1:], strict=True):
        if not visit.is_registered:
            yield f"Visit {visit.number} could not be registered, so its lesions are matched by its headers' positions."
        if row["vp_ratio"] is None:
            yield f"Visit {visit.number} shares too little normal brain with visit 1, so its Ktrans is as measured."
        elif not 1 / MAX_UNREMARKED_FACTOR < row["factor"] < MAX_UNREMARKED_FACTOR:
            yield (
                f"Normal brain puts the Ktrans of visit {visit.number} on the scale of visit 1 only with a factor of "
                f"{row['factor']:.2f}. Check the input function and T1 of both."
            )
    for earlier, later in pairwise(visits):
        visits_text = "the visits" if len(visits) == 2 else f"visits {earlier.number} and {later.number}"
        yield from iter_protocol_differences(earlier.result, later.result, visits_text)
    for visit in visits:
        yield from (f"Visit {visit.number}: {warning}" for warning in visit.result.summary["warnings"])
