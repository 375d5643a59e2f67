"""Keep the values that were typed for each study apart, so that one patient's never enter another's analysis."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import SETTING_SPECS
from ECONIBLib.extension.panel.form import SettingsForm


class StudySettings:
    """The form holds the values of the study `study_key`; if that is empty, of the next study that is identified."""

    def __init__(self, form: SettingsForm) -> None:
        self._form, self.study_key = form, ""
        self._values_by_study: dict[str, dict[str, Any]] = {}
        self._stored_by_study: dict[str, Mapping[str, Any]] = {}  # what came from a stored result, not from the user

    def reset(self) -> None:
        """Discard the values of all studies."""
        self.study_key, self._values_by_study, self._stored_by_study = "", {}, {}
        self._form.set_values({})

    def get_values(self, study_key: str) -> dict[str, Any]:
        """Return the settings that the user gave for a study. Raise InputError for text that is no number."""
        if self.study_key in (study_key, ""):
            return self._form.get_values()
        return self._values_by_study.get(study_key, {})

    def switch_to(self, study_key: str, stored_values: Mapping[str, Any] | None = None) -> None:
        """Show the study's typed values, or else `stored_values`. A new study inherits only the choices of method."""
        if study_key == self.study_key:
            return
        current_values: dict[str, Any] = {}
        with suppress(InputError):
            current_values = self._form.get_values()
        if stored_values is not None:
            self._stored_by_study.setdefault(study_key, stored_values)
        if self.study_key:
            self._values_by_study[self.study_key] = current_values
            if stored_values is None:
                stored_values = _select_method_choices(current_values, self._stored_by_study.get(self.study_key, {}))
        if (values := self._values_by_study.get(study_key, stored_values)) is not None:
            self._form.set_values(values)
        self.study_key = study_key


def _select_method_choices(values: Mapping[str, Any], stored_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the choices of method that the user made. Those of a result that was opened are not theirs."""
    return {
        name: value
        for name, value in values.items()
        if SETTING_SPECS[name].group == "Method"
        and value in SETTING_SPECS[name].choices
        and value != stored_values.get(name)
    }
