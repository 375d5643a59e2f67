"""Write all of a result's DICOM objects."""

from __future__ import annotations

import warnings
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from ECONIBLib.analysis.result import Result
from ECONIBLib.core.patient import require_dicom
from ECONIBLib.outputs.dicom import codes
from ECONIBLib.outputs.dicom.documents import create_encapsulated_pdf, create_secondary_captures
from ECONIBLib.outputs.dicom.parametric_maps import create_parametric_map
from ECONIBLib.outputs.dicom.segmentations import create_segmentation, list_other_segments, list_tumor_segments
from ECONIBLib.outputs.dicom.source import UTF8, read_referenced_series
from ECONIBLib.outputs.dicom.structured_report import create_structured_report


def write_dicom_objects(result: Result, directory: Path) -> None:
    """Create `dicom/` in the result directory `directory`, which holds report.pdf already."""
    creation_time = datetime.now()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # those of pydicom and highdicom quote the patient's name
        (directory / "dicom").mkdir()
        for name, dataset in _create_objects(result, (directory / "report.pdf").read_bytes()).items():
            dataset.SpecificCharacterSet = UTF8  # Slicer's highdicom has no argument for it
            # These tell a newer result from an older one, which has the same series numbers.
            dataset.SeriesDate, dataset.SeriesTime = f"{creation_time:%Y%m%d}", f"{creation_time:%H%M%S.%f}"
            dataset.SeriesDescription += f" {creation_time:%Y-%m-%d %H:%M:%S}"
            dataset.save_as(directory / "dicom" / f"{name}.dcm", enforce_file_format=True)


def _create_objects(result: Result, pdf: bytes) -> dict[str, Dataset]:
    patient, study = require_dicom(result.patient), result.aligned
    dce = read_referenced_series(patient, "dce", study.dce.grid.shape)
    assert dce
    objects = {
        name: create_parametric_map(name, result.maps[name].array, dce) for name in codes.MAPS if name in result.maps
    }
    maps = list(objects.values())

    source, grid = dce, study.dce.grid
    anatomy = read_referenced_series(patient, "anatomy", study.anatomy.grid.shape) if study.anatomy else None
    is_same_study = anatomy and anatomy.images[0].StudyInstanceUID == dce.images[0].StudyInstanceUID
    if study.anatomy and anatomy and is_same_study and not result.tumor.grid.matches(grid):
        source, grid = anatomy, study.anatomy.grid.apply_transform(np.linalg.inv(study.dce_to_anatomy))
    tumor_segments, segmentations = list_tumor_segments(result, grid), []
    # A Segmentation with no finding misleads viewers; the PDF says that there is none.
    if tumor_segments or result.summary["foci"] or result.summary["rois"]:
        for name, segments, number_offset, description in (
            ("segmentation", tumor_segments, 0, "tumour"),
            ("regions", list_other_segments(result, grid), 19, "other regions"),
        ):
            if segments:
                objects[name] = segmentation = create_segmentation(segments, source, number_offset, description)
                segmentations.append((segmentation, segments))
    if segmentations:
        objects["measurements"] = create_structured_report(result.summary, segmentations, source, maps)
    objects["report"] = create_encapsulated_pdf(pdf, dce)
    return objects | {f"overlay_{image.InstanceNumber:02}": image for image in create_secondary_captures(result, dce)}
