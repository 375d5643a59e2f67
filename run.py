"""Set up `.venv` beside this file, then run something in it.

python3 run.py demo          or any other econib command, such as `analyze STUDY -o OUT`
python3 run.py test          further arguments go to pytest
python3 run.py train ...     see docs/training.md
python3 run.py benchmark     see docs/speed.md
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parent
TESTS = ROOT / "Testing"
PANEL_TESTS = TESTS / "extension"
PATH_OPTIONS = ("--ignore", "--ignore-glob", "--deselect")  # of pytest; the path that follows is not to be run
PYTEST = ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
NO_TESTS_EXIT_CODE = 5
# Idle threads would spin, and take the cores of the tests that run beside them.
THREAD_VARIABLES = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "1"}


def list_requirements(extras: str) -> list[str]:
    """Return the requirements of the project's `extras`, which are written as "[test,training]"."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    requirements: list[str] = []
    for line in (line for name in re.findall(r"\w+", extras) for line in declared[name]):
        requirements += list_requirements(line.removeprefix("econib")) if line.startswith("econib[") else [line]
    return requirements


def install_project(python: Path, extras: str) -> None:
    """Install as `pip install --editable .[extras]` does, but without pyjpegls.

    highdicom declares that JPEG-LS codec and never imports it. It has no wheel for Python 3.14, so it would need a C++
    compiler; ECONIB decodes JPEG-LS with SimpleITK.
    """

    def run_pip(*arguments: str) -> None:
        if subprocess.call([python, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", *arguments], cwd=ROOT):
            sys.exit("pip could not install the dependencies. Its reason is above.")

    lines = (line.partition("#")[0].strip() for line in (ROOT / "Resources/requirements.txt").read_text().splitlines())
    requirements = [*filter(None, lines), *list_requirements(extras)]
    run_pip("--no-deps", "--editable", ".", *(line for line in requirements if line.startswith("highdicom")))
    query = "from importlib.metadata import requires; print(*requires('highdicom'), sep='\\n')"
    requirements += subprocess.check_output([python, "-c", query], text=True).splitlines()
    run_pip(*(line for line in requirements if not re.search(r"^highdicom|^pyjpegls|\bextra ==", line)))


@dataclass(frozen=True)
class Environment:
    """A virtual environment, which is created on first use."""

    directory: Path
    python_version: str
    allow_older_python: bool

    def find_interpreter(self) -> str | None:
        """Return the path of a Python that can create this environment, or None."""
        required_version, running_version = tuple(map(int, self.python_version.split("."))), sys.version_info[:2]
        if running_version == required_version or (self.allow_older_python and running_version < required_version):
            return sys.executable
        command = ["py", f"-{self.python_version}"] if os.name == "nt" else [f"python{self.python_version}"]
        if not shutil.which(command[0]):
            return None
        command += ["-c", "import sys; print(sys.executable)"]
        variables = os.environ | {"PYENV_VERSION": self.python_version}
        return subprocess.run(command, env=variables, capture_output=True, text=True).stdout.strip() or None

    def run_module(
        self, extras: str, arguments: list[str], cwd: Path | None = None, stdout: IO[bytes] | None = None
    ) -> int:
        """Return the exit code of `python -m arguments`. Install first, if the dependencies have changed."""
        python = self.directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        dependencies = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "Resources/requirements.txt"))
        stamp = self.directory / f"installed{extras}"
        if not stamp.exists() or stamp.read_bytes() != dependencies:
            print(f"Installing ECONIB{extras} into {self.directory}", flush=True)
            if not any(self.directory.glob("installed*")):  # new, or its creation was interrupted
                if not (interpreter := self.find_interpreter()):
                    sys.exit(f"This needs Python {self.python_version}. Install it, and try again.")
                subprocess.check_call([interpreter, "-m", "venv", self.directory])
            install_project(python, extras)
            stamp.write_bytes(dependencies)
        return subprocess.call([python, "-m", *arguments], cwd=cwd, env=THREAD_VARIABLES | os.environ, stdout=stdout)


# The newest Python that onnxruntime is built for, and the only one that Slicer's libraries are.
MAIN = Environment(ROOT / ".venv", (ROOT / ".python-version").read_text().strip(), allow_older_python=True)
SLICER = Environment(ROOT / ".venv-slicer", "3.12", allow_older_python=False)


def split_pytest_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return pytest's arguments for the main environment and for Slicer's; empty where it has no tests to run."""
    options, main_paths, panel_paths = [], [], []
    for previous, argument in pairwise(["", *arguments]):
        path = (ROOT / argument.split("::")[0]).resolve()
        if previous in PATH_OPTIONS or not (path.is_relative_to(TESTS) and path.exists()):
            options.append(argument)
        elif path.is_relative_to(PANEL_TESTS):
            panel_paths.append(argument)
        else:
            main_paths.append(argument)
            panel_paths += [str(PANEL_TESTS)] if path == TESTS else []
    if not main_paths and not panel_paths:
        return split_pytest_arguments([str(TESTS), *arguments])
    return main_paths and [f"--ignore={PANEL_TESTS}", *options, *main_paths], panel_paths and [*options, *panel_paths]


def run_tests(arguments: list[str]) -> int:
    """Return pytest's exit code over both environments.

    They install and run concurrently, so that the panel's tests use the time of the main environment's long download.
    The panel's output is then buffered, and follows that of the main tests.
    """
    main_arguments, panel_arguments = split_pytest_arguments(arguments)
    if panel_arguments and not (SLICER.find_interpreter() or os.environ.get("CI")):
        print(f"Skipping the panel's tests: Slicer's libraries need Python {SLICER.python_version}, which is absent.")
        panel_arguments = []

    def run_pytest(environment: Environment, extras: str, selection: list[str], stdout: IO[bytes] | None) -> int:
        return environment.run_module(extras, [*PYTEST, *selection], ROOT, stdout) if selection else NO_TESTS_EXIT_CODE

    with tempfile.TemporaryFile() as buffer, ThreadPoolExecutor() as pool:
        panel_run = pool.submit(
            run_pytest, SLICER, "[test,slicer]", panel_arguments, buffer if main_arguments else None
        )
        exit_codes = [run_pytest(MAIN, "[test,training]", main_arguments, None), panel_run.result()]
        buffer.seek(0)
        sys.stdout.buffer.write(buffer.read())
    return max((code for code in exit_codes if code != NO_TESTS_EXIT_CODE), key=abs, default=NO_TESTS_EXIT_CODE)


def main(arguments: list[str]) -> int:
    """Run the command that `arguments` name, and return its exit code."""
    match arguments:
        case ["test", *options]:
            return run_tests(options)
        case ["train", *options]:
            return MAIN.run_module("[training]", ["training", *options])
        case ["benchmark", *options]:
            return SLICER.run_module("[test,slicer,training,benchmark]", ["Testing.benchmarks", *options], ROOT)
        case _:
            return MAIN.run_module("", ["ECONIBLib", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
