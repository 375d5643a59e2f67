"""Show the selected analysis, and keep its numbers in step with the masks in the scene."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ECONIBLib.core.errors import InputError
from ECONIBLib.extension.logic import Logic
from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.panel.display import DEFAULT_MAP, DisplayBox
from ECONIBLib.extension.panel.job_runner import JobRunner
from ECONIBLib.extension.panel.lesion_table import LesionTable, TableRow, describe_row, list_rows
from ECONIBLib.extension.panel.results import ResultBox
from ECONIBLib.extension.scene import views
from ECONIBLib.extension.scene.attributes import REGIONS_ROLE, TUMOR_ROLE, VESSEL_ROLE
from ECONIBLib.extension.scene.geometry import convert_to_world_ras, find_central_position
from ECONIBLib.extension.scene.observers import ObserverGroup
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.outputs.findings import get_ktrans_interval

if TYPE_CHECKING:
    from ECONIBLib.extension.scene.analysis import Analysis
    from ECONIBLib.extension.scene.charts import MeanCurve
    from ECONIBLib.extension.scene.edits import Edits

EDIT_DELAY_MS = 20  # one stroke sends several events
CURSOR_INTERVAL_MS = 25


class ResultController:
    """`on_changed` is called after the selection or the edits have changed; `on_row_action` for a row's last cell."""

    def __init__(
        self,
        logic: Logic,
        runner: JobRunner,
        display: DisplayBox,
        get_settings: Callable[[Analysis], dict[str, Any]],
        on_analysis_picked: Callable[[Analysis], None],
        on_row_action: Callable[[TableRow], None],
        on_changed: Callable[[], None],
    ) -> None:
        self._logic, self._runner, self._display = logic, runner, display
        self._get_settings, self._on_analysis_picked, self._on_changed = get_settings, on_analysis_picked, on_changed
        self.box = ResultBox(LesionTable(self._on_row_selected, on_row_action), self._on_analysis_activated)
        self.analysis: Analysis | None = None
        self.edits: Edits | None = None  # None while the masks cannot be read
        self.edit_timer = widgets.create_debounce_timer(EDIT_DELAY_MS, self.update_statistics)
        self.cursor_timer = widgets.create_debounce_timer(CURSOR_INTERVAL_MS, self._show_voxel)
        self._observers, self._cursor_ras_mm = ObserverGroup(), [0.0] * 3
        self._mean_curve: MeanCurve | None = None
        self._selected_row_name = ""  # empty for the primary region of all lesions

    def select_analysis(self, analysis: Analysis | None, map_name: str = DEFAULT_MAP) -> None:
        """Show `analysis` in the panel, with `map_name` selected. The views are not changed."""
        self._observers.clear()
        self.edit_timer.stop()
        is_same = analysis is self.analysis
        self._selected_row_name = self._selected_row_name if is_same else ""
        self.analysis = self.edits = self._mean_curve = None
        if not analysis:
            self._display.set_scans({})
        else:
            with self._runner.report_errors():
                self._load_analysis(analysis, map_name, self._display.background.currentData if is_same else "")
        for section in (self.box.section, self.box.statistics_section, self.box.voxel):
            section.visible = bool(self.analysis)
        self.list_analyses()
        self.update_statistics()

    def show_in_views(self) -> None:
        """Show the selected analysis in the views; if there is none, hide the outlines and charts of all."""
        if self.analysis and self.edits:
            from ECONIBLib.extension.scene.result_nodes import show_analysis

            self._display.resume_map()
            show_analysis(self.analysis, self.edits.measurements, self._logic.host.fit_views)
        elif not self.analysis:
            views.hide_results()

    def list_analyses(self) -> None:
        """List the scene's analyses."""
        items = [(analysis.label, analysis.parameter_node.GetID()) for analysis in self._logic.analyses()]
        self.box.show_analyses(items, self.analysis.parameter_node.GetID() if self.analysis else "")

    def run_action(self, action: Callable[[Analysis], None]) -> None:
        """Apply `action` to the selected analysis, if there is one, and report its errors."""
        if self.analysis:
            with self._runner.report_errors():
                self._runner.status.show_message("")
                action(self.analysis)

    def select_row(self, name: str) -> None:
        """Make the row `name` the subject of the histograms from the next update on."""
        self._selected_row_name = name

    def update_statistics(self) -> None:
        """Read the masks, and show the statistics of the stored maps in them."""
        self.edit_timer.stop()
        if analysis := self.analysis:
            from ECONIBLib.extension.scene import charts, result_nodes
            from ECONIBLib.extension.scene.edits import Edits

            try:
                self.edits = Edits.read(analysis)
            except InputError as error:  # a mask is under a transform that is not linear
                self.edits = None
                self.box.show_notice(widgets.format_message(error.diagnostic), is_outdated=True)
            else:
                measurements = self.edits.measurements
                rows = list_rows(measurements)
                selected_row = next((row for row in rows if row.name == self._selected_row_name), None)
                self.box.lesions.set_rows(rows, selected_row)
                self.box.show_findings(measurements.findings)
                self._show_row(selected_row)
                charts.show_statistics(analysis, measurements)
                result_nodes.show_findings(analysis, measurements)
                self.update_notice()
        self._on_changed()

    def update_notice(self) -> None:
        """Say whether a refit is needed, and why."""
        if not (self.analysis and self.edits):
            return
        settings = None
        with suppress(InputError):
            settings = self._get_settings(self.analysis)
        if "vessel" in self.edits.groups:
            self.box.show_notice("Out of date: the vessel was edited, which changes every value. Click Refit.", True)
        elif voxel_count := self.edits.count_unfitted_voxels():
            text = f"{voxel_count:,} voxels lie outside the fitted region, and are not in these values. Click Refit."
            self.box.show_notice(text, True)
        elif settings != self.analysis.settings:
            self.box.show_notice("The settings were changed. Click Refit to apply them.", False)
        else:
            text = "These values follow your edit. Refit stores it, and so does any export."
            self.box.show_notice(text * bool(self.edits.groups), False)

    def _load_analysis(self, analysis: Analysis, map_name: str, scan_label: str) -> None:
        from ECONIBLib.extension.scene import result_nodes

        self._display.set_scans(result_nodes.ensure_nodes(analysis), scan_label)
        get_map_node = partial(result_nodes.ensure_map_node, analysis)
        self._display.set_maps(result_nodes.list_map_names(analysis), get_map_node, map_name)
        self.box.show_summary(analysis.result.summary, analysis.label)
        nodes = map(analysis.node, (TUMOR_ROLE, VESSEL_ROLE, REGIONS_ROLE))
        self._observers.observe_segmentations(nodes, self.edit_timer.start)
        self._observers.observe_cursor(self._on_cursor_moved)
        self.analysis = analysis

    def _on_analysis_activated(self, node_id: str) -> None:
        for analysis in self._logic.analyses():
            if analysis.parameter_node.GetID() == node_id:
                self._on_analysis_picked(analysis)

    def _show_row(self, row: TableRow | None) -> None:
        """Without a row, the charts are of the primary region, and the details of the first lesion."""
        from ECONIBLib.extension.scene import charts

        assert self.analysis and self.edits
        primary, rows = self.edits.measurements.primary, self.box.lesions.rows
        region, title = (row.region, row.title) if row else (primary, primary.name)
        self._mean_curve = charts.show_region(self.analysis, region, title)
        interval = get_ktrans_interval(self.analysis.result.summary)
        widgets.set_label_text(self.box.details, describe_row(row or rows[0], interval) if rows else "")

    def _on_row_selected(self, row: TableRow, is_hot_spot: bool) -> None:
        if not (self.analysis and self.edits):
            return
        self._selected_row_name = row.name
        self._show_row(row)
        hot_spot = row.summary["Ktrans"].get("hot_spot") if is_hot_spot else None
        position_lps_mm = find_central_position(Volume(row.region.voxels, self.analysis.result.aligned.dce.grid))
        position_lps_mm = hot_spot["position_lps_mm"] if hot_spot else position_lps_mm
        if position_lps_mm is None:  # outside the DCE slab
            position_lps_mm = row.summary.get("centroid_lps_mm")
        if position_lps_mm is not None:
            views.jump_to(convert_to_world_ras(self.analysis.node("Ktrans"), position_lps_mm))

    def _on_cursor_moved(self, position_ras_mm: list[float]) -> None:
        self._cursor_ras_mm = position_ras_mm
        if not self.cursor_timer.active:
            self.cursor_timer.start()

    def _show_voxel(self) -> None:
        if self.analysis and self._mean_curve and self.analysis.node("Ktrans"):
            from ECONIBLib.extension.scene import charts

            with suppress(InputError):  # the maps are under a transform that is not linear
                self.box.voxel.text = charts.show_voxel(self.analysis, self._cursor_ras_mm, self._mean_curve)
