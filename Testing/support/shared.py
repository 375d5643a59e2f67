"""What tests need from outside the repository. Without it they skip, except in CI, where they fail."""

import os
import shutil
from ctypes.util import find_library
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED_DIRECTORY = ROOT.parent / "shared"


def skip_or_fail(reason):
    pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason, allow_module_level=True)


def get_shared_path(name):
    if not (SHARED_DIRECTORY / name).exists():
        skip_or_fail(f"../shared/{name} is absent")
    return SHARED_DIRECTORY / name


def find_program(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"])) or skip_or_fail(
        f"{name} is not installed"
    )


def require_libraries(*names):
    if missing := [name for name in names if not find_library(name)]:
        skip_or_fail(f"lib{missing[0]} is not installed; .ci/run lists the packages")
