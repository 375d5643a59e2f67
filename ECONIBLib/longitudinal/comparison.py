"""The public call `compare`, and its output directory."""

from __future__ import annotations

import csv
import json
import os
from collections.abc import Sequence
from pathlib import Path

from ECONIBLib.analysis.result import Result
from ECONIBLib.core.atomic import stage_directory
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import StrPath
from ECONIBLib.imaging.files import write_nrrd
from ECONIBLib.inputs.catalogs import index_study
from ECONIBLib.longitudinal.change import Comparison, measure_change
from ECONIBLib.longitudinal.repeatability import Limits
from ECONIBLib.longitudinal.report import write_report
from ECONIBLib.longitudinal.visits import arrange_visits, check_same_patient
from ECONIBLib.outputs.comparison_schema import COMPARISON_FORMAT, ChangeRow
from ECONIBLib.outputs.directory import load_current_result
from ECONIBLib.outputs.locking import lock_directory
from ECONIBLib.outputs.manifest import IGNORED_FILE_NAMES, read_summary
from ECONIBLib.outputs.refit_state import write_json
from ECONIBLib.pipeline.analyze import analyze

FILE_NAMES = {"comparison.json", "changes.csv", "Ktrans_change.nrrd", "ve_change.nrrd", "report.pdf"}


def compare(
    before: StrPath | Sequence[StrPath],
    after: StrPath | None = None,
    *later: StrPath | None,
    out: StrPath | None = None,
    same_patient: bool = False,
    limit_percent: float | None = None,
) -> Comparison:
    """Return what changed over two or more result directories of one patient. With `out`, also write it and its report.

    The visits are separate arguments, or one list. In `compare(before, after, out)` the third argument is the output
    directory, unless it holds a result.
    """
    visits = [before] if isinstance(before, str | os.PathLike) else list(before)
    directories = [Path(visit) for visit in (*visits, after, *later) if visit is not None]
    is_out_positional = len(later) == 1 if len(visits) == 1 else after is not None and not later
    if out is None and is_out_positional and len(directories) > 2 and not read_summary(directories[-1]):
        out = directories.pop()
    if len(directories) < 2:
        raise InputError("A comparison needs two or more result directories, but has {count}.", count=len(directories))
    if limit_percent is not None and not 1 <= limit_percent < 1000:
        raise InputError("{--limit-percent} is {limit:g}. Give it in per cent, such as 25.", limit=limit_percent)
    if out is not None:
        _check_output_directory(Path(out))
    results = list(map(_load_visit, directories))
    warnings = check_same_patient(results, same_patient)
    comparison = measure_change(arrange_visits(results), Limits(limit_percent), warnings)
    if out is not None:
        _write_comparison(Path(out), comparison)
    return comparison


def _load_visit(path: Path) -> Result:
    """Return the result at `path` or, if that is a study, its analysis with default settings, which is not stored."""
    if read_summary(path) or (path / "refit").exists():
        return load_current_result(path)
    try:
        index_study(path)
    except InputError:
        return load_current_result(path)  # raises the error for a directory that is no result
    return analyze(path)


def _write_comparison(directory: Path, comparison: Comparison) -> None:
    with lock_directory(directory), stage_directory(directory) as staging:
        write_json(staging / "comparison.json", comparison.summary)
        with (staging / "changes.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(ChangeRow.__annotations__), extrasaction="ignore")
            writer.writeheader()
            writer.writerows([comparison.summary["ktrans"], *comparison.summary["changes"]])
        for name, volume in comparison.changes.items():
            write_nrrd(staging / f"{name}_change.nrrd", volume.array, volume.grid)
        write_report(staging / "report.pdf", comparison)
        _check_output_directory(directory)


def _check_output_directory(directory: Path) -> None:
    names = set(os.listdir(directory)) - IGNORED_FILE_NAMES if directory.is_dir() else set()
    try:
        stored_format = json.loads((directory / "comparison.json").read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):
        stored_format = None
    if directory.is_file() or (names and not (names <= FILE_NAMES and stored_format == COMPARISON_FORMAT)):
        raise InputError(
            "{directory} holds files that are not an ECONIB comparison, and is left as it is. Choose a new directory.",
            directory=directory,
        )
