"""The source headers that a result stores, normalized for highdicom."""

from __future__ import annotations

import io
import json
import re
from dataclasses import dataclass
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset

from ECONIBLib import __version__
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.patient import PatientRecord
from ECONIBLib.imaging.grid import Grid

# Anonymisers remove or corrupt these attributes. One that does not match its pattern is left empty, never invented.
IDENTITY_PATTERNS = {
    **dict.fromkeys(("PatientName", "PatientID", "ReferringPhysicianName"), ".*"),
    **dict.fromkeys(("StudyID", "AccessionNumber"), ".{,16}"),
    **dict.fromkeys(("PatientBirthDate", "StudyDate"), r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"),
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
    "PatientSex": "[MFO]",
}
FIRST_SERIES_NUMBER = 9100
UTF8 = "ISO_IR 192"  # it encodes any name that the source's character set does


@dataclass(frozen=True, eq=False)
class ReferencedSeries:
    """One source series: its files' headers in slice order, and its grid."""

    images: list[Dataset]
    grid: Grid

    def create_geometry_arguments(self) -> dict[str, Any]:
        """Return the geometry as arguments of highdicom's image classes, so that no slice depends on file order."""
        grid = self.grid
        slice_spacing_mm, *pixel_spacing_mm = grid.spacing_mm.round(6).tolist()
        if "PerFrameFunctionalGroupsSequence" in self.images[0]:
            orientation = (grid.steps_mm / grid.spacing_mm[::-1]).T[:2].ravel().round(8).tolist()
            positions_mm = grid.to_lps(np.outer(np.arange(grid.shape[0]), (1, 0, 0))).round(6).tolist()
        else:  # the files' own decimal strings, so that viewers match the slices exactly
            orientation = self.images[0].ImageOrientationPatient
            positions_mm = [image.ImagePositionPatient for image in self.images]
        return {
            "pixel_measures": hd.PixelMeasuresSequence(pixel_spacing_mm, slice_spacing_mm, slice_spacing_mm),
            "plane_orientation": hd.PlaneOrientationSequence("PATIENT", orientation),
            "plane_positions": [hd.PlanePositionSequence("PATIENT", position) for position in positions_mm],
        }


def read_referenced_series(patient: PatientRecord, role: str, shape: tuple[int, ...]) -> ReferencedSeries | None:
    """Return the series of `role`, if stored, on its files' own grid, whatever transform Slicer's scene applied."""
    headers = patient.read_headers()
    if f"{role}.json" not in headers:
        return None
    grid = Grid(shape, np.array(json.loads(headers[f"{role}.json"])))
    contents = [content for name, content in sorted(headers.items()) if name.startswith(f"{role}/")]
    images: list[Dataset] = [pydicom.dcmread(io.BytesIO(content), force=True) for content in contents]
    defaults: dict[str, Any] = {name: uid.generate_uid(None) for name in ("FrameOfReferenceUID", "SeriesInstanceUID")}
    defaults["SliceThickness"] = round(grid.spacing_mm[0], 4)
    for image in images:
        for keyword, pattern in IDENTITY_PATTERNS.items():
            if keyword not in image or not re.fullmatch(pattern, str(image.get(keyword) or "")):
                image.add_new(keyword, pydicom.datadict.dictionary_VR(keyword), None)
        image.SpecificCharacterSet = UTF8  # highdicom refuses some valid ones; values still decode as they were read
        for keyword, value in defaults.items():
            if not image.get(keyword):
                setattr(image, keyword, value)
        if not (image.get("StudyInstanceUID") and image.get("SOPInstanceUID")):
            raise InputError(
                "The source has lost its UIDs (StudyInstanceUID or SOPInstanceUID), so DICOM results cannot join its "
                "study. Omit {--dicom}."
            )
        image.BodyPartExamined = "BRAIN"
        for keyword in ("LossyImageCompressionRatio", "LossyImageCompressionMethod"):
            image.setdefault(keyword, None)
        if "PerFrameFunctionalGroupsSequence" in image:
            _normalize_functional_groups(image)
    return ReferencedSeries(images, grid)


def _normalize_functional_groups(image: Dataset) -> None:
    """highdicom 0.27, which Slicer bundles, needs its own classes here, and a shared orientation and pixel size."""
    frames = image.PerFrameFunctionalGroupsSequence
    shared = (image.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    image.SharedFunctionalGroupsSequence = [shared]

    def get_group(frame: Dataset, keyword: str) -> Dataset:
        item: Dataset = (frame.get(keyword) or shared.get(keyword) or [image])[0]
        return item

    orientation = get_group(frames[0], "PlaneOrientationSequence").ImageOrientationPatient
    shared.PlaneOrientationSequence = hd.PlaneOrientationSequence("PATIENT", orientation)
    shared.PixelMeasuresSequence = frames[0].get("PixelMeasuresSequence") or shared.get("PixelMeasuresSequence")
    for frame in frames:
        position_mm = get_group(frame, "PlanePositionSequence").ImagePositionPatient
        frame.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", position_mm)


def create_series_attributes(number_offset: int, description: str) -> dict[str, Any]:
    """Return the series and equipment arguments of one new object, with new UIDs."""
    return {
        "series_instance_uid": uid.generate_uid(None),
        "series_number": FIRST_SERIES_NUMBER + number_offset,
        "sop_instance_uid": uid.generate_uid(None),
        "instance_number": 1,
        "series_description": f"ECONIB {description} (research)",
        "manufacturer": "ECONIB",
        "manufacturer_model_name": "ECONIB",
        "software_versions": __version__,
        "device_serial_number": "0",
    }
