"""The NIfTI copies that `--format nifti` adds beside a result's NRRD files."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from ECONIBLib.analysis.result import Result
from ECONIBLib.analysis.summary_schema import Summary
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parallel import map_in_threads
from ECONIBLib.imaging.files import read_volume
from ECONIBLib.outputs.manifest import find_modified_files

EXTENSION = ".nii.gz"


def write_nifti_copies(result: Result, directory: Path) -> None:
    """Write a .nii.gz beside each map and mask in the result `directory`, on the same grid."""
    from ECONIBLib.imaging.nifti import write_nifti  # nibabel is slow to import

    def convert_file(path: Path) -> None:
        volume = result.maps.get(path.stem) or read_volume(path)
        write_nifti(path.with_suffix(EXTENSION), volume.array, volume.grid)

    paths = [path for path in directory.rglob("*.nrrd") if path.relative_to(directory).parts[0] != "refit"]
    map_in_threads(convert_file, [path for path in paths if not path.name.endswith(".seg.nrrd")])
    write_nifti(directory / f"tumor{EXTENSION}", result.tumor.array, result.tumor.grid)


def has_nifti_copies(summary: Summary) -> bool:
    """Return whether the stored result has NIfTI copies."""
    return f"tumor{EXTENSION}" in summary["files"]


def check_copies_unedited(directory: Path, summary: Summary, input_values: Collection[object]) -> None:
    """Refuse a refit that would overwrite an edited copy, unless it is among the refit's `input_values`."""
    input_paths = {Path(str(value)).resolve() for value in input_values}
    names = [name for name in summary["checksums"] if name.endswith(EXTENSION)]
    for name in find_modified_files(directory, summary, names):
        if directory / name not in input_paths:
            raise InputError(
                "{path} was edited, and a refit would overwrite it. Give it as an input, such as {--tumor-mask}, or "
                "move it away.",
                path=directory / name,
            )
