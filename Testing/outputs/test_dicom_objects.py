import re
import shutil
import subprocess

import numpy as np
import pydicom
import pytest

import ECONIBLib
from ECONIBLib.core.regions import TUMOR
from ECONIBLib.dicom.source_headers import create_patient_record
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.resample import resample_volume
from ECONIBLib.inputs.masks import read_user_masks
from ECONIBLib.inputs.series import open_input
from ECONIBLib.outputs.dicom.parametric_maps import create_parametric_map
from ECONIBLib.outputs.dicom.segmentations import MeasuredSegment, create_segmentation
from ECONIBLib.outputs.dicom.source import read_referenced_series
from ECONIBLib.simulation.files import create_study_instances, write_instances
from Testing.support.command import run_econib
from Testing.support.shared import find_program, get_shared_path
from Testing.support.small_studies import load_inputs
from Testing.support.studies import write_mask
from Testing.support.vendors import convert_to_philips_enhanced, set_elements


def assert_objects_valid(directory):
    for path in (directory / "dicom").iterdir():
        log = subprocess.run([find_program("dciodvfy"), path], capture_output=True, text=True, errors="replace").stderr
        assert not [line for line in log.splitlines() if line.startswith("Error")], (path.name, log)


def is_positive(array):
    return array > 0


def read_voxels(path, select, segment_number=1):
    """Return rows of LPS position and value, by the standard's formula alone, with neither highdicom nor ECONIB."""
    image, rows = pydicom.dcmread(path), []
    shared = image.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps_mm = np.array([down, across]) * np.reshape(shared.PixelMeasuresSequence[0].PixelSpacing, (2, 1))
    planes = image.pixel_array.reshape(-1, image.Rows, image.Columns)
    for frame, plane in zip(image.PerFrameFunctionalGroupsSequence, planes, strict=True):
        identification = frame.get("SegmentIdentificationSequence")
        if not identification or identification[0].ReferencedSegmentNumber == segment_number:
            origin_mm = list(frame.PlanePositionSequence[0].ImagePositionPatient)
            rows.append(np.column_stack([np.argwhere(select(plane)) @ steps_mm + origin_mm, plane[select(plane)]]))
    return np.concatenate(rows)


def assert_same_voxels(path, volume, select, segment_number=1):
    rows = read_voxels(path, select, segment_number)
    indices = volume.grid.to_index(rows[:, :3])
    assert np.abs(indices - indices.round()).max() < 0.01 and len(rows) == select(volume.array).sum()
    assert np.array_equal(volume.array[*indices.round().astype(int).T], rows[:, 3])


def read_measurement_groups(report):
    """Return each group's numbers by its tracking ID, and then by concept and derivation."""
    groups = {}
    for group in report.ContentSequence[-1].ContentSequence:
        numbers = groups[group.ContentSequence[0].TextValue] = {}
        for item in (item for item in group.ContentSequence if item.ValueType == "NUM"):
            modifiers = [child.ConceptCodeSequence[0].CodeValue for child in item.get("ContentSequence", [])]
            key = item.ConceptNameCodeSequence[0].CodeMeaning, modifiers[-1] if modifiers else ""
            numbers[key] = float(item.MeasuredValueSequence[0].NumericValue)
    return groups


def test_objects_of_a_refit_are_valid_and_agree_with_the_result(result_copy, result, study, tmp_path):
    roi = write_mask(tmp_path / "roi.nrrd", result.tumor.array[..., ::-1], result.tumor.grid)
    run_econib("refit", result_copy, "--dicom", roi=f"Зеркало={roi}")
    assert_objects_valid(result_copy)
    source, directory = pydicom.dcmread(min(study.iterdir())), result_copy / "dicom"
    objects = {path.stem: pydicom.dcmread(path) for path in directory.iterdir()}
    assert {dataset.Modality for dataset in objects.values()} >= {"SEG", "SR", "DOC"}
    identities = {(dataset.PatientID, dataset.StudyInstanceUID) for dataset in objects.values()}
    assert identities == {(source.PatientID, source.StudyInstanceUID)}
    (creation_time,) = {dataset.SeriesDate + dataset.SeriesTime[:6] for dataset in objects.values()}
    assert re.sub(r"\D", "", objects["report"].SeriesDescription) == creation_time
    labels = [item.SegmentLabel for name in ("segmentation", "regions") for item in objects[name].SegmentSequence]
    assert labels == ["Tumour", "Enhancing tumour", "Lesion 1", "Reference white matter", "Зеркало"]
    assert_same_voxels(directory / "segmentation.dcm", result.tumor, is_positive)
    assert_same_voxels(
        directory / "regions.dcm", Volume(result.tumor.array[..., ::-1], result.tumor.grid), is_positive, 2
    )
    assert_same_voxels(directory / "Ktrans.dcm", result.maps["Ktrans"], np.isfinite)
    groups, regions = read_measurement_groups(objects["measurements"]), result.summary["regions"]
    assert list(groups) == ["enhancing_dce", "tumor", "lesion_1", "reference", "roi_1"]
    for numbers, region in ((groups["enhancing_dce"], regions["enhancing"]), (groups["tumor"], regions["tumor"])):
        expected = [region["volume_ml"], region["Ktrans"]["median"], region["Ktrans"]["hot_spot"]["value"]]
        keys = [("Volume", ""), ("Ktrans", "373099004"), ("Ktrans", "hot_spot")]
        assert [numbers[key] for key in keys] == pytest.approx(expected, 1e-3)
    assert groups["lesion_1"]["Long Axis", ""] == result.summary["lesions"][0]["diameters_mm"][0]
    assert objects["report"].EncapsulatedDocument.rstrip(b"\0") == (result_copy / "report.pdf").read_bytes()

    t1_map_ms = load_inputs(study, t1_map=directory / "T1.dcm").t1_map_ms
    np.testing.assert_array_equal(
        resample_volume(t1_map_ms, result.maps["T1"].grid, "nearest").array, result.maps["T1"].array
    )
    with pytest.raises(ECONIBLib.InputError, match="which is no time"):
        load_inputs(t1_map=directory / "Ktrans.dcm")

    # The Segmentation is accepted as a mask, and beside the study all objects are ignored.
    mask = shutil.copy(directory / "segmentation.dcm", tmp_path)
    combined = shutil.copytree(study, shutil.move(directory, tmp_path / "combined"), dirs_exist_ok=True)
    assert ECONIBLib.inspect_study(combined)["inputs"] == ECONIBLib.inspect_study(study)["inputs"]
    refitted = ECONIBLib.refit(shutil.copytree(result.folder, tmp_path / "copy"), tumor_mask=mask)
    assert refitted.tumor.origin == "automatic" and not refitted.summary["rois"]


@pytest.mark.parametrize(
    ("convert", "name", "character_set"),
    [
        (list, "Müller^Zoë", "ISO_IR 100"),
        (convert_to_philips_enhanced, "Yamada^Tarou=山田^太郎", ["", "ISO 2022 IR 87"]),
    ],
)
def test_anonymized_source_with_subregions_in_the_last_slices(scans, tmp_path, convert, name, character_set):
    values = {"SpecificCharacterSet": character_set, "PatientName": name, "PatientSex": "U", "StudyTime": None}
    values["StudyDescription"] = name
    instances = [set_elements(image, **values) for image in create_study_instances(scans, "test")]
    write_instances(tmp_path / "in", convert(instances))
    labels, grid = np.zeros(scans.dce.grid.shape, np.uint8), scans.dce.grid
    labels[-2:, 30:40, 20:25], labels[-1, 30:33, 20:25] = 2, 3
    mask = write_mask(tmp_path / "mask.nrrd", labels, grid)
    ECONIBLib.analyze(tmp_path / "in", tmp_path / "out", dicom=True, tumor_mask=mask, region="tumor", motion="none")
    assert_objects_valid(tmp_path / "out")
    objects = [pydicom.dcmread(path) for path in (tmp_path / "out/dicom").iterdir()]
    assert {str(dataset.get(key)) for dataset in objects for key in ("PatientName", "StudyDescription")} == {name}
    read_back = read_user_masks({"tumor_mask": str(tmp_path / "out/dicom/segmentation.dcm")}, None).tumor.labels
    np.testing.assert_array_equal(resample_volume(read_back, grid, "nearest").array, labels)
    for segment_number, expected in enumerate((labels > 0, labels == 2, labels == 3), 1):
        assert_same_voxels(tmp_path / "out/dicom/segmentation.dcm", Volume(expected, grid), is_positive, segment_number)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    ["ge_classic", "philips_classic", "philips_enhanced_two_scalings", "siemens_xa30_enhanced", "siemens_xa30_interop"],
)
def test_real_vendor_headers_serve_as_the_source(tmp_path, name):
    stack = open_input(get_shared_path(f"data/vendor_dicom/{name}/In"), "dce")
    grid = stack.layout.grid
    source = read_referenced_series(create_patient_record({"dce": stack}), "dce", grid.shape)
    labels = np.zeros(grid.shape, np.uint8)
    labels[-1, 3:9, 20:24] = 1
    (tmp_path / "dicom").mkdir()
    segmentation = create_segmentation([MeasuredSegment(TUMOR, labels > 0, {}, "AUTOMATIC")], source, 0, "tumour")
    for dataset in (segmentation, create_parametric_map("ve", np.float32(labels), source)):
        dataset.save_as(path := tmp_path / "dicom" / dataset.Modality, enforce_file_format=True)
        assert_same_voxels(path, Volume(labels, grid), is_positive)
    assert_objects_valid(tmp_path)
