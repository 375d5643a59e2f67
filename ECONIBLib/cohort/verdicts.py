"""A reviewer's verdict on a case, which is stored in the case's directory. Slicer's own process imports this."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Literal

from ECONIBLib.core.atomic import stage_file
from ECONIBLib.core.errors import InputError
from ECONIBLib.outputs.manifest import require_summary

type Verdict = Literal["accepted", "rejected"]

VERDICT_FILE_NAME, TABLE_FILE_NAME = "review.json", "cohort.csv"


def is_cohort_directory(directory: Path) -> bool:
    """Return whether `batch` wrote `directory`."""
    return (directory / TABLE_FILE_NAME).is_file()


def list_case_directories(cohort_directory: Path) -> list[Path]:
    """Return the result directories of the cases that did not fail, or raise InputError."""
    with (cohort_directory / TABLE_FILE_NAME).open(newline="", encoding="utf-8-sig", errors="replace") as file:
        failed_names = {row.get("case") for row in csv.DictReader(file) if row.get("status") == "failed"}
    paths = sorted(cohort_directory.glob("case-*/summary.json"))
    if directories := [path.parent for path in paths if path.parent.name not in failed_names]:
        return directories
    raise InputError("The cohort in {directory} has no analysed case. See its review.html.", directory=cohort_directory)


def read_verdict(case_directory: Path) -> Verdict | None:
    """Return the verdict on the case's present result; None if it has none, or has changed since."""
    try:
        record = json.loads((case_directory / VERDICT_FILE_NAME).read_bytes())
        is_current = record["fingerprint"] == _get_fingerprint(case_directory)
        return record["verdict"] if is_current and record["verdict"] in ("accepted", "rejected") else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write_verdict(case_directory: Path, verdict: Verdict) -> None:
    """Record `verdict` on the case's present result."""
    with stage_file(case_directory / VERDICT_FILE_NAME) as path:
        path.write_text(json.dumps({"verdict": verdict, "fingerprint": _get_fingerprint(case_directory)}, indent=1))


def _get_fingerprint(case_directory: Path) -> list[object]:
    """Return what changes with the tumour mask, the vessel mask or the Ktrans map, from keys that every version has."""
    summary = require_summary(case_directory)
    checksums = summary["checksums"]
    return [checksums["tumor.nrrd"], checksums["vif.nrrd"], summary["regions"]["tumor"]["Ktrans"]["mean"]]
