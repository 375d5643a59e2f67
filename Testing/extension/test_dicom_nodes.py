"""Series that Slicer's real DICOM reader has loaded: when the files are read, and when the node's voxels."""

import numpy as np
import pytest
import slicer
from slicer import util

from ECONIBLib import InputError
from ECONIBLib.core.settings import split_options
from ECONIBLib.extension.scene.input_sources import InputSource
from ECONIBLib.imaging.series import AcquisitionParameters
from ECONIBLib.inputs.catalogs import index_study
from ECONIBLib.inputs.inspection import inspect_study
from ECONIBLib.inputs.loading import read_study
from ECONIBLib.inputs.scene_override import SceneOverride
from ECONIBLib.inputs.selection import select_inputs
from ECONIBLib.simulation.files import write_instances
from Testing.support import vendors
from Testing.support.desktop import select_item, wait_until_idle
from Testing.support.dicom_browser import load_study
from Testing.support.shared import get_shared_path
from Testing.support.small_series import create_instances, make_series

DCE, FLAIR = make_series(), make_series(1, 12, protocol=AcquisitionParameters(9000, 100, 150, 3))
SHIFT_LPS_MM = np.array([-30.0, 0, 0])


def shear_positions(images):
    """Move each slice along its rows, as a tilted gantry does."""
    for image in images:
        shift_mm = (
            (image.InstanceNumber - 1)
            % (12 if image.SeriesNumber == 2 else 4)
            * 0.7
            * np.array(image.ImageOrientationPatient[:3], float)
        )
        vendors.set_elements(image, ImagePositionPatient=np.round(image.ImagePositionPatient + shift_mm, 5).tolist())
    return images


def displace_one_slice(images):
    vendors.set_elements(
        images[5], ImagePositionPatient=np.round(np.add(images[5].ImagePositionPatient, 0.5), 5).tolist()
    )
    return images


@pytest.fixture
def load_nodes(desktop, tmp_path):
    """Load FLAIR as series 2 and the DCE as series 6, or from 6001 on. Return the nodes by series number."""

    def load_converted(convert_images=list, as_sequence=True):
        images = [*create_instances(FLAIR, 2, "flair"), *create_instances(DCE, 6, "dynamic")]
        write_instances(tmp_path / "study", convert_images(images))
        return load_study(desktop.database, tmp_path / "study", as_sequence)

    return load_converted


@pytest.fixture
def read_inputs(logic, tmp_path):
    """Return the study that the worker reads, and the same from the files alone. Keywords choose nodes for roles."""

    def read_studies(**nodes):
        catalog = logic.collect_inputs(None)
        series_rows = inspect_study(catalog.study)["series"]
        choices = {role: [catalog.get_key(InputSource.create(node), series_rows)] for role, node in nodes.items()}
        options = catalog.create_arguments(choices, tmp_path)
        overrides = catalog.export_scene_overrides(choices, inspect_study(**options), tmp_path)
        selection = select_inputs(index_study(options.pop("study")), *split_options(options))
        overrides = {label: SceneOverride(**fields) for label, fields in overrides.items()}
        return read_study(selection, overrides), read_study(selection, {})

    return read_studies


def shift_node(node, harden=False):
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    matrix = np.eye(4)
    matrix[:3, 3] = SHIFT_LPS_MM * [-1, -1, 1]
    util.updateTransformMatrixFromArray(transform, matrix)
    node.SetAndObserveTransformNodeID(transform.GetID())
    if harden:
        node.HardenTransform()


def clone_halved(node):
    clone = slicer.vtkSlicerVolumesLogic.CloneVolume(slicer.mrmlScene, node, "corrected")
    util.updateVolumeFromArray(clone, util.arrayFromVolume(node) / 2)
    return clone


def get_shift_mm(image, original):
    return image.grid.center_lps_mm - original.grid.center_lps_mm


def assert_same_as_files(study, from_files):
    for image, expected in ((study.dce, from_files.dce), (study.scans["flair"], from_files.scans["flair"])):
        np.testing.assert_array_equal(image.array, expected.array)
        np.testing.assert_array_equal(image.grid.index_to_lps_mm, expected.grid.index_to_lps_mm)
        assert image.grid.frame_of_reference_uid == expected.grid.frame_of_reference_uid
    assert study.warnings == from_files.warnings and study.patient.headers == from_files.patient.headers


@pytest.mark.parametrize(
    ("convert_images", "as_sequence"),
    [
        (list, True),
        (list, False),
        (vendors.round_positions, True),
        (vendors.round_positions, False),
        (shear_positions, True),
        (vendors.convert_to_siemens_series_per_frame, True),
        (vendors.convert_to_siemens_series_per_frame, False),
        (vendors.convert_to_philips, True),
        (vendors.convert_to_philips_enhanced, True),
        (vendors.convert_to_canon, True),
    ],
)
def test_unmodified_nodes_give_exactly_their_files(load_nodes, read_inputs, convert_images, as_sequence):
    load_nodes(convert_images, as_sequence)
    assert_same_as_files(*read_inputs())


@pytest.mark.parametrize("name", ["ge_classic", "philips_classic", "philips_enhanced_two_scalings"])
def test_real_series_are_recognized_as_unmodified(desktop, tmp_path, name):
    (image,) = map(
        InputSource.create, load_study(desktop.database, get_shared_path(f"data/vendor_dicom/{name}/In")).values()
    )
    files = image.find_dicom_files(desktop.database.fileForInstance)
    for stack in index_study(files).series:
        series = stack.read_pixels()
        assert SceneOverride(image.export_frames(files, tmp_path)).apply(series, stack, is_map=False) is series


def test_clone_is_ignored_until_it_is_chosen(load_nodes, read_inputs):
    original = load_nodes()[2]
    shift_node(clone := clone_halved(original))
    assert_same_as_files(*read_inputs())
    assert_same_as_files(*read_inputs(flair=original))

    study, from_files = read_inputs(flair=clone)
    np.testing.assert_allclose(study.scans["flair"].array, from_files.scans["flair"].array / 2)
    np.testing.assert_allclose(get_shift_mm(study.scans["flair"], from_files.scans["flair"]), SHIFT_LPS_MM, atol=1e-6)
    assert "node's voxels are used" in str(study.warnings[0])
    with pytest.raises(InputError, match="different copies of series 2"):
        read_inputs(flair=clone, t2=original)


def test_panel_offers_clone_by_name_and_keeps_the_choice(desktop, panel, load_nodes):
    clone, combo = clone_halved(load_nodes()[2]), panel.study.inputs.combos["flair"]
    wait_until_idle(panel)
    assert combo.currentText == "2: flair"
    select_item(panel, combo, "corrected")
    desktop.add_volume("unrelated", FLAIR)
    wait_until_idle(panel)
    assert combo.currentText == "corrected (copy of series 2)"
    assert clone in panel.study.inspection.list_nodes_in_use()


@pytest.mark.parametrize("convert_images", [list, vendors.convert_to_philips, vendors.round_positions])
def test_local_edit_of_one_frame_reaches_the_analysis(desktop, load_nodes, read_inputs, convert_images):
    load_nodes(convert_images)
    frame = desktop.scene.GetFirstNodeByClass("vtkMRMLSequenceNode").GetNthDataNode(5)
    util.arrayFromVolume(frame)[3, 1:3, 2:4] = 0
    study, from_files = read_inputs()
    assert (study.dce.array == 0).sum() == (study.dce.array[5] == 0).sum() == 4
    is_kept = study.dce.array > 0
    np.testing.assert_allclose(study.dce.array[is_kept], from_files.dce.array[is_kept], rtol=1e-5, atol=1)
    assert study.patient.headers == from_files.patient.headers


def test_frames_loaded_as_volumes_are_used_in_time_order(load_nodes, read_inputs):
    nodes = load_nodes(vendors.convert_to_siemens_series_per_frame, as_sequence=False)
    util.arrayFromVolume(nodes[6004])[:] *= 2
    study, from_files = read_inputs()
    assert (study.dce.array / from_files.dce.array).mean(axis=(1, 2, 3)).tolist() == [1, 1, 1, 2, 1, 1, 1, 1]
    shift_node(nodes[6004])
    with pytest.raises(InputError, match="different transforms"):
        read_inputs()


def test_edit_of_a_stack_of_all_frames_is_reported_as_unused(load_nodes, read_inputs):
    util.arrayFromVolume(load_nodes(vendors.convert_to_philips_enhanced)[6])[17] = 0
    study, from_files = read_inputs()
    np.testing.assert_array_equal(study.dce.array, from_files.dce.array)
    assert "without the node's changes" in str(study.warnings[0])


def test_edit_is_refused_if_slicer_has_rescaled_the_file_wrongly(load_nodes, read_inputs):
    """GDCM applies the first frame's slope to all frames."""
    util.arrayFromVolume(load_nodes(vendors.convert_to_canon)[2])[0] = 0
    with pytest.raises(InputError, match="cannot be converted to the scale of its files"):
        read_inputs()


def test_hardened_transform_moves_the_series(load_nodes, read_inputs):
    shift_node(load_nodes()[2], harden=True)
    study, from_files = read_inputs()
    np.testing.assert_allclose(get_shift_mm(study.scans["flair"], from_files.scans["flair"]), SHIFT_LPS_MM, atol=1e-3)


def test_transform_above_the_acquisition_transform_is_followed(load_nodes, read_inputs):
    shift_node(load_nodes(vendors.round_positions)[2].GetParentTransformNode())
    study, from_files = read_inputs()
    np.testing.assert_allclose(get_shift_mm(study.scans["flair"], from_files.scans["flair"]), SHIFT_LPS_MM, atol=1e-6)


@pytest.mark.parametrize(
    ("convert_images", "is_refused"), [(vendors.round_positions, False), (displace_one_slice, True)]
)
def test_acquisition_transform_of_a_node_without_files_is_skipped_only_if_negligible(
    load_nodes, tmp_path, convert_images, is_refused
):
    image = InputSource.create(load_nodes(convert_images)[2])
    assert image.node.GetParentTransformNode()
    if is_refused:
        with pytest.raises(InputError, match="Harden"):
            image.export(tmp_path / "flair.nrrd")
    else:
        assert image.export(tmp_path / "flair.nrrd").is_file()
