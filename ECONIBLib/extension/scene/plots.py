"""Table and chart nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import slicer
import vtk

from ECONIBLib.extension.scene.attributes import Node
from ECONIBLib.imaging.grid import Array

type NodeFactory = Callable[[str, str], Node]  # returns the node of a role, after creating it with a class name

DATA_COLOR = (0.11, 0.3, 0.55)
LINE_COLORS = {"fit": (0.85, 0.3, 0.1), "mean": (0.1, 0.6, 0.3)}


def set_text_table(node: Node, rows: Sequence[Sequence[str]]) -> None:
    """Fill a table node; the first of `rows` is its header."""
    with slicer.util.NodeModify(node):
        node.RemoveAllColumns()
        for name, *cells in zip(*rows, strict=True):
            column = vtk.vtkStringArray()
            column.SetName(name)
            for cell in cells:
                column.InsertNextValue(cell.replace("\n", ", "))
            node.AddColumn(column)
        node.SetUseColumnTitleAsColumnHeader(True)


def set_chart(
    ensure_node: NodeFactory, role: str, title: str, axis_titles: tuple[str, str], x: Array, traces: Mapping[str, Array]
) -> None:
    """Fill the chart of `role`. Each trace has the shape of `x`; "fit" and "mean" are lines, "measured" dots."""
    table, chart = (
        ensure_node(f"{role} table", "vtkMRMLTableNode"),
        ensure_node(f"{role} chart", "vtkMRMLPlotChartNode"),
    )
    columns = [np.nan_to_num(np.asarray(values, float)) for values in (x, *traces.values())]
    slicer.util.updateTableFromArray(table, columns, [axis_titles[0], *traces])
    with slicer.util.NodeModify(chart):
        chart.RemoveAllPlotSeriesNodeIDs()
        for name, values in traces.items():
            series = ensure_node(f"{role} {name}", "vtkMRMLPlotSeriesNode")
            series.SetAndObserveTableNodeID(table.GetID())
            series.SetXColumnName(axis_titles[0])
            series.SetYColumnName(name)
            series.SetPlotType(
                series.PlotTypeScatter if name in (*LINE_COLORS, "measured") else series.PlotTypeScatterBar
            )
            series.SetLineStyle(series.LineStyleNone if name == "measured" else series.LineStyleSolid)
            series.SetMarkerStyle(series.MarkerStyleCircle if name == "measured" else series.MarkerStyleNone)
            series.SetColor(*LINE_COLORS.get(name, DATA_COLOR))
            if np.isfinite(values).any():
                chart.AddAndObservePlotSeriesNodeID(series.GetID())
        chart.SetTitle(title)
        chart.SetTitleFontSize(14)
        chart.SetXAxisTitle(axis_titles[0])
        chart.SetYAxisTitle(axis_titles[1])
        chart.SetLegendVisibility(False)
