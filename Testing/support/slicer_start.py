"""Load a module file as Slicer does, and open its panel: `python -m Testing.support.slicer_start FILE DIRECTORY`."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import TestCase

import slicer

from Testing.support import qt_double
from Testing.support.desktop import Desktop
from Testing.support.main_window import MainWindow

UNAVAILABLE_MODULES = ("onnxruntime", "reportlab", "pynetdicom", "threadpoolctl", "scipy", "SimpleITK")


class ScriptedBase:
    def __init__(self, parent=None):
        self.parent = parent
        self.layout = sys.modules["qt"].QVBoxLayout(parent) if isinstance(parent, qt_double.Wrapper) else None

    def setup(self):
        """Slicer's adds developer buttons."""


def load_module(path, desktop, set_attribute=setattr):
    """Return the namespace of the module file, with what the real `Host` calls in place. `desktop` gains a `window`."""
    sys.modules["slicer.ScriptedLoadableModule"] = SimpleNamespace(
        ScriptedLoadableModule=ScriptedBase,
        ScriptedLoadableModuleWidget=ScriptedBase,
        ScriptedLoadableModuleTest=TestCase,
    )
    application = SimpleNamespace(
        temporaryPath=str(desktop.get_temporary_directory()),
        dicomDatabase=desktop.get_dicom_database,
        layoutManager=lambda: SimpleNamespace(resetSliceViews=desktop.fit_views),
        processEvents=desktop.process_events,
        testingEnabled=lambda: desktop.is_testing(),
    )
    set_attribute(slicer, "app", application)
    set_attribute(slicer, "qMRMLSegmentEditorWidget", desktop.create_segment_editor)
    set_attribute(slicer.util, "confirmOkCancelDisplay", lambda question, title: desktop.confirm(question))
    desktop.window = MainWindow()
    desktop.window.install(set_attribute)
    return SimpleNamespace(**runpy.run_path(str(path)))


def open_module(module, desktop, set_attribute=setattr):
    """Start the module, and return its widget after the user has switched to it."""
    desktop.module_description, desktop.module_frame = SimpleNamespace(), sys.modules["qt"].QWidget()
    module.ECONIB(desktop.module_description)
    widget = module.ECONIBWidget(desktop.module_frame)
    widget.setup()
    set_attribute(slicer.util, "selectModule", {"ECONIB": None}.__getitem__)
    set_attribute(slicer.util, "getModuleWidget", {"ECONIB": widget}.__getitem__)
    widget.enter()
    return widget


if __name__ == "__main__":
    desktop = Desktop(Path(sys.argv[2]))
    for name in [name for name in sys.modules if name.startswith("ECONIBLib")]:
        del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if not Path(entry, "ECONIBLib/__init__.py").exists()]
    sys.modules.update(dict.fromkeys(UNAVAILABLE_MODULES))
    widget = open_module(load_module(sys.argv[1], desktop), desktop)
    assert widget.panel.status.analyze.enabled and not desktop.module_description.icon.isNull()
    assert not widget.panel.status.message.text, widget.panel.status.message.text
    widget.cleanup()
    print(sys.modules["ECONIBLib.core.resources"].RESOURCE_DIRECTORY)
