"""The table of lesions, unsegmented foci, ROIs and the reference region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ECONIBLib.analysis.summary_schema import RegionSummary
from ECONIBLib.core.regions import ENHANCING, REFERENCE
from ECONIBLib.extension.panel import widgets
from ECONIBLib.outputs.findings import (
    NO_VALUE,
    format_diameters,
    format_lesion_name,
    format_number,
    get_hot_spot,
)

if TYPE_CHECKING:
    from ECONIBLib.analysis.lesions import Lesion
    from ECONIBLib.analysis.measurements import Measurements
    from ECONIBLib.analysis.regions import Region

type RowCategory = Literal["lesion", "focus", "roi", "reference"]

HEADER = ("", "Volume\n(ml)", "Enhancing\n(ml)", "Ktrans\n(1/min)", "Hot spot\n(1/min)", "vp /\nref.", "")
HOT_SPOT_COLUMN, ACTION_COLUMN = 4, 6
ACTION_TEXTS: dict[RowCategory, str] = {"lesion": "Reject", "focus": "Accept", "roi": "Remove", "reference": ""}
MAX_VISIBLE_ROWS = 6
MAX_NAME_LENGTH = 18


@dataclass(frozen=True, eq=False)
class TableRow:
    """One row, with the voxels that its statistics are of."""

    category: RowCategory
    name: str
    region: Region
    summary: RegionSummary
    lesion: Lesion | None = None

    @property
    def title(self) -> str:
        """The name, and which part of a lesion is measured."""
        return self.name + ", enhancing" * (self.category == "lesion" and self.region.key == ENHANCING.key)


def list_rows(measurements: Measurements) -> list[TableRow]:
    """Return the lesions, the foci, the ROIs, and the reference region unless it is empty."""
    findings, reference = measurements.findings, measurements.regions[REFERENCE.key]
    rows = [
        TableRow("lesion", format_lesion_name(summary), lesion.primary, summary, lesion)
        for lesion, summary in zip(measurements.lesions, findings["lesions"], strict=True)
    ]
    rows += [
        TableRow("focus", f"Focus {focus.id}", focus.primary, summary, focus)
        for focus, summary in zip(measurements.foci, findings["foci"], strict=True)
    ]
    rows += [TableRow("roi", name, region, findings["rois"][name]) for name, region in measurements.rois.items()]
    return rows + [TableRow("reference", "Reference", reference, findings["regions"][REFERENCE.key])] * bool(
        reference.volume_ml
    )


def describe_row(row: TableRow, ktrans_interval: Sequence[float] | None) -> str:
    """Return the statistics of `row` that the table has no room for. `ktrans_interval` holds two factors."""
    summary, ktrans = row.summary, row.summary["Ktrans"]
    bounds = [format_number(ktrans["median"] * factor) for factor in ktrans_interval or () if ktrans["median"]]
    texts = [
        f"Ktrans {format_number(ktrans['median'])}" + f" (systematic interval {'–'.join(bounds)})" * bool(bounds),
        f"p90 {format_number(ktrans['p90'])}",
        *(f"{name} {format_number(summary[name]['median'])}" for name in ("ve", "vp")),
        *([f"{format_diameters(summary['diameters_mm'])} mm"] if any(summary.get("diameters_mm", ())) else []),
    ]
    name = format_lesion_name(summary, is_focus=True) if row.category == "focus" else row.title
    return f"{name}{' (uncertain)' * bool(summary.get('uncertain'))}: {', '.join(texts)}."


class LesionTable:
    """A click on a row calls `on_selected`, with whether it was on the hot spot; one on its last cell, `on_action`."""

    def __init__(self, on_selected: Callable[[TableRow, bool], None], on_action: Callable[[TableRow], None]) -> None:
        self._on_selected, self._on_action = on_selected, on_action
        self.rows: list[TableRow] = []
        self.widget = widgets.create_table()
        self.widget.toolTip = (
            "Medians; of a lesion's enhancing part if it has one. Click a row or a hot spot to see it."
        )
        self.widget.wordWrap = False
        self.widget.horizontalHeader().minimumSectionSize = 24
        self.widget.connect("cellClicked(int,int)", self._on_cell_clicked)

    def set_rows(self, rows: list[TableRow], selected_row: TableRow | None) -> None:
        """Replace the content."""
        self.rows = rows
        widgets.set_rows(self.widget, [HEADER, *map(_format_cells, rows)], MAX_VISIBLE_ROWS)
        for index in range(len(rows)):
            for column in (HOT_SPOT_COLUMN, ACTION_COLUMN):
                item = self.widget.item(index, column)
                font = item.font()
                font.setUnderline(item.text() != NO_VALUE)
                item.setFont(font)
        self.widget.clearSelection()
        if selected_row:
            self.widget.selectRow(rows.index(selected_row))

    def _on_cell_clicked(self, index: int, column: int) -> None:
        row = self.rows[index]
        if column == ACTION_COLUMN and ACTION_TEXTS[row.category]:
            self._on_action(row)
        else:
            self._on_selected(row, column == HOT_SPOT_COLUMN)


def _format_cells(row: TableRow) -> list[str]:
    summary = row.summary
    name = f"{row.name}{'?' * summary['uncertain']}, {summary['side']}" if row.lesion else row.name
    enhancing_ml = summary.get("enhancing_volume_ml")
    return [
        name if row.lesion or len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…",
        format_number(summary["volume_ml"], 1),
        "none" if enhancing_ml == 0 else format_number(enhancing_ml, 1),
        format_number(summary["Ktrans"]["median"]),
        format_number(get_hot_spot(summary, "Ktrans")),
        format_number(summary["vp"]["relative"], 1),
        ACTION_TEXTS[row.category],
    ]
