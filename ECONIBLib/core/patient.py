"""All that identifies a patient. A result keeps it in `patient/` and nowhere else."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ECONIBLib.core.errors import InputError


@dataclass(frozen=True, eq=False)
class PatientIdentity:
    """PatientID, PatientName and PatientBirthDate; each is empty where the header lacks it."""

    id: str
    name: str
    birth_date: str

    @property
    def key(self) -> str:
        """The ID or, without one, the normalized name. Empty if the patient is unknown."""
        return self.id or self.name.strip("^ ").upper()

    def differs_from(self, other: PatientIdentity) -> bool:
        """Return whether the keys or the birth dates differ. False if either patient is unknown."""
        if not (self.key and other.key):
            return False
        return self.key != other.key or len({self.birth_date, other.birth_date} - {""}) > 1


@dataclass(frozen=True, eq=False)
class PatientRecord(PatientIdentity):
    """A patient's visit, with the source headers that DICOM results need."""

    study_date: str
    headers: Mapping[str, bytes] | Path  # DICOM files without pixel data, by name; or the stored zip of them

    def read_headers(self) -> Mapping[str, bytes]:
        """Return the content of each header file, by name."""
        if not isinstance(self.headers, Path):
            return self.headers
        with zipfile.ZipFile(self.headers) as archive:
            return {name: archive.read(name) for name in archive.namelist()}


def require_dicom(patient: PatientRecord | None) -> PatientRecord:
    """Return `patient` if it has the DCE series' headers; otherwise raise InputError."""
    if not (patient and any(name.startswith("dce/") for name in patient.read_headers())):
        raise InputError(
            "DICOM results must join a patient and a study, and the DCE series was not DICOM (or the result's "
            "patient/ directory was removed). Analyse the DICOM study, or omit {--dicom}."
        )
    return patient
