"""A script's `Logic`, which has no panel to clean up after it, and the desktop's PDF viewer."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import slicer

from ECONIBLib.extension.host import Host
from ECONIBLib.extension.panel import widgets
from Testing.support.desktop import wait_until
from Testing.support.shared import ROOT


def test_temporary_files_are_removed_when_the_scene_closes(desktop, logic):
    for _ in range(2):
        (logic.workspace.directory / "patient.json").touch()
        desktop.scene.Clear()
        assert not list(desktop.get_temporary_directory().iterdir())


def test_temporary_files_are_removed_at_exit(tmp_path):
    script = """
import pathlib, sys
from Testing.support.desktop import Desktop
desktop = Desktop(pathlib.Path(sys.argv[1]))
from ECONIBLib.extension.logic import Logic
(Logic(desktop).workspace.directory / "patient.json").touch()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, check=True)
    assert not list((tmp_path / "temporary").iterdir())


def test_event_loop_runs_while_a_script_waits(logic, study):
    job, outcomes = logic.start_inspection(logic.collect_inputs(study), {}, {}), []
    timer = widgets.create_debounce_timer(0, lambda: outcomes.append(job.outcome))
    timer.start()
    assert job.start().wait().name == "6: simulated dynamic" and outcomes == [None]


def test_viewer_starts_without_slicers_library_path(desktop, tmp_path, monkeypatch):
    viewer, report_path = tmp_path / "xdg-open", tmp_path / "a report.pdf"
    viewer.write_text('#!/bin/sh\necho "[$LD_LIBRARY_PATH]" > "$1"\n')
    viewer.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/Slicer/lib")
    monkeypatch.setattr(slicer.util, "startupEnvironment", lambda: {"PATH": os.environ["PATH"]})
    Host().open_file(report_path)
    wait_until(lambda: report_path.exists() and report_path.read_text(), timeout_s=10)
    assert report_path.read_text() == "[]\n"


def test_script_of_the_manual_runs(logic, study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ECONIB", SimpleNamespace(ECONIBLogic=lambda: logic))
    (tmp_path / "study").symlink_to(study)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/slicer.md").read_text("utf-8"), re.DOTALL)[1], {})
    assert (tmp_path / "exported/Ktrans.nrrd").is_file() and logic.analyses()[0].result.settings.model == "tofts"
