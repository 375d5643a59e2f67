"""The launcher, run.py."""

import re
import threading

import pytest

import run
from run import list_requirements, split_pytest_arguments
from Testing.support.shared import ROOT

ALL, PANEL = str(ROOT / "Testing"), str(ROOT / "Testing/extension")
IGNORE_PANEL = f"--ignore={PANEL}"
PANEL_TEST = "Testing/extension/test_views.py::test_any"


@pytest.mark.parametrize(
    ("arguments", "main", "panel"),
    [
        ([], [IGNORE_PANEL, ALL], [PANEL]),
        (["Testing/", "-k", "refit"], [IGNORE_PANEL, "-k", "refit", "Testing/"], ["-k", "refit", PANEL]),
        (["Testing/dicom"], [IGNORE_PANEL, "Testing/dicom"], []),
        (["-x", PANEL_TEST], [], ["-x", PANEL_TEST]),
        (
            ["--ignore", "Testing/pacs"],
            [IGNORE_PANEL, "--ignore", "Testing/pacs", ALL],
            ["--ignore", "Testing/pacs", PANEL],
        ),
    ],
)
def test_pytest_arguments_are_split_by_environment(arguments, main, panel):
    assert split_pytest_arguments(arguments) == (main, panel)


def test_extras_are_expanded_without_the_project_itself():
    """pip would resolve the project's requirements again, and compile pyjpegls."""
    names = {re.match(r"[\w-]+", line)[0] for line in list_requirements("[test,training]")}
    assert {"pytest", "distributed", "torch"} <= names and not {"econib", "slicer-core"} & names
    assert list_requirements("") == []


@pytest.mark.parametrize(
    ("main_code", "panel_code", "expected"), [(0, 0, 0), (0, 1, 1), (1, 5, 1), (5, 0, 0), (0, -9, -9)]
)
def test_suites_run_concurrently_and_either_can_fail(main_code, panel_code, expected, monkeypatch, capfd):
    both_started = threading.Barrier(2, timeout=60)

    def run_module(environment, extras, arguments, cwd, stdout):
        both_started.wait()
        if environment is run.MAIN:
            return main_code
        stdout.write(b"panel output")
        return panel_code

    monkeypatch.setattr(run.Environment, "find_interpreter", lambda environment: "python")
    monkeypatch.setattr(run.Environment, "run_module", run_module)
    assert run.main(["test"]) == expected and capfd.readouterr().out == "panel output"
