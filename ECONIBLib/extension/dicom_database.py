"""Read Slicer's DICOM database (CTK's Libs/DICOM/Core/ctkDICOMDatabase.h). No series is loaded."""

from __future__ import annotations

import re
from typing import NamedTuple

from ECONIBLib.core.errors import InputError
from ECONIBLib.extension.host import Host


class DatabaseEntry(NamedTuple):
    """A patient or a study."""

    label: str
    key: str  # a patient's row ID, or a study's StudyInstanceUID


class DicomDatabase:
    """The database that is open at the time of each call. While none is, it appears empty."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def list_patients(self) -> list[DatabaseEntry]:
        """Return the patients, sorted by name."""
        database = self._host.get_dicom_database()
        patients = [DatabaseEntry(self._describe_patient(key), key) for key in database.patients()] if database else []
        return sorted(patients, key=lambda patient: patient.label.casefold())

    def list_studies(self, patient_key: str) -> list[DatabaseEntry]:
        """Return the patient's studies, newest first."""
        database = self._host.get_dicom_database()
        uids = database.studiesForPatient(patient_key) if database else ()
        studies = [DatabaseEntry(self._describe_study(uid), uid) for uid in uids]
        return sorted(studies, key=lambda study: (study.label[0].isdigit(), study.label), reverse=True)

    def find_patient_key(self, study_uid: str) -> str:
        """Return the key of the study's patient; empty if the database lacks the study."""
        database = self._host.get_dicom_database()
        return str(database.patientForStudy(study_uid)) if database else ""

    def list_study_files(self, study_uid: str) -> list[str]:
        """Return the paths of the study's files, or raise InputError if it has none."""
        database = self._host.get_dicom_database()
        series_uids = database.seriesForStudy(study_uid) if database else ()
        paths = [path for uid in series_uids for path in database.filesForSeries(uid) if path]
        if not paths:
            raise InputError("The DICOM database has no files of this study. Import them in the DICOM module.")
        return sorted(set(paths))

    def find_instance_file(self, instance_uid: str) -> str:
        """Return the path of the file with this SOPInstanceUID; empty if the database lacks it."""
        database = self._host.get_dicom_database()
        return str(database.fileForInstance(instance_uid)) if database else ""

    def _describe_patient(self, key: str) -> str:
        database = self._host.get_dicom_database()
        name = " ".join(database.nameForPatient(key).replace("^", " ").split()) or "No name"
        return f"{name} ({database.fieldForPatient('PatientID', key)})"

    def _describe_study(self, uid: str) -> str:
        """CTK stores a date as 20260131 or as 2026-01-31, depending on whether it has updated its displayed fields."""
        database = self._host.get_dicom_database()
        date = re.sub(r"^(\d{4})-?(\d\d)-?(\d\d)$", r"\1-\2-\3", database.fieldForStudy("StudyDate", uid))
        time = re.sub(r"^(\d\d):?(\d\d).*", r"\1:\2", database.fieldForStudy("StudyTime", uid))
        return " ".join(filter(None, [date or "No date", time, database.descriptionForStudy(uid)]))
