"""Line charts and histograms, on reportlab.graphics. Lengths are in points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from reportlab.graphics.charts.lineplots import LinePlot
from reportlab.graphics.shapes import Drawing, Group, String
from reportlab.graphics.widgets.markers import makeMarker
from reportlab.lib.colors import HexColor

from ECONIBLib.imaging.grid import Array
from ECONIBLib.outputs.pdf.fonts import BOLD_FONT, REGULAR_FONT

TRACE_COLORS = ("#d94d1a", "#1c4d8c", "#2a8c4a", "#8c3fa8", "#a8861c", "#4d4d4d")
MAX_MARKER_COUNT = 100
LABEL_SIZE_PT = 7


@dataclass(frozen=True, eq=False)
class Trace:
    """One data series of shape (n,). Points whose `y` is NaN are omitted."""

    name: str  # in the legend
    x: Array  # for bars, their n + 1 edges
    y: Array
    style: Literal["line", "markers", "line and markers", "bars"]

    def list_points(self) -> list[tuple[float, float]]:
        """Return the vertices to draw; for bars, those of their outline."""
        x, y = np.asarray(self.x, float), np.asarray(self.y, float)
        if self.style == "bars":
            x, y = np.repeat(x, 2), np.pad(np.repeat(y, 2), 1)
        points = list(zip(x[np.isfinite(y)].tolist(), y[np.isfinite(y)].tolist(), strict=True))
        return points[:: len(points) // MAX_MARKER_COUNT + 1] if self.style == "markers" else points


def create_chart(
    title: str,
    traces: Sequence[Trace],
    axis_labels: tuple[str, str],
    size: tuple[float, float],
    empty_text: str = "No values.",
    x_ticks: Sequence[float] = (),
) -> Drawing:
    """Return `traces` on one pair of axes, or `empty_text` if none has a value other than zero."""
    width, height = size
    drawing = Drawing(width, height, String(0, height - 10, title, fontName=BOLD_FONT, fontSize=8.5))
    drawn = [(index, trace, points) for index, trace in enumerate(traces) if (points := trace.list_points())]
    y_values = [y for *_, points in drawn for _, y in points]
    if not any(y_values):
        drawing.add(_create_label(0, height - 26, empty_text, "start"))
        return drawing

    plot = LinePlot()
    plot.x, plot.y, plot.width, plot.height = 38, 26, width - 52, height - 54
    plot.data = [points for *_, points in drawn]
    for axis in (plot.xValueAxis, plot.yValueAxis):
        axis.labels.fontName, axis.labels.fontSize, axis.labelTextFormat = REGULAR_FONT, LABEL_SIZE_PT, "%g"
        axis.strokeWidth, axis.strokeColor, axis.forceZero = 0.4, HexColor("#808080"), True
    plot.xValueAxis.tickDown = plot.yValueAxis.tickLeft = 3
    plot.xValueAxis.joinAxisMode = "bottom"
    if x_ticks:
        plot.xValueAxis.valueSteps, plot.xValueAxis.forceZero = list(x_ticks), False
        plot.xValueAxis.valueMin, plot.xValueAxis.valueMax = min(x_ticks), max(x_ticks)
    y_axis = plot.yValueAxis
    y_axis.visibleGrid, y_axis.gridStrokeColor, y_axis.rangeRound = True, HexColor("#dddddd"), "ceiling"
    legend_x = plot.x
    for row, (index, trace, _) in enumerate(drawn):
        line, color = plot.lines[row], HexColor(TRACE_COLORS[(index + (trace.style == "bars")) % len(TRACE_COLORS)])
        line.strokeColor, line.strokeWidth = None if trace.style == "markers" else color, 1
        if trace.style == "bars":
            line.inFill, line.fillColor, line.strokeWidth = True, color, 0
        if "markers" in trace.style:
            line.symbol = makeMarker("FilledCircle", size=2.6, fillColor=color, strokeColor=None)
        legend = _create_label(legend_x, height - 22, trace.name, "start")
        legend.fillColor, legend_x = color, legend.getEast() + 8
        drawing.add(legend)
    drawing.add(plot)
    drawing.add(_create_label(plot.x + plot.width / 2, 3, axis_labels[0]))
    drawing.add(Group(_create_label(0, 0, axis_labels[1]), transform=(0, 1, -1, 0, 7, plot.y + plot.height / 2)))
    return drawing


def _create_label(x: float, y: float, text: str, anchor: str = "middle") -> String:
    return String(x, y, text, fontName=REGULAR_FONT, fontSize=LABEL_SIZE_PT, textAnchor=anchor)
