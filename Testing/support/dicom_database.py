"""A stand-in for ctkDICOMDatabase, with the tables and the queries of CTK's Libs/DICOM/Core."""

import sqlite3

SCHEMA = """
CREATE TABLE Patients (UID INTEGER PRIMARY KEY, PatientsName, PatientID, UNIQUE (PatientsName, PatientID));
CREATE TABLE Studies (StudyInstanceUID PRIMARY KEY, PatientsUID INT, StudyDate, StudyTime, StudyDescription);
CREATE TABLE Series (SeriesInstanceUID PRIMARY KEY, StudyInstanceUID);
CREATE TABLE Images (SOPInstanceUID PRIMARY KEY, Filename, SeriesInstanceUID);
"""


class DicomDatabase:
    """As in PythonQt, a QStringList is a tuple, and a value that is absent is an empty string."""

    isOpen = True

    def __init__(self):
        self._connection = sqlite3.connect(":memory:")
        self._connection.executescript(SCHEMA)

    def import_directory(self, directory):
        """Index the files of `directory`, and return their headers."""
        import pydicom  # not before `slicer_session` has loaded GDCM

        headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in sorted(directory.iterdir())]
        for header in headers:
            patient = str(header.get("PatientName", "")), header.get("PatientID", "")
            self._query("INSERT OR IGNORE INTO Patients VALUES (NULL, ?, ?)", *patient)
            (patient_uid,) = self._query("SELECT UID FROM Patients WHERE PatientsName = ? AND PatientID = ?", *patient)
            study = [header.get(keyword, "") for keyword in ("StudyDate", "StudyTime", "StudyDescription")]
            self._query(
                "INSERT OR IGNORE INTO Studies VALUES (?, ?, ?, ?, ?)", header.StudyInstanceUID, patient_uid, *study
            )
            self._query("INSERT OR IGNORE INTO Series VALUES (?, ?)", header.SeriesInstanceUID, header.StudyInstanceUID)
            self._query(
                "REPLACE INTO Images VALUES (?, ?, ?)", header.SOPInstanceUID, header.filename, header.SeriesInstanceUID
            )
        return headers

    def patients(self):
        return self._query("SELECT UID FROM Patients")

    def studiesForPatient(self, uid):
        return self._query("SELECT StudyInstanceUID FROM Studies WHERE PatientsUID = ?", uid)

    def seriesForStudy(self, uid):
        return self._query("SELECT SeriesInstanceUID FROM Series WHERE StudyInstanceUID = ?", uid)

    def filesForSeries(self, uid):
        return self._query("SELECT Filename FROM Images WHERE SeriesInstanceUID = ?", uid)

    def fileForInstance(self, uid):
        return "".join(self._query("SELECT Filename FROM Images WHERE SOPInstanceUID = ?", uid))

    def fieldForPatient(self, field, uid):
        return "".join(self._query(f"SELECT {field} FROM Patients WHERE UID = ?", uid))

    def fieldForStudy(self, field, uid):
        return "".join(self._query(f"SELECT {field} FROM Studies WHERE StudyInstanceUID = ?", uid))

    def nameForPatient(self, uid):
        return self.fieldForPatient("PatientsName", uid)

    def descriptionForStudy(self, uid):
        return self.fieldForStudy("StudyDescription", uid)

    def patientForStudy(self, uid):
        return self.fieldForStudy("PatientsUID", uid)

    def _query(self, statement, *values):
        return tuple(str(row[0]) for row in self._connection.execute(statement, list(map(str, values))))
