"""The encapsulated PDF, and Secondary Captures for viewers that show nothing else."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from ECONIBLib.analysis.result import Result
from ECONIBLib.outputs.dicom import codes
from ECONIBLib.outputs.dicom.source import IDENTITY_PATTERNS, ReferencedSeries, create_series_attributes
from ECONIBLib.outputs.overview import create_overview_figures, render_overview

MAX_CAPTURE_COUNT = 12


def create_encapsulated_pdf(content: bytes, source: ReferencedSeries) -> Dataset:
    """Return the PDF `content` as an object of the study of `source`."""
    first = source.images[0]
    document = hd.SOPClass(
        first.StudyInstanceUID,
        sop_class_uid=uid.EncapsulatedPDFStorage,
        modality="DOC",
        **create_series_attributes(21, "report"),
    )
    document.copy_patient_and_study_information(first)
    for keyword in IDENTITY_PATTERNS:
        setattr(document, keyword, first.get(keyword))
    document.ConversionType, document.BurnedInAnnotation = "WSD", "YES"
    document.AcquisitionDateTime, document.DocumentTitle = None, "ECONIB perfusion report"
    document.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(codes.REPORT)]
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = content + b"\0" * (len(content) % 2)
    document.EncapsulatedDocumentLength = len(content)
    return document


def create_secondary_captures(result: Result, source: ReferencedSeries) -> Iterator[Dataset]:
    """Yield the overview of slices through each lesion, as one series."""
    series = create_series_attributes(22, "overlays")
    for number, figures in enumerate(create_overview_figures(result, MAX_CAPTURE_COUNT), 1):
        attributes: dict[str, Any] = series | {"sop_instance_uid": uid.generate_uid(None), "instance_number": number}
        pixels = np.asarray(render_overview(figures))
        right, down = ({"S": "H", "I": "F"}.get(letter, letter) for letter in figures[0].letters[1::2])
        image = hd.sc.SCImage.from_ref_dataset(
            source.images[0], pixels, "RGB", 8, "PATIENT", patient_orientation=(right, down), **attributes
        )
        image.copy_patient_and_study_information(source.images[0])  # `from_ref_dataset` copies only a few
        image.BodyPartExamined, image.BurnedInAnnotation = "BRAIN", "NO"
        yield image
