"""However the images reach the scene, the worker gets the same study."""

from itertools import permutations, product

import numpy as np
import pytest
import slicer
import vtk
from slicer import util

from ECONIBLib import InputError, read_series
from ECONIBLib.core.regions import SUBREGIONS, Segment
from ECONIBLib.extension.scene.geometry import set_volume
from ECONIBLib.extension.scene.input_sources import InputSource
from ECONIBLib.extension.scene.masks import merge_masks
from ECONIBLib.extension.scene.segments import read_segments, write_segments
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.motion import create_rigid_transform
from ECONIBLib.imaging.resample import resample_volume
from Testing.support.desktop import LPS_TO_RAS, click_button, select_item, type_setting, wait_until_idle
from Testing.support.dicom_browser import load_study
from Testing.support.small_series import assert_series_equal, make_series, reorder_axes
from Testing.support.studies import write_files, write_mask

RIGID_TRANSFORM = create_rigid_transform(np.array([0.2, -0.1, 0.3, 11, -7, 5]), np.zeros(3))


def create_importer_attributes(series, time_source="AcquisitionTime"):
    values = {"FrameLabels": ",".join(map(str, 1000 * series.times_s)), "FrameIdentifyingDICOMTagName": time_source}
    values |= {"FrameIdentifyingDICOMTagUnits": "ms", "DICOM.RepetitionTime": "4.5", "DICOM.FlipAngle": "20"}
    return {f"MultiVolume.{name}": value for name, value in values.items()}


def apply_parent_transform(*nodes):
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    util.updateTransformMatrixFromArray(transform, LPS_TO_RAS @ RIGID_TRANSFORM @ LPS_TO_RAS)
    for node in nodes:
        node.SetAndObserveTransformNodeID(transform.GetID())


@pytest.mark.parametrize("node_type", ["sequence", "multi-volume"])
def test_series_is_exported_with_its_times_and_its_transform(desktop, tmp_path, node_type):
    series = make_series()
    if node_type == "sequence":
        node = desktop.add_sequence("dce", series, create_importer_attributes(series))
    else:
        voxels, matrix = np.moveaxis(series.array, 0, -1), LPS_TO_RAS @ series.grid.index_to_lps_mm
        node = util.addVolumeFromArray(voxels, matrix, "dce", "vtkMRMLVectorVolumeNode")
        for name, value in create_importer_attributes(series).items():
            node.SetAttribute(name, value)
    apply_parent_transform(node)
    exported = read_series(InputSource.create(node).export(tmp_path / "dce.nrrd"))
    assert_series_equal(
        exported, type(series)(series.array, series.grid.apply_transform(RIGID_TRANSFORM), series.times_s)
    )
    assert (exported.protocol.tr_ms, exported.protocol.flip_angle_deg) == (4.5, 20)


def test_masks_keep_their_position_in_every_axis_order_and_flip(desktop):
    grid = make_series().grid
    labels = Volume(np.random.default_rng(0).integers(0, 4, grid.shape, np.uint8), grid)
    node, scan = map(desktop.scene.AddNewNodeByClass, ("vtkMRMLSegmentationNode", "vtkMRMLScalarVolumeNode"))
    set_volume(scan, labels)
    apply_parent_transform(node, scan)
    for order, flips in product(permutations(range(3)), product((False, True), repeat=3)):
        write_segments(node, reorder_axes(labels, order, flips), SUBREGIONS)
        assert np.array_equal(util.arrayFromSegmentBinaryLabelmap(node, "edema", scan), labels.array == 2)
        assert np.array_equal(merge_masks(read_segments(node, grid), grid).array, labels.array)


def test_loaded_dicom_is_read_from_its_files_and_follows_a_transform(desktop, panel, study, scans, result):
    apply_parent_transform(*load_study(desktop.database, study).values())
    wait_until_idle(panel)
    assert panel.study.form.fields["frame_interval_s"].placeholderText == "6"
    click_button(panel, panel.status.analyze)
    moved = panel.results.analysis.result
    assert moved.maps["Ktrans"].grid.matches(scans.dce.grid.apply_transform(RIGID_TRANSFORM))
    is_enhancing = scans.truth.enhancing
    np.testing.assert_allclose(
        moved.maps["Ktrans"].array[is_enhancing], result.maps["Ktrans"].array[is_enhancing], rtol=0.01
    )
    restored = Volume(moved.tumor.array, moved.tumor.grid.apply_transform(np.linalg.inv(RIGID_TRANSFORM)))
    assert np.mean(resample_volume(restored, result.tumor.grid, "nearest").array != result.tumor.array) < 1e-3


def test_analyze_names_the_missing_values_and_shows_their_fields(desktop, panel, scans):
    desktop.add_sequence("dynamic", scans.dce, create_importer_attributes(scans.dce, "Time"))
    mask = util.addVolumeFromArray(
        np.uint8(scans.truth.enhancing),
        LPS_TO_RAS @ scans.dce.grid.index_to_lps_mm,
        "drawn",
        "vtkMRMLLabelMapVolumeNode",
    )
    wait_until_idle(panel)
    select_item(panel, panel.study.inputs.combos["tumor_mask"], mask.GetName())
    click_button(panel, panel.status.analyze)
    missing = {"frame_interval_s": "6", "tissue_t1_ms": "1700", "blood_t1_ms": "1650"}
    assert all(f"‘{label}’" in panel.status.message.text for label in ("Frame interval", "Tissue T1", "Blood T1"))
    for name, text in missing.items():
        assert panel.study.form.origins[name].text == "missing" and panel.study.form.fields[name].isVisibleTo(
            panel.widget
        )
        type_setting(panel, name, text)
    click_button(panel, panel.status.analyze)
    assert scans.truth.error("Ktrans", panel.results.analysis.result.maps["Ktrans"]) < 0.06


def test_nonlinear_transform_is_refused(desktop, tmp_path):
    node, nonlinear = desktop.add_volume("t2", make_series()), desktop.scene.AddNewNodeByClass("vtkMRMLTransformNode")
    nonlinear.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    node.SetAndObserveTransformNodeID(nonlinear.GetID())
    with pytest.raises(InputError, match="Harden"):
        InputSource.create(node).export(tmp_path / "t2.nrrd")


def test_script_takes_a_segmentation_node_and_a_named_roi(desktop, logic, scans, tmp_path):
    grid, node = scans.dce.grid, desktop.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    labels = scans.truth.enhancing.astype(np.uint8)
    labels[5:7, 38:42, 20:24] = 2
    write_segments(
        node, Volume(labels, grid), [Segment("a", "Glioma", 1, (1, 0, 0)), Segment("b", "Normal", 2, (0, 1, 0))]
    )
    files = write_files(tmp_path / "study", scans)
    roi = f"Biopsy={write_mask(tmp_path / 'biopsy.nrrd', labels == 1, grid)}"
    summary = logic.analyze(**files, tumor_mask=node, roi=roi, region="tumor", motion="none").result.summary
    assert summary["regions"]["tumor"]["voxels"] == (labels == 1).sum() == summary["rois"]["Biopsy"]["voxels"]
    assert summary["rois"]["Normal"]["voxels"] == 32
