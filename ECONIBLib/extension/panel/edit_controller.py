"""The section in which masks are edited and the edits are stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import qt

from ECONIBLib.core.regions import ENHANCING, REFERENCE, SUBREGION_LABELS, TUMOR, VESSEL
from ECONIBLib.extension.logic import Logic
from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.panel.display import DisplayBox
from ECONIBLib.extension.panel.job_runner import JobRunner
from ECONIBLib.extension.panel.lesion_table import TableRow
from ECONIBLib.extension.panel.result_controller import ResultController
from ECONIBLib.extension.panel.segment_editor import EmbeddedEditor
from ECONIBLib.extension.scene.attributes import BOLUS_LABEL, REGIONS_ROLE, SCAN_LABELS, TUMOR_ROLE, VESSEL_ROLE
from ECONIBLib.extension.scene.geometry import convert_from_world_ras
from ECONIBLib.extension.scene.placement import PointPlacement

if TYPE_CHECKING:
    from ECONIBLib.extension.scene.analysis import Analysis
    from ECONIBLib.imaging.grid import Volume

# By segment ID: the button's text and the role of the segment's node.
EDITABLE_SEGMENTS = {
    ENHANCING.key: ("Enhancing", TUMOR_ROLE),
    "edema": ("Oedema", TUMOR_ROLE),
    TUMOR.key: ("Tumour", TUMOR_ROLE),
    VESSEL.key: ("Vessel", VESSEL_ROLE),
    REFERENCE.key: ("Reference", REGIONS_ROLE),
}
_CONTRAST_SCANS = SCAN_LABELS["t1c"], SCAN_LABELS["dce"]
_FLUID_SCANS = SCAN_LABELS["flair"], SCAN_LABELS["t2"]
# The scans on which a segment is best drawn, in order of preference. Others are drawn on the scan that is shown.
PREFERRED_SCANS = {
    ENHANCING.key: _CONTRAST_SCANS,
    "non_enhancing": _CONTRAST_SCANS,
    "edema": _FLUID_SCANS,
    TUMOR.key: _FLUID_SCANS,
    VESSEL.key: (BOLUS_LABEL,),
}
DEFAULT_SPHERE_DIAMETER_MM = 10


class EditController:
    """`get_settings` returns the form's values for an analysis."""

    def __init__(
        self,
        logic: Logic,
        runner: JobRunner,
        display: DisplayBox,
        results: ResultController,
        get_settings: Callable[[Analysis], dict[str, Any]],
    ) -> None:
        self._logic, self._runner, self._display, self._results = logic, runner, display, results
        self._get_settings = get_settings
        self.editor = EmbeddedEditor(logic.host, self._show_scan_for)
        self.placement_timer = widgets.create_debounce_timer(0, partial(results.run_action, self._add_sphere))
        self._placement = PointPlacement(self.placement_timer.start)  # its node cannot be removed within its event
        self._undo_labels: Volume | None = None  # the tumour before the last accepted or rejected lesion
        self._expected_labels: Volume | None = None  # and after it
        self.segment_buttons = {
            key: widgets.create_button(
                text, f"Paint the {text.lower()} mask.", partial(results.run_action, partial(self._edit_segment, key))
            )
            for key, (text, _) in EDITABLE_SEGMENTS.items()
        }
        self.done = widgets.create_button("Done: back to the map", "Close the editor.", self.finish_editing)
        self.sphere = widgets.create_button(
            "Sphere", "Then click its centre in a view.", partial(results.run_action, self._place_sphere)
        )
        self.diameter = qt.QSpinBox()
        self.diameter.setRange(2, 100)
        self.diameter.suffix, self.diameter.value, self.diameter.toolTip = (
            " mm",
            DEFAULT_SPHERE_DIAMETER_MM,
            "Diameter.",
        )
        self.new_region = widgets.create_button(
            "New region", "Paint a region of interest.", partial(results.run_action, self._add_region)
        )
        self.undo = widgets.create_button(
            "Undo", "Undo the last Accept or Reject.", partial(results.run_action, self._undo_row_action)
        )
        self.refit = widgets.create_button(
            "Refit", "Store the edits, and apply the settings.", partial(results.run_action, self.refit_analysis)
        )
        self.restore = widgets.create_button(
            "Restore mask", "Return to the first tumour mask.", partial(results.run_action, self._restore)
        )
        self.widget = widgets.create_section(
            "Edit",
            widgets.create_row(*self.segment_buttons.values()),
            widgets.create_row(self.sphere, self.diameter, self.new_region),
            widgets.create_row(self.refit, self.undo, self.restore),
            self.done,
            self.editor.widget,
            is_collapsed=False,
        )
        self._edited_analysis: Analysis | None = None

    def update_buttons(self) -> None:
        """Show and enable what applies to the selected analysis."""
        analysis, edits, is_busy = self._results.analysis, self._results.edits, self._runner.status.is_busy
        if analysis is not self._edited_analysis:
            self.close_editor()
            self._edited_analysis, self._undo_labels = analysis, None
        self.widget.visible, self.done.visible = bool(analysis), self.editor.is_open
        if analysis:
            keys = {segment.key for segment in analysis.result.tumor.segments} | {VESSEL.key, REFERENCE.key}
            for key, button in self.segment_buttons.items():
                button.visible = key in keys
            is_edited = analysis.result.tumor.origin == "edited" or bool(edits and "tumor" in edits.groups)
            self.refit.enabled, self.restore.enabled = not is_busy, is_edited and not is_busy
            self.undo.enabled = self._can_undo()

    def close_editor(self) -> None:
        """Leave place mode, and detach the editor from the analysis. The views are not changed."""
        self._placement.finish()
        self.editor.release_segmentation()
        self.done.visible = False

    def finish_editing(self) -> None:
        """Close the editor, and show the map and the 3D surfaces again."""
        was_open = self.editor.is_open
        self._placement.finish()
        self.editor.close()
        self.done.visible = False
        if was_open and (analysis := self._results.analysis):
            from ECONIBLib.extension.scene.result_nodes import set_surfaces_enabled

            self._results.box.warnings_section.collapsed = False
            self._display.resume_map()
            set_surfaces_enabled(analysis, True)

    def apply_row_action(self, row: TableRow) -> None:
        """Accept a focus, reject a lesion, or remove a ROI."""
        from ECONIBLib.extension.scene import lesion_edits

        analysis, edits = self._results.analysis, self._results.edits
        if not (analysis and edits) or self._results.edit_timer.active:  # the row may no longer match the mask
            return
        with self._runner.report_errors():
            if row.lesion:
                change_labels = lesion_edits.accept_focus if row.category == "focus" else lesion_edits.reject_lesion
                self._set_tumor(analysis, change_labels(edits, row.lesion), edits.tumor_labels)
            else:
                lesion_edits.remove_roi(analysis, row.name)

    def store_edits(self, analyses: Sequence[Analysis], on_stored: Callable[[], object], dicom: bool = False) -> None:
        """Call `on_stored` once the stored results match the scene's masks, after the refits that this takes."""
        for index, analysis in enumerate(analyses):
            if self._logic.has_pending_edits(analysis) or (dicom and not self._logic.has_dicom(analysis)):

                def on_refitted(refitted: Analysis, remaining: Sequence[Analysis] = analyses[index + 1 :]) -> None:
                    self._show_refitted(refitted)
                    self.store_edits(remaining, on_stored, dicom)

                self._run_refit(analysis, analysis.settings, on_refitted, dicom=dicom)
                return
        on_stored()

    def refit_analysis(self, analysis: Analysis) -> None:
        """Store the edits of `analysis`, with the form's settings."""
        self._run_refit(analysis, self._get_settings(analysis), self._show_refitted)

    def _edit_segment(self, key: str, analysis: Analysis, role: str = "") -> None:
        from ECONIBLib.extension.scene.result_nodes import ensure_nodes, set_surfaces_enabled

        role = role or EDITABLE_SEGMENTS[key][1]
        if not all(map(analysis.node, (TUMOR_ROLE, VESSEL_ROLE, REGIONS_ROLE))):  # the user deleted one
            self._results.select_analysis(analysis, self._display.map.currentData)
        node = analysis.node(role)
        assert node
        if not node.GetSegmentation().GetSegment(key):
            segment = next(
                segment for segment in (*analysis.result.tumor.segments, VESSEL, REFERENCE) if segment.key == key
            )
            node.GetSegmentation().AddEmptySegment(segment.key, segment.name, segment.color)
        self._placement.finish()
        set_surfaces_enabled(analysis, False)
        self._results.box.warnings_section.collapsed = True
        self.editor.open_segment(node, ensure_nodes(analysis)[self._select_scan(key)], key)
        self._show_scan_for(key)
        self.done.visible = True

    def _select_scan(self, key: str) -> str:
        labels = [label for label in PREFERRED_SCANS.get(key, ()) if self._display.background.findData(label) >= 0]
        return labels[0] if labels else str(self._display.background.currentData)

    def _show_scan_for(self, key: str) -> None:
        """The tumour's segments exclude each other; a ROI may overlap any."""
        label = self._select_scan(key)
        self.editor.set_source(self._display.get_scan(label), overwrites_others=key in SUBREGION_LABELS)
        self._display.show_scan_alone(label)

    def _add_region(self, analysis: Analysis) -> None:
        from ECONIBLib.extension.scene.lesion_edits import add_roi

        segment = add_roi(analysis, "Region")
        self._results.select_row(segment.name)
        self._edit_segment(segment.key, analysis, REGIONS_ROLE)

    def _place_sphere(self, analysis: Analysis) -> None:
        self.finish_editing()
        self._placement.start()

    def _add_sphere(self, analysis: Analysis) -> None:
        from ECONIBLib.extension.scene.lesion_edits import add_roi

        if position_ras_mm := self._placement.finish():
            center_lps_mm = convert_from_world_ras(analysis.node("Ktrans"), position_ras_mm)
            self._results.select_row(add_roi(analysis, "Sphere", center_lps_mm, self.diameter.value).name)

    def _set_tumor(self, analysis: Analysis, labels: Volume, undo_labels: Volume | None) -> None:
        from ECONIBLib.extension.scene.masks import write_tumor

        write_tumor(analysis, labels)
        self._undo_labels, self._expected_labels = undo_labels, labels
        self._results.select_row("")
        self._results.update_statistics()

    def _can_undo(self) -> bool:
        """An undo after a further stroke would discard that stroke too."""
        edits = self._results.edits
        expected = self._expected_labels
        if edits and self._undo_labels and expected and not np.array_equal(edits.tumor_labels.array, expected.array):
            self._undo_labels = None
        return bool(edits and self._undo_labels)

    def _undo_row_action(self, analysis: Analysis) -> None:
        if self._undo_labels:
            self._set_tumor(analysis, self._undo_labels, None)

    def _restore(self, analysis: Analysis) -> None:
        if self._logic.host.confirm("Discard the edits of the tumour, and return to its first mask?"):
            self._run_refit(analysis, analysis.settings, self._show_refitted, restore_mask=True)

    def _run_refit(
        self, analysis: Analysis, settings: dict[str, Any], on_success: Callable[[Analysis], None], **flags: bool
    ) -> None:
        self._runner.run_job(
            lambda: self._logic.start_refit(analysis, settings, **flags), on_success, [analysis.parameter_node]
        )

    def _show_refitted(self, analysis: Analysis) -> None:
        if analysis is self._results.analysis:
            self._results.select_analysis(analysis, self._display.map.currentData)
            self.finish_editing()
            self._display.resume_map()
