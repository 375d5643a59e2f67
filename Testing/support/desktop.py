"""What the desktop application adds to the real `slicer-core` scene, and a user's actions on the panel."""

import os
import sys
import time
from types import SimpleNamespace

os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")

import numpy as np
import slicer
import vtk
from PySide6 import QtCore
from slicer import util

from Testing.support import qt_double
from Testing.support.dicom_database import DicomDatabase
from Testing.support.segment_editor import qMRMLSegmentEditorWidget

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
MODULE_LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Data": "vtkSlicerDataModuleLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Sequences": "vtkSlicerSequencesLogic",
}


class Desktop:
    """It also stands in for ECONIB's `Host`, and records what the user would see."""

    def __init__(self, directory):
        QtCore.QSettings.setDefaultFormat(QtCore.QSettings.IniFormat)
        QtCore.QSettings.setPath(QtCore.QSettings.IniFormat, QtCore.QSettings.UserScope, str(directory))
        self.directory, self.python_path, self.database = directory, sys.executable, DicomDatabase()
        self.questions, self.answer, self.selected_path, self.opened_paths, self.editor = [], True, "", [], None
        color_path = directory / "share/ColorFiles/GenericColors.txt"
        color_path.parent.mkdir(parents=True)
        color_path.write_text("0 none 0 0 0 0\n1 some 0 255 0 255\n")
        scene = self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        scene.SetDataIOManager(slicer.vtkDataIOManager(cache_manager=slicer.vtkCacheManager()))
        scene.GetDataIOManager().GetCacheManager().SetRemoteCacheDirectory(str(directory / "cache"))
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
        self.app = slicer.vtkSlicerApplicationLogic(home_directory=str(directory), share_directory="share")
        self.app.SetMRMLScene(scene)
        slicer.modules = SimpleNamespace()
        for name, class_name in MODULE_LOGICS.items():
            logic = self.attach_logic(getattr(slicer, class_name)())
            self.app.SetModuleLogic(name, logic)
            setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
        self.app.SetSliceLogics(vtk.vtkCollection())
        self.slice_logics = {}
        for tag, orientation in (("Red", "Axial"), ("Green", "Coronal"), ("Yellow", "Sagittal")):
            self.slice_logics[tag] = self.attach_logic(slicer.vtkMRMLSliceLogic())
            self.app.GetSliceLogics().AddItem(self.slice_logics[tag])
            self.slice_logics[tag].AddSliceNode(tag).SetOrientation(orientation)
            self.slice_logics[tag].ResizeSliceNode(400, 400)
        self.layout_logic = self.attach_logic(slicer.vtkMRMLLayoutLogic())
        self.crosshair = scene.AddNode(slicer.vtkMRMLCrosshairNode())

    def attach_logic(self, logic):
        logic.SetMRMLApplicationLogic(self.app)
        logic.SetMRMLScene(self.scene)
        return logic

    def get_python_path(self):
        return self.python_path

    def get_temporary_directory(self):
        return self.directory / "temporary"

    def get_data_directory(self):
        return self.directory / "data"

    def get_dicom_database(self):
        return self.database

    def is_testing(self):
        return False

    def process_events(self):
        qt_double.APPLICATION.processEvents()

    def confirm(self, question):
        self.questions.append(question)
        return self.answer

    def select_directory(self, title):
        return str(self.selected_path)

    select_file = select_directory

    def open_file(self, path):
        self.opened_paths.append(path)

    def fit_views(self):
        for logic in self.slice_logics.values():
            logic.FitSliceToBackground()

    def create_segment_editor(self):
        self.editor = qMRMLSegmentEditorWidget(self)
        return qt_double.wrap_value(self.editor)

    def get_layers(self):
        """Return the background and foreground nodes of the red view."""
        composite = self.slice_logics["Red"].GetSliceCompositeNode()
        return composite.GetNodeReference("backgroundVolume"), composite.GetNodeReference("foregroundVolume")

    def measure_slice_distance_mm(self, position_lps_mm):
        """Return the largest distance of a position from the planes of the slice views."""
        matrices = [util.arrayFromVTKMatrix(view.GetSliceToRAS()) for view in util.getNodesByClass("vtkMRMLSliceNode")]
        return max(abs((LPS_TO_RAS[:3, :3] @ position_lps_mm - matrix[:3, 3]) @ matrix[:3, 2]) for matrix in matrices)

    def click_in_view(self, position_lps_mm):
        """Add a point to the active markups node, as vtkMRMLMarkupsDisplayableManager does in place mode."""
        assert self.app.GetInteractionNode().GetCurrentInteractionMode() == slicer.vtkMRMLInteractionNode.Place
        node = self.scene.GetNodeByID(self.app.GetSelectionNode().GetActivePlaceNodeID())
        node.AddControlPointWorld(*LPS_TO_RAS[:3, :3] @ position_lps_mm)

    def add_volume(self, name, series):
        return util.addVolumeFromArray(series.array[0], LPS_TO_RAS @ series.grid.index_to_lps_mm, name)

    def add_sequence(self, name, series, attributes=()):
        """Add `series` as the DICOM importer does, and return its proxy."""
        sequence = self.scene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
        for index, voxels in enumerate(series.array):
            frame = slicer.vtkMRMLScalarVolumeNode()
            frame.SetIJKToRASMatrix(util.vtkMatrixFromArray(LPS_TO_RAS @ series.grid.index_to_lps_mm))
            util.updateVolumeFromArray(frame, voxels)
            sequence.SetDataNodeAtValue(frame, str(index))
        for key, value in dict(attributes).items():
            sequence.SetAttribute(key, value)
        browser = self.scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
        browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
        browser.SetSelectedItemNumber(1)
        return browser.GetProxyNode(sequence)


def wait_until(is_done, timeout_s=300):
    deadline_s = time.monotonic() + timeout_s
    while not is_done():
        assert time.monotonic() < deadline_s and not qt_double.SLOT_ERRORS, qt_double.SLOT_ERRORS
        qt_double.APPLICATION.processEvents()
        time.sleep(0.01)


def wait_until_idle(panel):
    """Wait for all jobs and timers. Debounce timers expire at once, since no further input follows."""
    timers = panel.study.timer, panel.results.edit_timer, panel.results.cursor_timer, panel.editing.placement_timer

    def is_idle():
        jobs = panel.runner.job, panel.study.inspection_job, panel.study.preview.job
        if any(job and job.is_running for job in jobs):
            return False
        for timer in (active_timers := [timer for timer in timers if timer.active]):
            timer.stop()
            QtCore.QMetaObject.invokeMethod(timer._real, "timeout")
        return not active_timers

    wait_until(is_idle)


def click_button(panel, button):
    assert button.enabled and button.isVisibleTo(panel.widget)
    button.click()
    wait_until_idle(panel)


def expand_sections(panel, widget):
    """Open the collapsed sections above `widget`."""
    while widget._real is not panel.widget._real:
        if (widget := widget.parentWidget())._name == "ctkCollapsibleButton":
            widget.collapsed = False


def select_item(panel, combo, text):
    assert combo.enabled
    combo.currentIndex = next(index for index in range(combo.count) if text in combo.itemText(index))
    combo._real.activated.emit(combo.currentIndex)
    wait_until_idle(panel)


def type_setting(panel, name, text):
    field = panel.study.form.fields[name]
    expand_sections(panel, field)
    assert field.isVisibleTo(panel.widget)
    if field._name == "QComboBox":
        field.currentIndex = field.findData(text)
        field._real.activated.emit(field.currentIndex)
    else:
        field.text = text
        field._real.editingFinished.emit()


def read_lesion_table(panel):
    """Return the cells of each row, by the text of its first cell up to a comma."""
    table = panel.results.box.lesions.widget
    rows = [[table.item(row, column).text() for column in range(table.columnCount)] for row in range(table.rowCount)]
    return {cells[0].partition(",")[0].rstrip("?"): cells for cells in rows}


def click_cell(panel, row_name, column):
    row = list(read_lesion_table(panel)).index(row_name)
    panel.results.box.lesions.widget._real.cellClicked.emit(row, column)
    wait_until_idle(panel)


def open_result(desktop, panel, directory):
    """Click "Open result…", and return the analysis that the panel shows."""
    desktop.selected_path = directory
    expand_sections(panel, panel.study.box.open_result)
    click_button(panel, panel.study.box.open_result)
    return panel.results.analysis
