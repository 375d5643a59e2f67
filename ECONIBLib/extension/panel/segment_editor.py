"""Slicer's Segment Editor inside the panel, so that the lesion table stays in view while the user paints."""

from __future__ import annotations

from collections.abc import Callable

import slicer

from ECONIBLib.extension.host import Host
from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.scene.attributes import Node

SINGLETON_TAG, PARAMETER_NODE_CLASS = "ECONIB", "vtkMRMLSegmentEditorNode"
UNDO_STATE_COUNT = 10  # as in the Segment Editor module


class EmbeddedEditor:
    """The calls are those of qMRMLSegmentEditorWidget.h, in the order of Modules/Scripted/SegmentEditor.

    The widget is created on first use. `on_segment_selected` receives a segment's ID.
    """

    def __init__(self, host: Host, on_segment_selected: Callable[[str], None]) -> None:
        self._host, self._on_segment_selected = host, on_segment_selected
        self.widget = widgets.create_column()
        self.widget.visible = False
        self.editor: widgets.Widget = None
        self.is_open = False

    def open_segment(self, segmentation_node: Node, source_node: Node, segment_id: str) -> None:
        """Show the editor, with the brush on a segment."""
        if not self.editor:
            self.editor = self._host.create_segment_editor()
            self.editor.maximumNumberOfUndoStates = UNDO_STATE_COUNT
            self.editor.segmentationNodeSelectorVisible = self.editor.sourceVolumeNodeSelectorVisible = False
            self.editor.switchToSegmentationsButtonVisible = False
            self.editor.connect("currentSegmentIDChanged(QString)", self._on_segment_changed)
            self.widget.layout().addWidget(self.editor)
        if not self.is_open:
            self.editor.setMRMLSegmentEditorNode(_ensure_parameter_node())
            self.editor.setMRMLScene(slicer.mrmlScene)
            self.editor.installKeyboardShortcuts()
        self.editor.setSegmentationNode(segmentation_node)
        self.editor.setSourceVolumeNode(source_node)
        self.editor.setCurrentSegmentID(segment_id)
        self.editor.setActiveEffectByName("Paint")
        self.is_open = self.widget.visible = True

    def set_source(self, source_node: Node, overwrites_others: bool) -> None:
        """Set the scan that intensity-based effects read, and whether painting erases the node's other segments."""
        node = _ensure_parameter_node()
        node.SetOverwriteMode(node.OverwriteAllSegments if overwrites_others else node.OverwriteNone)
        self.editor.setSourceVolumeNode(source_node)

    def close(self) -> None:
        """Hide the editor, and release the views and the keyboard. Its undo history remains."""
        if self.is_open:
            self.is_open = self.widget.visible = False
            self.editor.setActiveEffect(None)
            self.editor.uninstallKeyboardShortcuts()
            self.editor.removeViewObservations()

    def release_segmentation(self) -> None:
        """Close the editor, and detach it from a segmentation that is about to be removed."""
        self.close()
        if self.editor:
            self.editor.setSegmentationNode(None)

    def _on_segment_changed(self, segment_id: str) -> None:
        if self.is_open and segment_id:
            self._on_segment_selected(segment_id)


def _ensure_parameter_node() -> Node:
    """Return a singleton apart from the Segment Editor module's, whose settings stay the user's."""
    if not (node := slicer.mrmlScene.GetSingletonNode(SINGLETON_TAG, PARAMETER_NODE_CLASS)):
        node = slicer.mrmlScene.CreateNodeByClass(PARAMETER_NODE_CLASS)
        node.UnRegister(None)
        node.SetSingletonTag(SINGLETON_TAG)
        node.SetSaveWithScene(False)
        node = slicer.mrmlScene.AddNode(node)
    return node
