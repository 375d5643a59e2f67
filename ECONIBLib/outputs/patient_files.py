"""The codec of a result's `patient/` directory."""

from __future__ import annotations

import hashlib
import json
import secrets
import shutil
import zipfile
from pathlib import Path

from ECONIBLib.core.patient import PatientRecord


def write_patient(directory: Path, patient: PatientRecord) -> None:
    """Create `directory`, with identity.json and headers.zip."""
    directory.mkdir()
    salt = secrets.token_hex(16)
    identity = {
        "id": patient.id,
        "name": patient.name,
        "birth_date": patient.birth_date,
        "study_date": patient.study_date,
        "salt": salt,
        "hash": hashlib.sha256((salt + patient.key).encode()).hexdigest(),
    }
    (directory / "identity.json").write_text(json.dumps(identity, indent=2), encoding="utf-8")
    if isinstance(patient.headers, Path):
        shutil.copyfile(patient.headers, directory / "headers.zip")
        return
    with zipfile.ZipFile(directory / "headers.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, header in patient.headers.items():
            archive.writestr(zipfile.ZipInfo(name), header, zipfile.ZIP_DEFLATED)


def read_patient(directory: Path) -> PatientRecord | None:
    """Return None for a result that was not made from DICOM, or whose `patient/` was removed for sharing."""
    if not (directory / "identity.json").exists():
        return None
    identity = json.loads((directory / "identity.json").read_bytes())
    return PatientRecord(
        identity["id"], identity["name"], identity["birth_date"], identity["study_date"], directory / "headers.zip"
    )
