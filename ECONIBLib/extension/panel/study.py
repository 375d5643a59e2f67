"""The section in which a study, a stored result or an analysis of the scene is picked."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ECONIBLib.extension.dicom_database import DicomDatabase
from ECONIBLib.extension.panel import widgets


class StudyBox:
    """`on_study_picked` receives a StudyInstanceUID. `missing` lies outside the section, so that it is always seen."""

    def __init__(
        self,
        database: DicomDatabase,
        on_study_picked: Callable[[str], None],
        on_directory: Callable[[], None],
        on_scene: Callable[[], None],
        on_demo: Callable[[], None],
        on_open_result: Callable[[], None],
    ) -> None:
        self._database, self._on_study_picked = database, on_study_picked
        self.patients = widgets.create_combo_box(self._on_patient_activated)
        self.studies = widgets.create_combo_box(on_study_picked)
        self.patients.toolTip = self.studies.toolTip = "From Slicer's DICOM database. No series need be loaded."
        self.directory = widgets.create_button("Directory…", "DICOM, BIDS, NIfTI or NRRD files.", on_directory)
        self.scene = widgets.create_button("Scene", "Use the images that are loaded.", on_scene)
        self.demo = widgets.create_button("Demo", "Simulate a study to try.", on_demo)
        self.open_result = widgets.create_button(
            "Open result…", "Open a directory that `econib analyze` or `econib batch` wrote.", on_open_result
        )
        self.description, self.missing = widgets.create_label(), widgets.create_label("", widgets.WARNING_STYLE)
        self.section = widgets.create_section(
            "Study",
            widgets.create_row(self.patients, self.studies),
            widgets.create_row(self.directory, self.scene, self.demo, self.open_result),
            self.description,
            is_collapsed=False,
        )
        self.widget = widgets.create_column(self.section, self.missing)

    def show_database(self, study_uid: str) -> None:
        """List the database's patients, with this study and its patient selected, or none."""
        patient_key, patients = self._database.find_patient_key(study_uid), self._database.list_patients()
        prompt = "Patient…" if patients else "No patient in the DICOM database"
        widgets.set_items(self.patients, [(prompt, ""), *patients], patient_key)
        studies = self._database.list_studies(patient_key) if patient_key else []
        widgets.set_items(self.studies, studies or [("Study…", "")], study_uid)
        self.patients.enabled, self.studies.enabled = bool(patients), bool(studies)

    def show_study(self, title: str, description: str, missing: Sequence[str] = ()) -> None:
        """Show which study is picked, and what an analysis of it lacks."""
        widgets.set_section_title(self.section, f"Study: {title}" if title else "Study")
        widgets.set_label_text(self.description, description)
        widgets.set_label_text(self.missing, "\n".join(missing))

    def _on_patient_activated(self, patient_key: str) -> None:
        studies = self._database.list_studies(patient_key) if patient_key else []
        self._on_study_picked(studies[0].key if studies else "")
