"""A reviewer's edits: the numbers that follow them, and the refit that stores them."""

import csv
import json

import numpy as np
import pytest
from pypdf import PdfReader
from slicer import util

from ECONIBLib import InputError
from ECONIBLib.extension.panel.lesion_table import ACTION_COLUMN, HOT_SPOT_COLUMN
from ECONIBLib.imaging.files import read_volume
from ECONIBLib.imaging.grid import find_bounding_box
from Testing.support.desktop import (
    click_button,
    click_cell,
    open_result,
    read_lesion_table,
    type_setting,
    wait_until_idle,
)

VOLUME_COLUMN, KTRANS_COLUMN = 1, 3


def get_upper_half(analysis):
    return np.s_[int(np.median(np.nonzero(analysis.result.tumor.array)[0])) :]


def get_volume_ml(result):
    return result.summary["regions"]["tumor"]["volume_ml"]


def count_histogram_voxels(analysis):
    return util.arrayFromTableColumn(analysis.node("Ktrans histogram table"), "voxels").sum()


def test_numbers_follow_each_stroke_and_equal_those_of_the_refit(desktop, panel, analysis, result):
    notice, node_count = panel.results.box.notice, desktop.scene.GetNumberOfNodesByClass("vtkMRMLVolumeNode")
    original_row = read_lesion_table(panel)["Lesion 1"]
    click_button(panel, panel.editing.segment_buttons["tumor"])
    assert desktop.get_layers() == (analysis.node("anatomy"), None) and desktop.editor.has_shortcuts
    for change, is_edited in (
        (lambda: desktop.editor.paint(get_upper_half(analysis), erase=True), True),
        (desktop.editor.logic.Undo, False),
        (desktop.editor.logic.Redo, True),
        (desktop.editor.logic.Undo, False),
        (lambda: desktop.editor.paint(get_upper_half(analysis), erase=True), True),
    ):
        change()
        wait_until_idle(panel)
        assert bool(notice.text) == is_edited == (read_lesion_table(panel)["Lesion 1"] != original_row)
    live_findings, live_count = panel.results.edits.measurements.findings, count_histogram_voxels(analysis)
    with pytest.raises(InputError, match="Refit first"):
        panel.logic.export(analysis, desktop.directory / "export")

    click_button(panel, panel.exporting.report)  # stores the edit first
    stored = analysis.result
    assert notice.text == "" and stored.summary["segmentation"]["edited"]
    assert 0.3 < get_volume_ml(stored) / get_volume_ml(result) < 0.6
    assert f"{get_volume_ml(stored):.1f}" in PdfReader(desktop.opened_paths[-1]).pages[0].extract_text()
    for key in ("volume_ml", "enhancing_volume_ml", "diameters_mm", "Ktrans", "ve"):
        assert live_findings["lesions"][0][key] == stored.summary["lesions"][0][key]
    assert live_count == stored.summary["regions"]["enhancing"]["Ktrans"]["voxels"]
    is_kept = stored.tumor.dce_labels > 0
    np.testing.assert_array_equal(
        util.arrayFromVolume(analysis.node("Ktrans"))[is_kept], result.maps["Ktrans"].array[is_kept]
    )
    assert desktop.scene.GetNumberOfNodesByClass("vtkMRMLVolumeNode") == node_count
    assert desktop.get_layers()[1] is analysis.node("Ktrans") and not desktop.editor.has_shortcuts

    desktop.editor.logic.Undo()  # the refit has kept the editor's history
    wait_until_idle(panel)
    assert notice.text and read_lesion_table(panel)["Lesion 1"][:5] == original_row[:5]
    desktop.editor.logic.Redo()
    click_button(panel, panel.editing.restore)
    np.testing.assert_array_equal(panel.results.edits.tumor_labels.array, result.tumor.array)
    assert notice.text == "" and not analysis.result.summary["segmentation"]["edited"]
    assert not json.loads((result.folder / "summary.json").read_bytes())["segmentation"]["edited"]


def test_edited_vessel_and_changed_setting_need_a_refit_of_every_voxel(desktop, panel, analysis, result):
    notice = panel.results.box.notice
    type_setting(panel, "hematocrit", "0,34")
    assert "settings were changed" in notice.text
    click_button(panel, panel.editing.segment_buttons["vif"])
    assert desktop.get_layers() == (analysis.node("bolus"), None)
    desktop.editor.paint(np.s_[:], erase=True)
    click_button(panel, panel.editing.refit)
    assert "vessel mask is empty" in panel.status.message.text
    desktop.editor.logic.Undo()
    box = find_bounding_box(result.vif_mask.array > 0)
    desktop.editor.paint(np.s_[: (box[0].start + box[0].stop) // 2], erase=True)
    wait_until_idle(panel)
    assert "vessel was edited" in notice.text and not panel.results.box.finding.enabled

    click_button(panel, panel.editing.refit)
    summary = analysis.result.summary
    assert not notice.text and desktop.get_layers()[1] is analysis.node("Ktrans")
    assert summary["vif"]["mask"] == "user" and 0 < summary["vif"]["voxels"] < result.summary["vif"]["voxels"]
    ratio = summary["regions"]["tumor"]["Ktrans"]["p90"] / result.summary["regions"]["tumor"]["Ktrans"]["p90"]
    assert ratio == pytest.approx(0.66 / 0.55, rel=0.04)
    assert panel.logic.has_edits(analysis)
    type_setting(panel, "hematocrit", "")
    click_button(panel, panel.editing.refit)
    assert analysis.result.summary["settings"]["hematocrit"]["origin"] == "assumed"


def test_each_subregion_is_edited_on_its_own_scan_with_the_map_hidden(desktop, panel, lesion_result):
    analysis = open_result(desktop, panel, lesion_result.folder)
    t1c_node, flair_node = analysis.node("scan t1c"), analysis.node("anatomy")
    click_button(panel, panel.editing.segment_buttons["enhancing"])
    assert desktop.get_layers() == (t1c_node, None)
    desktop.editor.click_segment("edema")
    assert (
        desktop.get_layers() == (flair_node, None) and desktop.editor.parameter_node.GetSourceVolumeNode() is flair_node
    )

    tumor = lesion_result.tumor
    core_indices = np.argwhere(tumor.array == 3)
    desktop.editor.paint(tuple(core_indices[:50].T))
    desktop.editor.paint(np.s_[17:19, 30:36, 40:46])
    wait_until_idle(panel)
    assert np.count_nonzero(panel.results.edits.tumor_labels.array == 3) <= len(core_indices) - 50
    assert "outside the fitted region" in panel.results.box.notice.text
    click_button(panel, panel.editing.done)
    assert desktop.get_layers()[1] is analysis.node("Ktrans") and not panel.editing.editor.widget.isVisibleTo(
        panel.widget
    )
    assert analysis.node("tumour").GetSegmentation().ContainsRepresentation("Closed surface")


def test_focus_is_accepted_and_lesion_rejected_with_one_click(desktop, panel, lesion_result):
    analysis = open_result(desktop, panel, lesion_result.folder)
    (focus,), original_table = lesion_result.summary["foci"], read_lesion_table(panel)
    click_cell(panel, "Focus 1", 0)
    assert desktop.measure_slice_distance_mm(focus["centroid_lps_mm"]) < 4
    click_cell(panel, "Lesion 1", HOT_SPOT_COLUMN)
    assert (
        desktop.measure_slice_distance_mm(lesion_result.summary["lesions"][0]["Ktrans"]["hot_spot"]["position_lps_mm"])
        < 0.01
    )

    click_cell(panel, "Focus 1", ACTION_COLUMN)
    table = read_lesion_table(panel)
    assert "Focus 1" not in table and float(table["Lesion 2"][VOLUME_COLUMN]) == pytest.approx(2.0, rel=0.35)
    assert table["Lesion 1"][:5] == original_table["Lesion 1"][:5]
    click_button(panel, panel.editing.undo)
    assert read_lesion_table(panel) == original_table and not panel.editing.undo.enabled

    click_cell(panel, "Lesion 1", ACTION_COLUMN)
    assert "Lesion 1" not in read_lesion_table(panel) and "No tumour" in panel.results.box.finding.text
    click_button(panel, panel.editing.refit)
    assert get_volume_ml(analysis.result) == 0 and len(analysis.result.summary["foci"]) == 2
    click_cell(panel, "Focus 2", ACTION_COLUMN)
    click_button(panel, panel.editing.refit)
    (lesion,) = analysis.result.summary["lesions"]
    assert lesion["centroid_lps_mm"] == pytest.approx(focus["centroid_lps_mm"], abs=2)
    assert lesion["Ktrans"]["median"] == pytest.approx(0.15, rel=0.25)


def test_sphere_and_extra_segments_are_reported_by_name_and_never_join_the_tumor(desktop, panel, analysis, result):
    grid, lesion_row = result.aligned.dce.grid, read_lesion_table(panel)["Lesion 1"]
    center_mm = np.array(result.summary["lesions"][0]["Ktrans"]["hot_spot"]["position_lps_mm"])
    panel.editing.diameter.value = 20
    click_button(panel, panel.editing.sphere)
    desktop.click_in_view(center_mm)
    wait_until_idle(panel)
    row = read_lesion_table(panel)["Sphere 1"]
    assert float(row[VOLUME_COLUMN]) == pytest.approx(4 / 3 * np.pi, rel=0.1) and not util.getNodesByClass(
        "vtkMRMLMarkupsNode"
    )
    voxels = panel.results.edits.measurements.rois["Sphere 1"].voxels
    assert np.linalg.norm(grid.to_lps(np.argwhere(voxels)) - center_mm, axis=1).max() < 13
    assert float(row[KTRANS_COLUMN]) == pytest.approx(np.nanmedian(result.maps["Ktrans"].array[voxels]), abs=5e-4)
    expected_mM = np.mean([result.curve(tuple(kji)).measured_mM for kji in np.argwhere(voxels)], axis=0)
    np.testing.assert_allclose(util.arrayFromTableColumn(analysis.node("voxel table"), "mean"), expected_mM, atol=1e-4)
    assert count_histogram_voxels(analysis) == voxels.sum()

    tumor_box = find_bounding_box(result.tumor.array > 0)
    click_button(panel, panel.editing.new_region)
    desktop.editor.paint(tumor_box)
    click_button(panel, panel.editing.segment_buttons["tumor"])
    name = "=Biopsy ü, site 1"
    desktop.editor.click_segment(analysis.node("tumour").GetSegmentation().AddEmptySegment("", name))
    desktop.editor.paint((slice(17, 20), *tumor_box[1:]))
    click_button(panel, panel.editing.segment_buttons["reference"])
    desktop.editor.paint(np.s_[:, :52], erase=True)
    wait_until_idle(panel)
    click_cell(panel, "Region 1", ACTION_COLUMN)
    live_table, live_findings = read_lesion_table(panel), panel.results.edits.measurements.findings
    assert list(live_findings["rois"]) == ["Sphere 1", name] and live_table["Lesion 1"][:5] == lesion_row[:5]

    desktop.selected_path = desktop.directory / "export"
    click_button(panel, panel.exporting.export)
    summary = analysis.result.summary
    assert summary["rois"] == live_findings["rois"] and summary["regions"]["reference"]["source"] == "user"
    assert read_lesion_table(panel) == live_table and not panel.results.box.notice.text
    assert not summary["segmentation"]["edited"]
    with (desktop.selected_path / "statistics.csv").open(encoding="utf-8-sig") as file:
        assert any(name in cell for cells in csv.reader(file) for cell in cells)
    np.testing.assert_array_equal(read_volume(desktop.selected_path / "tumor.nrrd").array, result.tumor.array)


def test_stroke_during_a_refit_is_kept(desktop, panel, analysis):
    click_button(panel, panel.editing.segment_buttons["tumor"])
    desktop.editor.paint(get_upper_half(analysis), erase=True)
    panel.editing.refit.click()
    desktop.editor.paint(np.s_[12:15, 40:46, 20:26])
    wait_until_idle(panel)
    assert panel.results.edits.tumor_labels.array[12:15, 40:46, 20:26].all() and panel.results.box.notice.text
    assert not analysis.result.tumor.array[12:15, 40:46, 20:26].all()
