"""Observers of the scene, of masks and of the cursor."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import slicer
import vtk

from ECONIBLib.extension.scene.attributes import ROLE_ATTRIBUTE, Node

IMAGE_CLASSES = ("vtkMRMLSequenceNode", "vtkMRMLVolumeNode", "vtkMRMLSegmentationNode")
# Undo and redo send only SegmentModified.
SEGMENTATION_EVENTS = ("SourceRepresentationModified", "SegmentModified", "SegmentRemoved", "SegmentAdded")


class ObserverGroup:
    """A set of VTK observers that are removed together."""

    def __init__(self) -> None:
        self._tags: list[tuple[Node, int]] = []

    def clear(self) -> None:
        """Remove all observers."""
        for node, tag in self._tags:
            node.RemoveObserver(tag)
        self._tags = []

    def observe(self, node: Node, event: int, on_event: Callable[[], object]) -> None:
        """Call `on_event` whenever `node` sends `event`."""
        self._tags.append((node, node.AddObserver(event, lambda *_: on_event())))

    def observe_nodes(self, on_added: Callable[[Node], None], on_removed: Callable[[Node], None]) -> None:
        """Report each node that is added to the scene, or removed from it other than by closing it."""
        scene = slicer.mrmlScene

        def create_observer(on_node: Callable[[Node], None]) -> object:
            def on_event(caller: Node, event: str, node: Node) -> None:
                if not scene.IsClosing():
                    on_node(node)

            return vtk.calldata_type(vtk.VTK_OBJECT)(on_event)

        for event, on_node in ((scene.NodeAddedEvent, on_added), (scene.NodeRemovedEvent, on_removed)):
            self._tags.append((scene, scene.AddObserver(event, create_observer(on_node))))

    def observe_segmentations(self, nodes: Iterable[Node | None], on_modified: Callable[[], None]) -> None:
        """Call `on_modified` when a segment or the parent transform of one of `nodes` changes."""
        events = [getattr(slicer.vtkSegmentation, name) for name in SEGMENTATION_EVENTS]
        for node in filter(None, nodes):
            for event in (*events, node.TransformModifiedEvent):
                self.observe(node, event, on_modified)

    def observe_cursor(self, on_moved: Callable[[list[float]], None]) -> None:
        """Call `on_moved` with the RAS position, in mm, of the mouse in any view."""

        def report_position() -> None:
            position_ras_mm = [0.0] * 3
            if crosshair.GetCursorPositionRAS(position_ras_mm):
                on_moved(position_ras_mm)

        if crosshair := slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode"):
            self.observe(crosshair, crosshair.CursorPositionModifiedEvent, report_position)


def is_input_candidate(node: Node) -> bool:
    """Return whether `node` is an image that ECONIB did not create and that is not hidden."""
    return any(map(node.IsA, IMAGE_CLASSES)) and not (node.GetAttribute(ROLE_ATTRIBUTE) or node.GetHideFromEditors())


def list_input_candidates() -> list[Node]:
    """Return the scene's sequences, volumes and segmentations that can be inputs, in that order."""
    return [node for name in IMAGE_CLASSES for node in slicer.util.getNodesByClass(name) if is_input_candidate(node)]
