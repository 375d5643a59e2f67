"""Simulated series as classic DICOM files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from ECONIBLib.imaging.series import Series
from ECONIBLib.simulation.scanner import Scans

START = datetime(2026, 1, 15, 10, 30)


def create_study_instances(scans: Scans, key: str) -> Iterator[Dataset]:
    """Yield the anatomy as series 2, then the flip-angle series, then the DCE. `key` seeds the UIDs."""
    descriptions = [
        ("anatomy", scans.anatomy),
        *(("flip angle", series) for series in scans.vfa),
        ("dynamic", scans.dce),
    ]
    for number, (name, series) in enumerate(descriptions, 2):
        yield from create_series_instances(series, number, f"simulated {name}", key)


def create_series_instances(series: Series, number: int, description: str, key: str) -> Iterator[Dataset]:
    """Yield one MR instance for each slice of each frame."""

    def make_uid(*parts: object) -> uid.UID:
        return uid.generate_uid(entropy_srcs=[key, repr(parts)])

    grid, protocol = series.grid, series.protocol
    spin_echo = (protocol.te_ms or 0) > 50
    directions = grid.steps_mm / grid.spacing_mm[::-1]
    elements: Any = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.MRImageStorage,
        "Modality": "MR",
        "Manufacturer": "ECONIB simulation",
        "PatientName": "Simulated^Head",
        "PatientID": "SIMULATED",
        "StudyDate": f"{START:%Y%m%d}",
        "StudyTime": f"{START:%H%M%S}",
        "StudyInstanceUID": make_uid("study"),
        "FrameOfReferenceUID": make_uid("frame"),
        "SeriesInstanceUID": make_uid(number),
        "SeriesNumber": number,
        "SeriesDescription": description,
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "ScanningSequence": "SE" if spin_echo else "GR",
        "RepetitionTime": protocol.tr_ms,
        "EchoTime": protocol.te_ms,
        "InversionTime": 2500 if (protocol.tr_ms or 0) > 8000 else None,
        "FlipAngle": protocol.flip_angle_deg,
        "MagneticFieldStrength": protocol.field_strength_t,
        "ContrastBolusAgent": protocol.agent if len(series.array) > 1 else None,
        "ImageOrientationPatient": directions.T[:2].ravel().round(8).tolist(),
        "PixelSpacing": grid.spacing_mm[1:].round(6).tolist(),
        "SliceThickness": round(grid.spacing_mm[0], 6),
    }
    template = Dataset()
    template.update(elements)
    template.set_pixel_data(np.zeros(grid.shape[1:], np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
    del template.PixelData
    for frame, volume in enumerate(series.array):
        acquisition_time = START + timedelta(
            minutes=2 * number, seconds=0 if series.times_s is None else series.times_s[frame]
        )
        for k, plane in enumerate(volume):
            image = Dataset(dict(template.items()))  # the elements are shared: replace one to change it
            image.file_meta = FileMetaDataset()
            image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            image.SOPInstanceUID = make_uid(number, frame, k)
            image.InstanceNumber = frame * len(volume) + k + 1
            image.AcquisitionTime = f"{acquisition_time:%H%M%S.%f}"
            image.ImagePositionPatient = grid.to_lps((k, 0, 0)).round(5).tolist()
            image.add_new("PixelData", "OW", plane.round().astype("<u2").tobytes())
            yield image


def write_instances(directory: Path, images: Iterable[Dataset]) -> None:
    """Write `images` into `directory`, under file names that do not show their order."""
    directory.mkdir(parents=True, exist_ok=True)
    for image in images:
        image.save_as(directory / f"IM{image.SOPInstanceUID[-14:]}", enforce_file_format=True)
