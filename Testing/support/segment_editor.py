"""A stand-in for qMRMLSegmentEditorWidget, over the real logic that its effects call."""

import slicer
from PySide6 import QtCore, QtWidgets
from vtk.util.numpy_support import vtk_to_numpy

from Testing.support import qt_double

HEIGHT_PX = 330


@qt_double.declare_class(
    "QWidget",
    properties=[
        "maximumNumberOfUndoStates",
        "segmentationNodeSelectorVisible",
        "sourceVolumeNodeSelectorVisible",
        "switchToSegmentationsButtonVisible",
    ],
    methods=[
        "installKeyboardShortcuts",
        "removeViewObservations",
        "setActiveEffect",
        "setActiveEffectByName",
        "setCurrentSegmentID",
        "setMRMLScene",
        "setMRMLSegmentEditorNode",
        "setSegmentationNode",
        "setSourceVolumeNode",
        "uninstallKeyboardShortcuts",
    ],
    signals={"currentSegmentIDChanged": ["currentSegmentIDChanged(QString)"]},
)
class qMRMLSegmentEditorWidget(QtWidgets.QLabel):
    """The camel-case members follow Modules/Loadable/Segmentations/Widgets/qMRMLSegmentEditorWidget.cxx."""

    currentSegmentIDChanged = QtCore.Signal(str)

    def __init__(self, desktop):
        super().__init__("Slicer's Segment Editor", alignment=QtCore.Qt.AlignCenter, minimumHeight=HEIGHT_PX)
        self.setFrameShape(QtWidgets.QFrame.StyledPanel)
        self.desktop, self.logic = desktop, slicer.vtkSlicerSegmentEditorLogic()
        self.parameter_node, self.effect_name, self.has_shortcuts = None, None, False

    def setMaximumNumberOfUndoStates(self, count):
        self.logic.SetMaximumNumberOfUndoStates(count)

    def setSegmentationNodeSelectorVisible(self, is_visible):
        """The stand-in has no such child."""

    setSourceVolumeNodeSelectorVisible = setSwitchToSegmentationsButtonVisible = setSegmentationNodeSelectorVisible

    def setMRMLScene(self, scene):
        self.desktop.attach_logic(self.logic)

    def setMRMLSegmentEditorNode(self, node):
        self.parameter_node = node
        self.logic.SetSegmentEditorNode(node)

    def setSegmentationNode(self, node):
        assert self.parameter_node, "the real widget logs 'Invalid segment editor parameter set node'"
        self.logic.SetSegmentationNode(node)

    def setSourceVolumeNode(self, node):
        assert self.parameter_node.GetSegmentationNode(), "the real widget logs 'need to set segmentation node first'"
        self.logic.SetSourceVolumeNode(node)
        for slice_logic in self.desktop.slice_logics.values():  # showSourceVolumeInSliceViewers
            layers = slice_logic.GetSliceCompositeNode()
            if node.GetID() not in (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID()):
                layers.SetBackgroundVolumeID(node.GetID())
                layers.SetForegroundVolumeID(None)

    def setCurrentSegmentID(self, segment_id):
        assert self.parameter_node.GetSegmentationNode().GetSegmentation().GetSegment(segment_id)
        self.logic.SetCurrentSegmentID(segment_id)

    def setActiveEffectByName(self, name):
        self.effect_name = name

    setActiveEffect = setActiveEffectByName

    def installKeyboardShortcuts(self):
        self.has_shortcuts = True

    def uninstallKeyboardShortcuts(self):
        self.has_shortcuts = False

    def removeViewObservations(self):
        """The stand-in observes no view."""

    def click_segment(self, segment_id):
        self.setCurrentSegmentID(segment_id)
        self.currentSegmentIDChanged.emit(segment_id)

    def paint(self, box, erase=False):
        """Apply one stroke to the current segment. `box` indexes the segmentation's reference grid, (k, j, i)."""
        assert self.effect_name == "Paint"
        logic, node = self.logic, self.parameter_node
        logic.SaveStateForUndo()
        logic.ResetModifierLabelmapToDefault()
        brush = logic.GetModifierLabelmap()
        vtk_to_numpy(brush.GetPointData().GetScalars()).reshape(brush.GetDimensions()[::-1])[box] = 1
        mode = logic.ModificationModeRemove if erase else logic.ModificationModeAdd
        logic.ModifySegmentByLabelmap(
            node.GetSegmentationNode(), node.GetSelectedSegmentID(), brush, mode, False, False
        )
