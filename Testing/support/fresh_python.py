"""Build a Python that has only slicer-core and the packages that Slicer 5.12.4 bundles."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from ECONIBLib.core.atomic import link_or_copy
from Testing.support.shared import skip_or_fail

BUNDLED_PINS = Path(__file__).with_name("slicer_packages.txt").read_text().split()
APPLICATION_PACKAGES = ("slicer-core", "vtk", "PySide6-Essentials", "shiboken6")  # without vtk's matplotlib


def create_fresh_python(directory):
    """Create the environment in `directory`, with a `PythonSlicer` launcher in `bin`. Return its site-packages.

    A package that this environment has in the same version is hard-linked; pip installs the others.
    """
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    installed_pins = {f"{package.name.lower()}=={package.version}" for package in metadata.distributions()}
    if missing_pins := sorted(set(BUNDLED_PINS) - installed_pins):
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site_packages]
        process = subprocess.run([*command, *missing_pins], capture_output=True, text=True)
        if process.returncode:
            skip_or_fail(f"pip cannot install Slicer's bundled packages: {process.stderr[-500:]}")
    for name in (*APPLICATION_PACKAGES, *(pin.partition("==")[0] for pin in installed_pins & set(BUNDLED_PINS))):
        link_distribution(metadata.distribution(name), site_packages)
    write_launcher(directory / "bin/PythonSlicer", directory / "bin/python", site_packages)
    (directory / "bin/nvidia-smi").write_text("#!/bin/sh\nexit 9\n")  # no NVIDIA driver, even if this computer has one
    (directory / "bin/nvidia-smi").chmod(0o755)
    return site_packages


def link_distribution(distribution, site_packages):
    for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        source = distribution.locate_file(name)
        if source.is_dir():
            shutil.copytree(source, site_packages / name, copy_function=link_or_copy, dirs_exist_ok=True)
        else:
            link_or_copy(source, site_packages / name)


def write_launcher(path, python, site_packages):
    """Like Slicer's launcher, it prepends `site_packages` to PYTHONPATH and runs `python` as a child process."""
    path.write_text(f'#!/bin/sh\nPYTHONPATH="{site_packages}{os.pathsep}$PYTHONPATH" "{python}" "$@"\nexit $?\n')
    path.chmod(0o755)
    return str(path)
