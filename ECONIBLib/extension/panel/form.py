"""The settings form, generated from `SETTING_SPECS`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import qt

from ECONIBLib.core.diagnostics import Option
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parsing import parse_decimal
from ECONIBLib.core.settings import SETTING_SPECS
from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.panel.widgets import Widget
from ECONIBLib.outputs.tables import format_value

BROWSE_KEY = "*"
ALWAYS_VISIBLE = ("hematocrit",)


class SettingsForm:
    """An empty field leaves the value to the headers or the default, which it shows as its placeholder."""

    def __init__(self, select_file: Callable[[str], str], on_changed: Callable[[], None]) -> None:
        self._select_file, self._on_changed = select_file, on_changed
        self.fields: dict[str, Widget] = {}
        self.origins: dict[str, Widget] = {}
        self._rows: dict[str, list[Widget]] = {}
        pages = {group: qt.QWidget() for group in ("Acquisition", "Method")}
        grids = {group: qt.QGridLayout(page) for group, page in pages.items()}
        for row_index, (name, spec) in enumerate(SETTING_SPECS.items()):
            field = self.fields[name] = self._create_field(name)
            field.toolTip = widgets.format_tool_tip(name)
            self.origins[name] = qt.QLabel()
            self._rows[name] = [qt.QLabel(spec.label), field, qt.QLabel(spec.unit), self.origins[name]]
            for column_index, cell in enumerate(self._rows[name]):
                grids[spec.group].addWidget(cell, row_index, column_index)
        for grid in grids.values():
            grid.setContentsMargins(0, 0, 0, 0)
            grid.setColumnStretch(1, 1)
        self.show_all = qt.QCheckBox("Show all values")
        self.show_all.connect("clicked()", lambda: self.show_origins(self._resolved))
        method_section = widgets.create_section("Method", pages["Method"])
        self.widget = widgets.create_section("Settings", pages["Acquisition"], self.show_all, method_section)
        self._resolved: Mapping[str, Any] = {}
        self.set_values({})

    def get_values(self) -> dict[str, Any]:
        """Return the settings that the user gave. Raise InputError for text that is no number."""
        values = {
            name: field.currentData if _is_choice(name) else _parse_numbers(name, field.text.strip())
            for name, field in self.fields.items()
        }
        return {name: value for name, value in values.items() if value not in (None, "")}

    def set_values(self, values: Mapping[str, Any]) -> None:
        """Fill the fields with `values`, and clear the others."""
        for name in self.fields:
            self._set_value(name, values.get(name))
        self.show_origins({})

    def show_origins(self, resolved: Mapping[str, Any]) -> None:
        """Show the `value` and `origin` of each setting in `resolved`. The section opens if one is missing."""
        self._resolved = resolved
        for name, field in self.fields.items():
            value, origin = resolved.get(name, {}).get("value"), resolved.get(name, {}).get("origin", "")
            self.origins[name].text = origin
            self.origins[name].styleSheet = widgets.ERROR_STYLE if origin == "missing" else ""
            placeholder = "" if value is None or origin == "user" else format_value(value)
            if _is_choice(name):
                field.setItemText(0, f"Automatic: {placeholder}" if placeholder else "Default")
            else:
                field.placeholderText = placeholder
            is_filled = field.currentData if _is_choice(name) else field.text
            for cell in self._rows[name] if SETTING_SPECS[name].group == "Acquisition" else ():
                cell.visible = bool(origin or is_filled or name in ALWAYS_VISIBLE or self.show_all.checked)
            if origin == "missing":
                self.widget.collapsed = False

    def _create_field(self, name: str) -> Widget:
        if _is_choice(name):
            return widgets.create_combo_box(partial(self._on_choice_activated, name))
        field = qt.QLineEdit()
        field.connect("editingFinished()", self._on_changed)
        return field

    def _on_choice_activated(self, name: str, key: str) -> None:
        if key == BROWSE_KEY:
            self._set_value(name, self._select_file(SETTING_SPECS[name].label))
        self._on_changed()

    def _set_value(self, name: str, value: Any) -> None:
        spec = SETTING_SPECS[name]
        if _is_choice(name):
            items = [("Default", ""), *((key, key) for key in dict.fromkeys([*spec.choices, value]) if key)]
            widgets.set_items(self.fields[name], items + [("A file…", BROWSE_KEY)] * spec.accepts_file, value or "")
        else:
            numbers = [] if value is None else value if spec.repeated else [value]
            self.fields[name].text = "; ".join(f"{number:.12g}" for number in numbers)


def _is_choice(name: str) -> bool:
    return SETTING_SPECS[name].value_type is str


def _parse_numbers(name: str, text: str) -> float | list[float] | None:
    """Accept a decimal comma, unless it could be a thousands separator or a list separator."""
    if not text:
        return None
    is_list = SETTING_SPECS[name].repeated
    tokens = re.split(r"\s*;\s*|,?\s+", text.rstrip(";, ")) if is_list else [text]
    numbers = [number for number in map(parse_decimal, tokens) if number is not None]
    may_separate_items = is_list and len(tokens) == 1 and "," in text
    if may_separate_items or len(numbers) < len(tokens):
        expected = "numbers with semicolons between them" if is_list else "a plain number, with no thousands separator"
        raise InputError("{option} is '{text}'. Give {expected}.", option=Option(name), text=text, expected=expected)
    return numbers if is_list else numbers[0]
