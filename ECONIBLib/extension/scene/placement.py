"""Let the user click one point in a view."""

from __future__ import annotations

from collections.abc import Callable

import slicer

from ECONIBLib.extension.scene.attributes import Node, add_node, remove_node
from ECONIBLib.extension.scene.observers import ObserverGroup


class PointPlacement:
    """Uses Slicer's place mode and a temporary markups node. `on_placed` is called from within that node's event."""

    def __init__(self, on_placed: Callable[[], object]) -> None:
        self._on_placed, self._observers = on_placed, ObserverGroup()
        self._node: Node | None = None

    def start(self) -> None:
        """Enter place mode."""
        self.finish()
        node = self._node = add_node("vtkMRMLMarkupsFiducialNode", "Sphere centre", "placement")
        node.SetSaveWithScene(False)
        node.CreateDefaultDisplayNodes()
        self._observers.observe(node, node.PointPositionDefinedEvent, self._on_placed)
        selection, interaction = _get_singleton("vtkMRMLSelectionNode"), _get_singleton("vtkMRMLInteractionNode")
        selection.SetReferenceActivePlaceNodeClassName(node.GetClassName())
        selection.SetActivePlaceNodeID(node.GetID())
        interaction.SwitchToSinglePlaceMode()

    def finish(self) -> list[float] | None:
        """Leave place mode, and return the world RAS position of the point in mm, if one was placed."""
        node, self._node = self._node, None
        if not node:
            return None
        self._observers.clear()
        position_ras_mm = (
            list(node.GetNthControlPointPositionWorld(0)) if node.GetNumberOfDefinedControlPoints() else None
        )
        _get_singleton("vtkMRMLInteractionNode").SwitchToViewTransformMode()
        remove_node(node)
        return position_ras_mm


def _get_singleton(class_name: str) -> Node:
    return slicer.mrmlScene.GetNodeByID(f"{class_name}Singleton")
