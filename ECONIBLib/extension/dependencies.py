"""Install the worker's packages into a private directory, outside Slicer's own site-packages.

Each installation is a new subdirectory of `get_install_root`, and counts only once it holds `COMPLETE_MARKER`. So a
failed or interrupted installation is never imported, and no file that a process has loaded is ever overwritten.
"""

from __future__ import annotations

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.resources import RESOURCE_DIRECTORY
from ECONIBLib.extension.host import Host

REQUIREMENTS_PATH = RESOURCE_DIRECTORY / "requirements.txt"
COMPLETE_MARKER = "complete"
CPU_RUNTIME, GPU_RUNTIME = "onnxruntime", "onnxruntime-gpu"  # both provide the module `onnxruntime`
MIN_NVIDIA_DRIVER_VERSION = 580  # for CUDA 13, which the GPU runtime is built against
GPU_QUERY_TIMEOUT_S = 10
# Approximate sizes of the wheels for Linux; pip's dry run reports none, and consent must precede any download.
DOWNLOAD_SIZE_MB, REPAIR_DOWNLOAD_SIZE_MB, GPU_DOWNLOAD_SIZE_MB = 60, 180, 1500


def get_install_root(host: Host) -> Path:
    """Return the parent of the installations. Each Slicer has its own, since they complement its packages."""
    return host.get_data_directory() / hashlib.sha256(repr((sys.prefix, sys.version)).encode()).hexdigest()[:8]


def find_package_directory(host: Host) -> Path | None:
    """Return the newest complete installation, or None."""
    markers = get_install_root(host).glob(f"*/{COMPLETE_MARKER}")
    newest_marker = max(markers, key=lambda marker: marker.stat().st_mtime_ns, default=None)
    return newest_marker.parent if newest_marker else None


def read_requirements() -> list[Requirement]:
    """Return the requirements that apply to this platform."""
    lines = (line.partition("#")[0].strip() for line in REQUIREMENTS_PATH.read_text("utf-8").splitlines())
    requirements = map(Requirement, filter(None, lines))
    return [requirement for requirement in requirements if not requirement.marker or requirement.marker.evaluate()]


def find_unmet_requirements(package_directory: Path | None) -> list[str]:
    """Return the requirements that a worker lacks if it imports from `package_directory`, and then from Slicer."""
    search_path = [str(package_directory), *sys.path] if package_directory else sys.path

    def is_met(name: str, requirement: Requirement) -> bool:
        distribution = next(iter(metadata.distributions(name=name, path=search_path)), None)
        version = distribution.metadata.get("Version") if distribution else None
        return bool(version and requirement.specifier.contains(version, prereleases=True))

    unmet = []
    for requirement in read_requirements():
        names = (CPU_RUNTIME, GPU_RUNTIME) if requirement.name in (CPU_RUNTIME, GPU_RUNTIME) else (requirement.name,)
        if not any(is_met(name, requirement) for name in names):
            unmet.append(f"{names[0]}{requirement.specifier}")
    return unmet


def find_nvidia_gpu() -> str:
    """Return the name of an NVIDIA card whose driver supports the GPU runtime; empty if there is none."""
    command = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=GPU_QUERY_TIMEOUT_S, check=True)
        version, _, name = process.stdout.partition("\n")[0].partition(",")
        return name.strip() if int(version.partition(".")[0]) >= MIN_NVIDIA_DRIVER_VERSION else ""
    except (OSError, subprocess.SubprocessError, ValueError):
        return ""


def ensure_dependencies(host: Host, repair: bool = False) -> None:
    """Ask for consent and install, if a requirement is unmet. Raise InputError if that is refused or fails.

    With `repair`, every requirement is installed, so that the worker uses no package of Slicer or another extension.
    """
    if not (repair or find_unmet_requirements(find_package_directory(host))):
        return
    install_root = get_install_root(host)
    package_names = "all of its Python packages" if repair else ", ".join(find_unmet_requirements(None))
    if not host.confirm(
        f"ECONIB needs to download about {REPAIR_DOWNLOAD_SIZE_MB if repair else DOWNLOAD_SIZE_MB} MB: "
        f"{package_names}.\n\nThey are installed in {install_root}. Slicer's own packages are not changed."
    ):
        raise InputError(
            "ECONIB cannot run without {package_names}. Try again, and agree to install them.",
            package_names=package_names,
        )
    requirements = [_select_runtime(host, requirement) for requirement in read_requirements()]
    install_root.mkdir(parents=True, exist_ok=True)
    _remove_installations(install_root, keep=find_package_directory(host))
    package_directory = Path(tempfile.mkdtemp(prefix="", dir=install_root))
    try:
        _install_packages(host, requirements, package_directory, repair)
    except BaseException:
        shutil.rmtree(package_directory, ignore_errors=True)
        raise
    _remove_installations(install_root, keep=package_directory)


def _select_runtime(host: Host, requirement: Requirement) -> str:
    """Return `requirement` for pip. The GPU runtime gains its CUDA libraries, or gives way to the CPU runtime."""
    if requirement.name != GPU_RUNTIME:
        return f"{requirement.name}[{','.join(requirement.extras)}]".removesuffix("[]") + str(requirement.specifier)
    use_gpu = (gpu_name := find_nvidia_gpu()) and host.confirm(
        f"This computer has an NVIDIA card ({gpu_name}). Segmenting on it is faster, but needs a further download of "
        f"about {GPU_DOWNLOAD_SIZE_MB / 1000:.1f} GB.\n\nOK adds the GPU runtime. Cancel installs for the CPU only."
    )
    return (f"{GPU_RUNTIME}[cuda,cudnn]" if use_gpu else CPU_RUNTIME) + str(requirement.specifier)


def _install_packages(host: Host, requirements: list[str], package_directory: Path, ignore_installed: bool) -> None:
    """Resolve in a dry run first, because `--target` alone would download the packages that Slicer already has."""
    report_path, wheels_only = package_directory / "pip-report.json", "--only-binary=:all:"
    resolve_arguments = ["--dry-run", "--report", str(report_path), wheels_only, *requirements]
    try:
        host.run_pip_install(resolve_arguments + ["--ignore-installed"] * ignore_installed)
        resolved = [package["metadata"] for package in json.loads(report_path.read_bytes())["install"]]
        if pins := [f"{package['name']}=={package['version']}" for package in resolved]:
            host.run_pip_install(["--target", str(package_directory), "--no-deps", wheels_only, *pins])
    except subprocess.CalledProcessError as error:
        raise InputError(
            "pip could not install ECONIB's packages (exit code {returncode}). Its log names the cause: see the "
            "details of Slicer's error dialog, or the Python console. Nothing was changed, so you can try again.",
            returncode=error.returncode,
        ) from error
    if unmet := find_unmet_requirements(package_directory):
        raise InputError(
            "pip ended without installing {requirements}. Its log is in the Python console.", requirements=unmet
        )
    (package_directory / COMPLETE_MARKER).touch()


def _remove_installations(install_root: Path, keep: Path | None) -> None:
    for directory in install_root.iterdir():
        if directory.is_dir() and directory != keep:
            (directory / COMPLETE_MARKER).unlink(missing_ok=True)  # first, since Windows keeps loaded libraries
            shutil.rmtree(directory, ignore_errors=True)
