import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import SkipTest

import pytest

from ECONIBLib.extension.host import Host
from Testing.support import slicer_start
from Testing.support.desktop import wait_until_idle
from Testing.support.shared import ROOT, find_program

# Stands in for Slicer's build tree.
CONFIG = """
set(Slicer_USE_FILE ${CMAKE_CURRENT_LIST_DIR}/empty.cmake)
set(Slicer_EXTENSION_GENERATE_CONFIG ${Slicer_USE_FILE})
set(Slicer_EXTENSION_CPACK ${Slicer_USE_FILE})
function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY WITH_GENERIC_TESTS NAME "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    get_filename_component(directory ${file} DIRECTORY)
    install(FILES ${file} DESTINATION modules/${directory})
  endforeach()
endfunction()
"""


def test_installed_module_opens_without_dependencies_and_finds_its_resources(tmp_path):
    (tmp_path / "SlicerConfig.cmake").write_text(CONFIG)
    (tmp_path / "empty.cmake").touch()
    for arguments in (
        ["-S", ROOT, "-B", "build", f"-DSlicer_DIR={tmp_path}"],
        ["--install", "build", "--prefix", tmp_path],
    ):
        subprocess.run([find_program("cmake"), *arguments], cwd=tmp_path, check=True, capture_output=True)
    command = [sys.executable, "-m", slicer_start.__name__, tmp_path / "modules/ECONIB.py", tmp_path / "home"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    resources = Path(process.stdout.splitlines()[-1])
    assert resources == tmp_path / "modules/Resources" and (resources / "Models/glioma.onnx").is_file()


@pytest.fixture
def module(desktop, monkeypatch):
    """ECONIB.py, as Slicer loads it."""
    monkeypatch.setattr(Host, "get_data_directory", lambda host: desktop.get_data_directory())
    return slicer_start.load_module(ROOT / "ECONIB/ECONIB.py", desktop, partial(monkeypatch.setattr, raising=False))


def test_start_up_adds_the_layout_the_sample_and_the_context_menu(desktop, module, monkeypatch):
    widget = slicer_start.open_module(module, desktop, partial(monkeypatch.setattr, raising=False))
    (layout_action,), (sample,) = desktop.window.layout_menu.actions(), desktop.window.samples
    assert desktop.layout_logic.GetLayoutNode().IsLayoutDescription(layout_action.data())
    hierarchy = desktop.scene.GetSubjectHierarchyNode()
    patient_item = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "patient")
    study_item = hierarchy.CreateStudyItem(patient_item, "study")
    assert not any(map(desktop.window.open_context_menu, (0, hierarchy.GetSceneItemID(), patient_item, study_item)))
    hierarchy.SetItemUID(study_item, "DICOM", "2.25.1")
    desktop.window.open_context_menu(study_item)[0].trigger()
    assert "no files of this study" in widget.panel.study.box.missing.text
    sample["customDownloader"](sample)
    assert widget.panel.runner.job
    widget.cleanup()


def test_self_test_passes(desktop, module, monkeypatch, result, full_size):
    def open_small_result(logic, study_directory, discard_edits):
        assert len(list(study_directory.iterdir())) > 1000
        return logic.open_result(result.folder)

    if not full_size:  # test_scripts.py runs `analyze` on the small study
        monkeypatch.setattr(module.ECONIBLogic, "analyze", open_small_result)
    case, messages = module.ECONIBTest(), []
    case.delayDisplay = messages.append
    case.test_analyze_edit_and_refit()
    assert messages[-1] == "Passed" and not list(desktop.get_temporary_directory().iterdir())


def test_self_test_is_skipped_under_ctest_without_packages(desktop, module, monkeypatch, tmp_path):
    (tmp_path / "requirements.txt").write_text("numpy>=9999")
    monkeypatch.setattr("ECONIBLib.extension.dependencies.REQUIREMENTS_PATH", tmp_path / "requirements.txt")
    desktop.is_testing = lambda: True
    with pytest.raises(SkipTest, match="not installed"):
        module.ECONIBTest().test_analyze_edit_and_refit()
    assert not desktop.questions


def test_reloaded_panel_fills_its_inputs(desktop, module, scans):
    frame = sys.modules["qt"].QWidget()
    frame.__dict__["isEntered"] = True  # a property of qSlicerAbstractModuleWidget
    widget = module.ECONIBWidget(frame)
    widget.setup()  # Reload does not call enter()
    desktop.add_sequence("dynamic", scans.dce)
    wait_until_idle(widget.panel)
    assert widget.panel.study.inputs.combos["dce"].currentText == "dynamic"
    assert desktop.get_layers()[0].GetName().startswith("dynamic")
    widget.cleanup()
