"""The section that selects the background scan and the map, with its opacity and range."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import qt

from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.scene import views
from ECONIBLib.extension.scene.attributes import Node

DEFAULT_MAP, NO_MAP = "Ktrans", ""
RANGE_LIMIT = 1e5
RANGE_STEP_COUNT = 30  # clicks of a spin box's arrow across the default range


class DisplayBox:
    """Sets the layers of the slice views. `on_range_changed` lets the histograms follow a map's colour scale."""

    def __init__(self, on_range_changed: Callable[[], object]) -> None:
        self._on_range_changed = on_range_changed
        self._scans: Mapping[str, Node] = {}
        self._get_map_node: Callable[[str], Node | None] = lambda name: None
        self._is_map_suspended = False
        self.background = widgets.create_combo_box(lambda key: self.apply_layers())
        self.map = widgets.create_combo_box(lambda key: self.resume_map())
        self.opacity = qt.QSlider(qt.Qt.Horizontal)
        self.opacity.setRange(0, 100)
        self.opacity.value = round(100 * views.DEFAULT_OPACITY)
        self.opacity.connect("valueChanged(int)", lambda percent: views.set_map_opacity(percent / 100))
        self.low, self.high = qt.QDoubleSpinBox(), qt.QDoubleSpinBox()
        for spin_box in (self.low, self.high):
            spin_box.setRange(-RANGE_LIMIT, RANGE_LIMIT)
            spin_box.keyboardTracking, spin_box.maximumWidth = False, 80
            spin_box.connect("valueChanged(double)", lambda value: self._apply_range())
        self._map_row = widgets.create_row("Opacity", self.opacity, "Range", self.low, self.high)
        self.widget = widgets.create_section(
            "Display", widgets.create_row("Scan", self.background, "Map", self.map), self._map_row, is_collapsed=False
        )
        self.set_scans({})

    def set_scans(self, scans: Mapping[str, Node], preferred_label: str = "") -> None:
        """List the volume nodes `scans` by label, without any map. The views are not changed."""
        self._scans, self._is_map_suspended = scans, False
        widgets.set_items(self.background, [(label, label) for label in scans], preferred_label)
        self.set_maps([], lambda name: None)
        self.widget.visible = bool(scans) if self.widget.parentWidget() else False

    def set_maps(self, names: list[str], get_map_node: Callable[[str], Node | None], name: str = DEFAULT_MAP) -> None:
        """List the maps, with `name` selected. The views are not changed."""
        self._get_map_node = get_map_node
        widgets.set_items(self.map, [*((name, name) for name in names), ("None", NO_MAP)], name)
        self.map.enabled = self._map_row.visible = bool(names)
        self._show_range()

    def get_scan(self, label: str) -> Node:
        """Return the node of a listed scan."""
        return self._scans[label]

    def show_scan_alone(self, label: str) -> None:
        """Show a scan, and hide the map until `resume_map` is called."""
        self.background.currentIndex = max(self.background.findData(label), 0)
        self._is_map_suspended = True
        self.apply_layers()

    def resume_map(self) -> None:
        """Show the selected scan and map."""
        self._is_map_suspended = False
        self.apply_layers()

    def restore_layers(self) -> None:
        """Show the map again after another module has hidden it, unless the views show another study by now."""
        if label := views.find_background(self._scans):
            self.background.currentIndex = self.background.findData(label)
            self.apply_layers()

    def apply_layers(self) -> None:
        """Make the views match the section."""
        map_node = None if self._is_map_suspended else self._get_selected_map()
        views.show_layers(self._scans.get(self.background.currentData), map_node, self.opacity.value / 100)
        self._show_range()

    def _get_selected_map(self) -> Node | None:
        return self._get_map_node(self.map.currentData) if self.map.currentData else None

    def _show_range(self) -> None:
        node = self._get_selected_map()
        self._map_row.enabled = bool(node)
        low, high = views.get_map_range(node) if node else (0.0, 0.0)
        for spin_box, value in ((self.low, low), (self.high, high)):
            spin_box.blockSignals(True)
            spin_box.decimals = 0 if high >= 100 else 1 if high >= 10 else 3 if high >= 0.05 else 5
            spin_box.singleStep, spin_box.value = (high - low) / RANGE_STEP_COUNT, value
            spin_box.blockSignals(False)

    def _apply_range(self) -> None:
        if (node := self._get_selected_map()) and self.low.value < self.high.value:
            views.set_map_range(node, self.low.value, self.high.value)
            self._on_range_changed()
