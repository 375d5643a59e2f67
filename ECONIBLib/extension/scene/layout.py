"""The arrangement of views: three slices and a 3D view, over four plots."""

from __future__ import annotations

import slicer

from ECONIBLib.extension.scene.attributes import Node

LAYOUT_ID = 7301
ACTIVE_ATTRIBUTE = "ECONIB.layoutActive"  # of the first plot view; saved scenes hold this name
# The role of each plot view's chart, by the view's singleton tag.
PLOT_ROLES = {
    "EconibKtrans": "Ktrans histogram",
    "EconibVe": "ve histogram",
    "EconibVif": "VIF",
    "EconibVoxel": "voxel",
}


def register_layout() -> None:
    """Add the layout to the scene's layout node, once. Call it before a scene that uses the layout is loaded."""
    layout = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if layout and not layout.IsLayoutDescription(LAYOUT_ID):
        layout.AddLayoutDescription(LAYOUT_ID, _create_description())
        layout.AddObserver("ModifiedEvent", _on_layout_modified)
        slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, lambda *_: _restore_layout(layout))


def activate_layout() -> None:
    """Switch to the layout, which creates its view nodes."""
    register_layout()
    if layout := slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode"):
        layout.SetViewArrangement(LAYOUT_ID)


def _create_description() -> str:
    def create_view(class_name: str, tag: str, **properties: str) -> str:
        elements = (
            f'<property name="{name}" action="default">{value}</property>' for name, value in properties.items()
        )
        return f'<view class="{class_name}" singletontag="{tag}">{"".join(elements)}</view>'

    def create_splitter(direction: str, *children: tuple[int, str]) -> str:
        items = "".join(f'<item splitSize="{size}">{child}</item>' for size, child in children)
        return f'<layout type="{direction}" split="true">{items}</layout>'

    axial, coronal, sagittal = (
        create_view("vtkMRMLSliceNode", tag, orientation=orientation)
        for tag, orientation in (("Red", "Axial"), ("Green", "Coronal"), ("Yellow", "Sagittal"))
    )
    images = create_splitter(
        "horizontal",
        (440, axial),
        (280, create_splitter("vertical", (500, coronal), (500, sagittal))),
        (280, create_view("vtkMRMLViewNode", "1", viewlabel="1")),
    )
    plots = create_splitter("horizontal", *((250, create_view("vtkMRMLPlotViewNode", tag)) for tag in PLOT_ROLES))
    return create_splitter("vertical", (660, images), (340, plots))


def _on_layout_modified(layout: Node, event: str) -> None:
    """Keep `LAYOUT_ID` out of saved scenes: they hold no description, so a Slicer without ECONIB would show no views.

    Slicer 5.12 sends no event before it saves. A scene without a layout node opens in the current layout.
    """
    is_active = layout.GetViewArrangement() == LAYOUT_ID
    layout.SetSaveWithScene(not is_active)
    if view := _get_first_plot_view():
        view.SetAttribute(ACTIVE_ATTRIBUTE, "true" if is_active else "false")


def _restore_layout(layout: Node) -> None:
    view = _get_first_plot_view()
    if view and view.GetAttribute(ACTIVE_ATTRIBUTE) == "true":
        layout.SetViewArrangement(LAYOUT_ID)


def _get_first_plot_view() -> Node | None:
    return slicer.mrmlScene.GetSingletonNode(next(iter(PLOT_ROLES)), "vtkMRMLPlotViewNode")
