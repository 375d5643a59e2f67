"""Temporary nodes that show a study before its analysis has ended. They are not saved with the scene."""

from __future__ import annotations

from pathlib import Path

from ECONIBLib.extension.scene.attributes import Node, add_node
from ECONIBLib.extension.scene.geometry import find_central_position, set_volume
from ECONIBLib.extension.scene.segments import configure_display, write_segments
from ECONIBLib.imaging.files import read_volume
from ECONIBLib.imaging.grid import Array
from ECONIBLib.imaging.segments import infer_segments

PREVIEW_ROLE = "preview"


def load_scan_preview(path: Path, name: str) -> Node:
    """Return a new volume node with the image at `path`."""
    node = _add_preview_node("vtkMRMLScalarVolumeNode", name)
    set_volume(node, read_volume(path))
    return _exclude_display_node(node)


def load_mask_preview(path: Path) -> tuple[Node, Array | None]:
    """Return a new segmentation node with the tumour's labels at `path`, and an LPS position in mm inside them."""
    node, labels = _add_preview_node("vtkMRMLSegmentationNode", "Tumour"), read_volume(path)
    write_segments(node, labels, infer_segments(labels.array))
    configure_display(_exclude_display_node(node))
    return node, find_central_position(labels)


def _add_preview_node(class_name: str, name: str) -> Node:
    node = add_node(class_name, f"{name} (preview)", PREVIEW_ROLE)
    node.SetSaveWithScene(False)
    return node


def _exclude_display_node(node: Node) -> Node:
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSaveWithScene(False)
    return node
