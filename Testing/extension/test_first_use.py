"""The installer, with real pip and a local directory of empty wheels in place of the package index."""

import re
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from ECONIBLib import InputError
from Testing.support.desktop import click_button
from Testing.support.fresh_python import write_launcher

REQUIREMENTS = 'six  # bundled\n\nfirst-package>=2\nother-platform; sys_platform == "none"\n'


def write_wheel(directory, name, version, requirement=None, source=""):
    module = name.replace("-", "_")
    directory.mkdir(exist_ok=True)
    info_directory, path = f"{module}-{version}.dist-info", directory / f"{module}-{version}-py3-none-any.whl"
    fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{module}.py", source)
        wheel.writestr(f"{info_directory}/METADATA", fields + f"Requires-Dist: {requirement}\n" * bool(requirement))
        wheel.writestr(f"{info_directory}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info_directory}/RECORD", "")
    return path


@pytest.fixture
def site_packages(desktop, tmp_path, monkeypatch):
    """Slicer's packages: `six`, and from other extensions an old `first-package` and a local build of `torch`."""
    directory, index = tmp_path / "site-packages", tmp_path / "index"
    for name, version in (("six", "1.0"), ("first-package", "1.0"), ("torch", "2.9.1+cu128")):
        with zipfile.ZipFile(write_wheel(tmp_path / "installed", name, version)) as wheel:
            wheel.extractall(directory)
    write_wheel(index, "first-package", "2.0", "second-package")
    write_wheel(index, "second-package", "1.0")
    write_wheel(index, "six", "1.0")
    (tmp_path / "requirements.txt").write_text(REQUIREMENTS)
    monkeypatch.setattr("ECONIBLib.extension.dependencies.REQUIREMENTS_PATH", tmp_path / "requirements.txt")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.syspath_prepend(directory)
    desktop.python_path = write_launcher(tmp_path / "PythonSlicer", sys.executable, directory)

    def install_with_pip(arguments):
        command = [desktop.python_path, "-m", "pip", "install", "--no-index", "--find-links", index, *arguments]
        if exit_code := subprocess.call(command, stderr=subprocess.DEVNULL):
            raise subprocess.CalledProcessError(exit_code, "pip install")  # as in Slicer, without the output

    desktop.run_pip_install = install_with_pip
    files_before = sorted(directory.rglob("*"))
    yield directory
    assert sorted(directory.rglob("*")) == files_before


def list_installed(desktop):
    return sorted(path.stem for path in desktop.get_data_directory().glob("*/*/*.py"))


def test_only_unmet_requirements_are_installed_after_consent(desktop, logic, site_packages):
    desktop.answer = False
    with pytest.raises(InputError, match="agree to install"):
        logic.ensure_dependencies()
    assert (
        re.search(r"about \d+ MB: first-package>=2\.", desktop.questions[0])
        and not desktop.get_data_directory().exists()
    )

    desktop.answer = True
    logic.ensure_dependencies()
    logic.ensure_dependencies()
    assert list_installed(desktop) == ["first_package", "second_package"] and len(desktop.questions) == 2


def test_worker_prefers_private_package_to_slicers(logic, site_packages, tmp_path):
    write_wheel(tmp_path / "index", "numpy", "9999", source="raise ImportError('this is numpy 9999')")
    (tmp_path / "requirements.txt").write_text("numpy>=9999")
    logic.host.python_path = write_launcher(tmp_path / "PythonSlicer", sys.executable, sysconfig.get_path("purelib"))
    logic.ensure_dependencies()
    with pytest.raises(InputError, match="this is numpy 9999"):
        logic.start_demo().start().wait()


def test_pip_failure_points_to_its_log_and_leaves_nothing(desktop, panel, analysis, site_packages, tmp_path):
    next((tmp_path / "index").glob("second*")).unlink()
    click_button(panel, panel.editing.refit)
    message = panel.status.message.text
    assert "Its log names the cause" in message and "network" not in message and panel.status.analyze.enabled
    assert not list(desktop.get_data_directory().glob("*/*"))

    desktop.answer = False
    with pytest.raises(InputError, match="agree to install"):
        panel.logic.start_send(analysis, "PACS@localhost:104")


def test_interrupted_installation_is_discarded(desktop, logic, site_packages):
    logic.ensure_dependencies()
    (marker,) = desktop.get_data_directory().glob("*/*/complete")
    marker.unlink()  # the state after a kill, when pip has written the metadata
    assert not logic.has_dependencies()
    logic.ensure_dependencies()
    assert not marker.parent.exists() and list_installed(desktop) == ["first_package", "second_package"]


def test_repair_installs_everything_in_a_new_directory_and_keeps_the_old_on_failure(
    desktop, logic, site_packages, tmp_path
):
    logic.ensure_dependencies()
    (old_marker,) = desktop.get_data_directory().glob("*/*/complete")
    wheel_path = next((tmp_path / "index").glob("six*")).rename(tmp_path / "six-1.0-py3-none-any.whl")
    (tmp_path / "requirements.txt").write_text(f"{REQUIREMENTS}six==1.0")
    with pytest.raises(InputError, match="could not install"):
        logic.ensure_dependencies(repair=True)
    assert old_marker.exists()

    wheel_path.rename(tmp_path / "index" / wheel_path.name)
    logic.ensure_dependencies(repair=True)
    assert not old_marker.parent.exists() and list_installed(desktop) == ["first_package", "second_package", "six"]


@pytest.mark.parametrize(
    ("nvidia_smi_output", "gpu_answers", "expected"),
    [
        ("590.48.01, NVIDIA RTX A4000", [True], "onnxruntime-gpu[cuda,cudnn]>=9999"),
        ("590.48.01, NVIDIA RTX A4000", [False], "onnxruntime>=9999"),
        ("535.104.05, Tesla T4", [], "onnxruntime>=9999"),
        ("NVIDIA-SMI has failed", [], "onnxruntime>=9999"),
        (None, [], "onnxruntime>=9999"),
    ],
)
def test_gpu_runtime_needs_a_supported_card_and_consent(
    desktop, logic, tmp_path, monkeypatch, nvidia_smi_output, gpu_answers, expected
):
    def record_arguments(arguments):
        pip_arguments.extend(arguments)
        raise subprocess.CalledProcessError(1, "pip install")

    (tmp_path / "requirements.txt").write_text("onnxruntime-gpu>=9999")
    monkeypatch.setattr("ECONIBLib.extension.dependencies.REQUIREMENTS_PATH", tmp_path / "requirements.txt")
    monkeypatch.setenv("PATH", str(tmp_path))
    if nvidia_smi_output:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{nvidia_smi_output}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    pip_arguments, answers = [], [True, *gpu_answers]
    desktop.run_pip_install, desktop.confirm = record_arguments, lambda question: answers.pop(0)
    with pytest.raises(InputError, match="could not install"):
        logic.ensure_dependencies()
    assert pip_arguments[-1] == expected and not answers
