"""The section that assigns an image to each role."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import qt

from ECONIBLib.core.settings import ANNOTATION_INPUTS, EMPTY_ROLE, INPUT_SPECS
from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.panel.widgets import ComboItem, Widget
from ECONIBLib.extension.scene.attributes import SERIES_PREFIX

AUTOMATIC_KEY, BROWSE_KEY, UNCHANGED_KEY = "", "*", "+"
MAIN_ROLES = ("dce", "t1c", "flair", "t2", "vfa")
HIDDEN_ROLES = ("channel", *ANNOTATION_INPUTS)  # scripts give them; the panel draws regions after the analysis
AUTOMATIC_MASK_TEXTS = {"tumor_mask": "Drawn by the network", "vif_mask": "Found by the search"}


class InputBox:
    """`choices` holds, by role, the keys that the user picked; `files` the paths that the user browsed for."""

    def __init__(self, select_file: Callable[[str], str], on_changed: Callable[[], None]) -> None:
        self._select_file, self._on_changed = select_file, on_changed
        self.choices: dict[str, list[str]] = {}
        self.files: list[str] = []
        self.combos: dict[str, Widget] = {}
        main_page, other_page = qt.QWidget(), qt.QWidget()
        main_form, other_form = qt.QFormLayout(main_page), qt.QFormLayout(other_page)
        for role in dict.fromkeys([*MAIN_ROLES, *INPUT_SPECS]):
            if role not in HIDDEN_ROLES:
                self.combos[role] = widgets.create_combo_box(partial(self._on_activated, role))
                self.combos[role].toolTip = widgets.format_tool_tip(role)
                (main_form if role in MAIN_ROLES else other_form).addRow(INPUT_SPECS[role].label, self.combos[role])
        for form in (main_form, other_form):
            form.setContentsMargins(0, 0, 0, 0)
        self.series, self.notes = widgets.create_table(), widgets.create_label()
        self.widget = widgets.create_section(
            "Inputs",
            main_page,
            widgets.create_section("More inputs", other_page),
            widgets.create_section("Each series and its role", self.series, self.notes),
        )
        self.reset()

    def reset(self) -> None:
        """Discard the choices, and empty the lists."""
        self.choices, self.files = {}, []
        self.set_items([], [], {})
        self.show_series([["Series"]], [])

    def set_items(
        self, images: Sequence[ComboItem], masks: Sequence[ComboItem], assigned_keys: Mapping[str, list[str]]
    ) -> None:
        """List the available inputs. `assigned_keys` are those that fill each role if the user picks none."""
        names = {key: name for name, key in [*images, *masks]}
        non_series = [(name, key) for name, key in images if not key.startswith(SERIES_PREFIX)]
        for role, combo in self.combos.items():
            chosen_keys = self.choices.get(role, [])
            current_key = chosen_keys[0] if chosen_keys else AUTOMATIC_KEY
            inputs = [*masks, *non_series] if role in AUTOMATIC_MASK_TEXTS else list(images)
            assigned_names = ", ".join(names[key] for key in assigned_keys.get(role, []) if key in names)
            automatic_text = AUTOMATIC_MASK_TEXTS.get(role) or assigned_names or "Automatic: none found"
            items = [("Automatic" if chosen_keys else automatic_text, AUTOMATIC_KEY)]
            items += [("None", EMPTY_ROLE)] * (role not in (*AUTOMATIC_MASK_TEXTS, "dce"))
            if INPUT_SPECS[role].repeated and current_key not in (AUTOMATIC_KEY, EMPTY_ROLE):
                items.append((", ".join(names.get(key, "?") for key in chosen_keys), UNCHANGED_KEY))
                inputs, current_key = [("✓ " * (key in chosen_keys) + name, key) for name, key in inputs], UNCHANGED_KEY
            widgets.set_items(combo, [*items, *inputs, ("A file…", BROWSE_KEY)], current_key)

    def show_series(self, rows: Sequence[Sequence[str]], notes: Sequence[str]) -> None:
        """Fill the table of series; the first of `rows` is its header."""
        widgets.set_rows(self.series, rows)
        widgets.set_label_text(self.notes, "\n".join(notes))

    def _on_activated(self, role: str, key: str) -> None:
        if key == BROWSE_KEY:
            path = self._select_file(INPUT_SPECS[role].label)
            key = str(Path(path).resolve()) if path else UNCHANGED_KEY
            self.files += [key] * (key != UNCHANGED_KEY)
        if key != UNCHANGED_KEY:
            old_keys, new_keys = [old for old in self.choices.pop(role, []) if old != EMPTY_ROLE], [key]
            if INPUT_SPECS[role].repeated and key not in (AUTOMATIC_KEY, EMPTY_ROLE):  # picking one toggles it
                new_keys = [old for old in old_keys if old != key] + [key] * (key not in old_keys)
            if role == "dce" and old_keys and old_keys != new_keys:  # the other choices belong to the previous study
                self.choices.clear()
            if new_keys and key != AUTOMATIC_KEY:
                self.choices[role] = new_keys
        self._on_changed()
