"""Page 1 of the report, which stands alone, and the pages of any lesions that do not fit on it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import batched

from reportlab.platypus import Flowable, PageBreak, Spacer

from ECONIBLib.analysis.statistics import compute_histogram
from ECONIBLib.analysis.summary_schema import Summary
from ECONIBLib.core.quantities import QUANTITIES
from ECONIBLib.core.regions import ENHANCING
from ECONIBLib.imaging.grid import Array
from ECONIBLib.outputs.findings import (
    format_finding,
    format_lesion_name,
    format_lesion_table,
    format_number,
    get_ktrans_interval,
)
from ECONIBLib.outputs.pdf.charts import Trace, create_chart
from ECONIBLib.outputs.pdf.document import (
    CONTENT_WIDTH,
    create_grid,
    create_table,
    create_warning_box,
    fit_first_page,
    format_patient,
)
from ECONIBLib.outputs.pdf.figures import SliceGrid
from ECONIBLib.outputs.pdf.fonts import create_paragraph
from ECONIBLib.outputs.renderer import ResultRenderer
from ECONIBLib.outputs.slices import select_slices
from ECONIBLib.outputs.tables import format_assumptions

LESIONS_PER_GRID = 3
SLICES_PER_LESION = {1: 5, 2: 3, 3: 2}  # by the number of lesions in a grid
MAX_PICTURED_LESIONS = 15
MAX_FIRST_PAGE_ROWS = 8
MIN_HISTOGRAM_FRACTION = 0.05  # of the region's voxels that have a value; fewer do not represent it
SLICE_SIZE_PX = 256
LESION_COLUMN_WIDTHS = (1.55, 0.7, 0.8, 0.95, 0.95, 1.3, 0.75, 1.35, 0.8, 0.7, 0.85)
ENHANCING_SOURCES = {"dce": "the DCE's late enhancement", "t1c": "post-contrast T1", "mask": "the given mask's label"}


def create_findings_pages(renderer: ResultRenderer) -> list[Flowable]:
    """Return the finding, the lesion table, slices of each lesion and the primary region's histograms."""
    result, measurements, summary = renderer.result, renderer.measurements, renderer.result.summary
    subjects = [
        (f"{format_lesion_name(row, is_focus)}, {lesion.side}", lesion.primary.voxels)
        for is_focus, rows, lesions in (
            (False, summary["lesions"], measurements.lesions),
            (True, summary["foci"], measurements.foci),
        )
        for row, lesion in zip(rows, lesions, strict=True)
        if lesion.primary.voxels.any()  # no DCE slice shows a lesion outside the slab
    ]
    if measurements.lesions:  # an unsegmented focus must not be left to a later page
        subjects.sort(key=lambda subject: not subject[0].startswith(("Lesion 1,", "Unsegmented focus 1,")))
    subjects = subjects or [("Slices through the DCE slab", measurements.primary.voxels)]
    grids = [
        _create_slice_grid(renderer, group) for group in batched(subjects[:MAX_PICTURED_LESIONS], LESIONS_PER_GRID)
    ]
    rows = format_lesion_table(summary)
    page = [
        create_paragraph(format_patient(result.patient), 9.5),
        Spacer(0, 5),
        create_paragraph(format_finding(summary), 10.5, bold=True),
        Spacer(0, 4),
        create_warning_box(summary["warnings"], "All quality checks passed."),
        Spacer(0, 5),
    ]
    if len(rows) > 1:
        page += [create_table(rows[: MAX_FIRST_PAGE_ROWS + 1], LESION_COLUMN_WIDTHS, 7), Spacer(0, 2)]
        page += [create_paragraph(_format_table_note(summary), 6.5), Spacer(0, 4)]
    overflow_note = f" {len(subjects) - LESIONS_PER_GRID} more lesions or foci follow on the next page." * (
        len(grids) > 1
    )
    figure_note = (
        "Maps are painted in the tumour and where tissue enhances, vessels included; values near zero are not."
    )
    page += [grids[0], create_paragraph(figure_note + overflow_note, 6.5), Spacer(0, 4)]
    if measurements.primary.voxels.any():
        page.append(create_grid([[_create_histogram(renderer, name) for name in ("Ktrans", "vp", "ve")]], 3))
    story = [fit_first_page([*page, create_paragraph(format_assumptions(summary), 6.5)])]
    if len(grids) > 1:
        story += [PageBreak(), *grids[1:]]
    if len(rows) > MAX_FIRST_PAGE_ROWS + 1:
        story.append(create_table(rows, LESION_COLUMN_WIDTHS, 7))
    return story


def _create_slice_grid(renderer: ResultRenderer, subjects: Sequence[tuple[str, Array]]) -> Flowable:
    slice_count, titles, slice_indices = SLICES_PER_LESION[len(subjects)], [], []
    for title, voxels in subjects:
        indices = select_slices(voxels, renderer.grid, slice_count)
        titles += [title, *[""] * (len(indices) - 1)]
        slice_indices += indices
    columns = []
    for title, view in zip(titles, renderer.create_views(slice_indices, SLICE_SIZE_PX), strict=True):
        contrast, *maps = renderer.render_maps(view, ("Ktrans", "vp"))
        columns.append((title, [contrast, renderer.render_anatomy(view), *maps]))
    return SliceGrid(columns, CONTENT_WIDTH / (slice_count * len(subjects)))


def _format_table_note(summary: Summary) -> str:
    source = ENHANCING_SOURCES[summary["regions"][ENHANCING.key]["source"]]
    interval = "No systematic interval was estimated."
    if factors := get_ktrans_interval(summary):
        interval = f"The systematic interval is the median × {factors[0]:.2f} to × {factors[1]:.2f}, from calibration."
    return (
        f"Ktrans and vp are medians inside the DCE slab. The enhancing part is from {source}; diameters are its "
        "longest perpendicular pair in one axial slice. The hot spot is the 0.5 ml sphere with the highest median. The "
        f"reference is normal-appearing white matter. {interval}"
    )


def _create_histogram(renderer: ResultRenderer, name: str) -> Flowable:
    region, summary = renderer.measurements.primary, renderer.result.summary
    statistics = summary["regions"][region.key][name]
    values = renderer.result.measured_maps[name].array[region.voxels]
    if statistics["voxels"] < MIN_HISTOGRAM_FRACTION * len(values):
        values = values[:0]
    legend = f"median {format_number(statistics['median'])}; {statistics['voxels']:,} voxels"
    bars = Trace(legend, *compute_histogram(values, name, renderer.scales[name].high), "bars")
    axis_labels = (f"{QUANTITIES[name].unit}; the last bar includes higher values", "Voxels")
    title, empty_text = f"{name} in the {region.name.lower()}", f"Hardly any voxel has a {name}."
    return create_chart(title, [bars], axis_labels, (CONTENT_WIDTH / 3, 104), empty_text)
