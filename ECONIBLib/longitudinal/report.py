"""The PDF of a comparison."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from reportlab.platypus import Flowable, KeepTogether, Spacer

from ECONIBLib.core.quantities import CHANGE_SCALE, ColorScale
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.longitudinal.change import Comparison
from ECONIBLib.longitudinal.tracking import Track
from ECONIBLib.longitudinal.visits import Visit
from ECONIBLib.outputs.change_tables import (
    format_change_table,
    format_change_verdict,
    format_lesion_changes,
    format_lesion_history,
    format_track_name,
    format_visit_table,
)
from ECONIBLib.outputs.comparison_schema import ComparisonSummary
from ECONIBLib.outputs.pdf.charts import TRACE_COLORS, Trace, create_chart
from ECONIBLib.outputs.pdf.document import (
    CONTENT_WIDTH,
    create_grid,
    create_table,
    create_warning_box,
    format_patient,
    write_document,
)
from ECONIBLib.outputs.pdf.figures import SliceGrid
from ECONIBLib.outputs.pdf.fonts import create_paragraph
from ECONIBLib.outputs.renderer import ResultRenderer, SliceFigure, fit_color_scale
from ECONIBLib.outputs.slices import SliceView, select_slices

MAX_PICTURED_LESIONS, MAX_PICTURED_VISITS = 12, 6
SLICE_SIZE_PX = 280
type TrendKey = Literal["enhancing_volume_ml", "diameter_product_mm2", "standardized_ktrans"]
TRENDS: dict[TrendKey, tuple[str, str]] = {
    "enhancing_volume_ml": ("Enhancing volume", "ml"),
    "diameter_product_mm2": ("Product of diameters", "mm²"),
    "standardized_ktrans": ("Median Ktrans, standardised", "1/min"),
}


def write_report(path: Path, comparison: Comparison) -> None:
    """Write the verdict, each lesion's changes, trends and matched slices, and then the details."""
    summary = comparison.summary
    story = [
        *(create_paragraph(f"Visit {v.number}: {format_patient(v.result.patient)}") for v in comparison.visits),
        Spacer(0, 5),
        create_paragraph(format_change_verdict(summary), 9.5, bold=True),
        create_paragraph("These are measurements, and no diagnosis or response category.", 7),
        Spacer(0, 4),
        create_warning_box(summary["warnings"], "The protocol and the method agree, and all quality checks passed."),
        Spacer(0, 6),
    ]
    if summary["lesions"]:
        note = (
            "The last visit against earlier ones; the nadir is that with the smallest enhancing volume. Ktrans is the "
            "mean in the voxels that are tumour at both visits and enhance at either, standardised by normal brain."
        )
        story += [create_table(format_lesion_changes(summary), [2, 1.7, 0.8, 0.9, 0.9, 0.8, 2], 7)]
        story += [create_paragraph(note, 6.5), Spacer(0, 6), create_grid([list(_create_trends(summary))], 3)]
        story += _create_matched_slices(comparison)
        story += [Spacer(0, 6), create_table(format_lesion_history(summary), [2, 0.6, 1.3, 1, 1, 1, 1.1, 1.1], 7)]
    story += [Spacer(0, 8), create_table(format_visit_table(summary), [0.6, 0.6, 1.6, 1.2, 1.2, 1.2, 1.2], 7)]
    story += [Spacer(0, 8), create_table(format_change_table(summary), [1.6, 2, 1, 1, 1.2], 7)]
    write_document(path, f"Change over {len(comparison.visits)} visits", story)


def _create_trends(summary: ComparisonSummary) -> Iterator[Flowable]:
    days = [visit["days"] for visit in summary["visits"]]
    has_days = None not in days and len(set(days)) == len(days)
    times = np.array(days if has_days else [visit["number"] for visit in summary["visits"]], float)
    for key, (title, unit) in TRENDS.items():
        traces = [
            Trace(
                f"#{lesion['id']}", times, np.array([row[key] for row in lesion["visits"]], float), "line and markers"
            )
            for lesion in summary["lesions"][: len(TRACE_COLORS)]
        ]
        axis_labels = ("Days since the first visit" if has_days else "Visit", unit)
        yield create_chart(title, traces, axis_labels, (CONTENT_WIDTH / 3, 120), "Nothing enhances.", times.tolist())


def _create_matched_slices(comparison: Comparison) -> Iterator[Flowable]:
    """Yield for each lesion one plane of the head at each visit, with one colour scale, and the change of Ktrans."""
    visits = [comparison.visits[0], *comparison.visits[1:][1 - MAX_PICTURED_VISITS :]]
    renderers = {visit: ResultRenderer(visit.result) for visit in visits}
    factors = {visit: comparison.summary["visits"][visit.number - 1]["factor"] for visit in visits}
    values = [factors[v] * v.result.measured_maps["Ktrans"].array[renderers[v].reported_voxels] for v in visits]
    scale = max(
        (fit_color_scale("Ktrans", array) for array in values if len(array)), key=lambda x: x.high, default=None
    )
    scale = scale or fit_color_scale("Ktrans", values[0])
    cell_size = min(CONTENT_WIDTH / (len(visits) + 1), 118)
    for row, track in list(zip(comparison.summary["lesions"], comparison.tracks, strict=True))[:MAX_PICTURED_LESIONS]:
        views, columns = _create_matched_views(track, visits), []
        for visit in visits:
            measured_scale = replace(scale, high=scale.high / factors[visit])
            contrast, ktrans = renderers[visit].render_maps(views[visit], ["Ktrans"], {"Ktrans": measured_scale})
            columns.append((f"Visit {visit.number}", [contrast, replace(ktrans, scale=scale)]))
        anatomy = renderers[visits[-1]].render_anatomy(views[visits[-1]])
        change = _render_change(comparison, renderers[visits[0]], views[visits[0]], scale)
        columns.append((f"Visit {visits[-1].number}, and change", [anatomy, change]))
        title = create_paragraph(f"{format_track_name(row)}. {row['note']}", 8.5, bold=True)
        yield KeepTogether([Spacer(0, 4), title, SliceGrid(columns, cell_size)])


def _create_matched_views(track: Track, visits: Sequence[Visit]) -> dict[Visit, SliceView]:
    """The plane is the lesion's largest DCE slice at the last visit that shows it."""
    source = track.observations[-1].visit
    renderer = ResultRenderer(source.result)
    (view,) = renderer.create_views(select_slices(track.get_voxels(source, "primary"), renderer.grid, 1), SLICE_SIZE_PX)
    plane = source.transform_to_first(view.grid)
    return {visit: SliceView(plane.apply_transform(visit.from_first), view.letters) for visit in visits}


def _render_change(comparison: Comparison, first: ResultRenderer, view: SliceView, scale: ColorScale) -> SliceFigure:
    change, last = comparison.changes["Ktrans"], comparison.visits[-1]
    is_reported = first.reported_voxels | last.resample_nearest(
        ResultRenderer(last.result).reported_voxels, comparison.visits[0]
    )
    change_scale = replace(CHANGE_SCALE, low=-scale.high / 2, high=scale.high / 2)
    values = Volume(np.where(is_reported, change.array, np.nan), change.grid)
    image = view.overlay_map(view.render_scan(first.contrast_scan[1]), values, change_scale)
    return SliceFigure("Change", image, view.letters, change_scale)
