"""Keep cohort.csv and review.html current while a reviewer changes cases. The case table is not needed for that."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from ECONIBLib.cohort.batch import lock_cohort
from ECONIBLib.cohort.review import write_review
from ECONIBLib.cohort.state import CaseRecord
from ECONIBLib.cohort.table import STATISTICS, UNIT_SUFFIXES, CaseOutcome, create_region_rows, write_cohort_table
from ECONIBLib.cohort.verdicts import TABLE_FILE_NAME, read_verdict
from ECONIBLib.core.errors import InputError
from ECONIBLib.outputs.manifest import require_summary

# A statistic's column, which a refit with another model may have made obsolete.
STATISTIC_COLUMN_PATTERN = rf"({'|'.join(UNIT_SUFFIXES)})_({'|'.join(STATISTICS)}|hot_spot)(_\w+)?"


@contextmanager
def edit_cohort(directory: Path) -> Iterator[None]:
    """Exclude other writers, and write cohort.csv and review.html again if the block raises nothing."""
    # Without patient/, as in a cohort that was shared, `batch` refuses the directory, and must go on doing so.
    with lock_cohort(directory) if (directory / "patient").is_dir() else nullcontext():
        rows_by_case = _read_first_rows(directory)
        yield
        outcomes = [_load_outcome(directory, row) for row in rows_by_case.values()]
        result_columns = {
            "notes",
            *(name for outcome in outcomes for row in create_region_rows(outcome) for name in row),
        }
        outcomes = [
            replace(
                outcome,
                covariates={name: text for name, text in outcome.covariates.items() if name not in result_columns},
            )
            for outcome in outcomes
        ]
        write_cohort_table(directory, outcomes)
        write_review(directory, outcomes)


def _read_first_rows(directory: Path) -> dict[str, dict[str, str]]:
    path, rows_by_case = directory / TABLE_FILE_NAME, dict[str, dict[str, str]]()
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        for row in csv.DictReader(file, restval=""):
            if None in row or "status" not in row or not re.fullmatch(r"case-\d+", row.get("case", "")):
                raise InputError(
                    "{path} is not as `econib batch` wrote it. Run the batch again to restore it.", path=path
                )
            rows_by_case.setdefault(row["case"], row)
    return rows_by_case


def _load_outcome(directory: Path, row: dict[str, str]) -> CaseOutcome:
    """Return the present state of a case. Its `covariates` are all cells of `row` that are not statistics."""
    case_directory = directory / row["case"]
    summary = None if row["status"] == "failed" else require_summary(case_directory)
    return CaseOutcome(
        CaseRecord(row["case"], source=""),
        summary,
        summary["warnings"] if summary else [row.get("notes", "")],
        row.get("subject", ""),
        row.get("session", ""),
        {name: text for name, text in row.items() if not re.fullmatch(STATISTIC_COLUMN_PATTERN, name)},
        private_covariates={},
        verdict=read_verdict(case_directory) if summary else None,
    )
