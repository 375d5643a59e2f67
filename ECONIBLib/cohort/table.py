"""A cohort's cohort.csv, which names no patient, and its patient/key.csv, which does."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ECONIBLib.analysis.summary_schema import RegionSummary, Summary
from ECONIBLib.cohort.cases import CohortCase
from ECONIBLib.cohort.state import CaseRecord
from ECONIBLib.cohort.verdicts import Verdict, read_verdict
from ECONIBLib.core.atomic import stage_file
from ECONIBLib.core.diagnostics import Diagnostic
from ECONIBLib.core.parsing import parse_decimal
from ECONIBLib.outputs.manifest import require_summary
from ECONIBLib.outputs.patient_files import read_patient

type Row = dict[str, Any]

STATISTICS = ("voxels", "median", "mean", "std", "p25", "p75", "p90", "p95")
UNIT_SUFFIXES = {"Ktrans": "per_min", "kep": "per_min", "PS": "per_min", "ve": "", "vp": "", "T1": "ms"}
UNIT_SUFFIXES |= {"iAUC": "mM_s", "Fp": "ml_per_100ml_min", "delay": "s"}
SESSION_COLUMNS = ("subject", "session")
IDENTIFYING_COLUMN_PATTERN = (
    r"name|birth|address|phone|e.?mail|accession|insurance|post.?code|patient.?(id|no|num|key|code)|^patient$"
    r"|(hospital|record|chart).?(id|no|num)|(?<![a-z])(mrn|dob|ssn|nhs|pid|uid|zip|initials|date|acq_time)(?![a-z])"
)


@dataclass(frozen=True)
class CaseOutcome:
    """A case after the batch. Only `record` and `private_covariates` may identify its patient."""

    record: CaseRecord
    summary: Summary | None  # None if it failed
    notes: Sequence[str]  # its warnings, or its redacted error
    subject: str
    session: str
    covariates: Mapping[str, str]
    private_covariates: Mapping[str, str]
    verdict: Verdict | None = None


def list_withheld_columns(cases: Sequence[CohortCase]) -> list[str]:
    """Return the covariate columns whose titles mark them as identifying."""
    titles = dict.fromkeys(title for case in cases for title in case.covariates)
    return [title for title in titles if re.search(IDENTIFYING_COLUMN_PATTERN, _split_camel_case(title))]


def load_case_outcomes(
    directory: Path,
    cases: Sequence[CohortCase],
    records: Mapping[str, CaseRecord],
    errors: Mapping[str, Diagnostic | None],
) -> list[CaseOutcome]:
    """Return each case's outcome. `records` and `errors` are by source."""
    withheld, outcomes = list_withheld_columns(cases), []
    pseudonyms = _assign_pseudonyms(directory, [records[case.source] for case in cases])
    for case in cases:
        record, error, covariates = records[case.source], errors.get(case.source), case.covariates
        summary = None if error else require_summary(directory / record.case)
        notes = list(summary["warnings"]) if summary else []
        if error:
            notes.append(error.redact() + " See patient/key.csv." * (error.redact() != record.error))
        subject, session = pseudonyms.get(record.case, ("", ""))
        if covariates.get("subject"):
            subject, session = covariates["subject"], ""
        public = {title: text for title, text in covariates.items() if title not in (*withheld, *SESSION_COLUMNS)}
        private = {title: covariates.get(title, "") for title in withheld}
        verdict = read_verdict(directory / record.case) if summary else None
        outcomes.append(
            CaseOutcome(record, summary, notes, subject, covariates.get("session") or session, public, private, verdict)
        )
    return outcomes


def write_cohort_table(directory: Path, outcomes: Sequence[CaseOutcome]) -> None:
    """Write cohort.csv, with a row for each case and region."""
    case_rows = [(outcome, row) for outcome in outcomes for row in create_region_rows(outcome)]
    result_columns = list(dict.fromkeys(name for _, row in case_rows for name in row))
    rows = [
        row
        | {_name_covariate(title, result_columns): text for title, text in outcome.covariates.items()}
        | {"notes": " ".join(outcome.notes)}
        for outcome, row in case_rows
    ]
    columns = dict.fromkeys([*result_columns, *(name for row in rows for name in row if name != "notes"), "notes"])
    _write_csv(directory / "cohort.csv", columns, rows)


def write_cohort_tables(directory: Path, outcomes: Sequence[CaseOutcome]) -> None:
    """Write cohort.csv and patient/key.csv."""
    write_cohort_table(directory, outcomes)
    key_rows = [
        {"case": outcome.record.case, "source": outcome.record.source, "error": outcome.record.error}
        | {"subject": outcome.subject, **outcome.private_covariates}
        for outcome in outcomes
    ]
    _write_csv(directory / "patient/key.csv", key_rows[0], key_rows)


def create_region_rows(outcome: CaseOutcome) -> list[Row]:
    """Return a row for each region of a case, the primary region first; one row if it failed."""
    summary: Any = outcome.summary
    case_row: Row = {"case": outcome.record.case, "status": "done" if summary else "failed"}
    case_row |= {"subject": outcome.subject, "session": outcome.session}
    if not summary:
        return [case_row]
    case_row |= {
        "model": summary["settings"]["model"]["value"],
        "mask_edited": summary["segmentation"]["edited"],
        "review": outcome.verdict,
        "t1_source": summary["t1"]["source"],
        "hematocrit": summary["settings"]["hematocrit"]["value"],
    }
    calibration = summary.get("calibration") or {}  # a result of version 0.1.0 has none, and no primary region
    lower_factor, upper_factor = calibration.get("ktrans_interval") or (None, None)
    case_row |= {"calibration_status": calibration.get("status", "unchecked")}
    case_row |= {"Ktrans_lower_factor": lower_factor, "Ktrans_upper_factor": upper_factor}
    primary_key = summary.get("primary_region", "tumor")
    regions = {primary_key: summary["regions"][primary_key], **summary["regions"]}
    regions |= {f"roi: {name}": region for name, region in summary.get("rois", {}).items()}
    case_row["lesion_count"] = len(summary["lesions"]) if "lesions" in summary else None
    return [
        case_row | {"region": key, "primary": key == primary_key} | _flatten_region(region)
        for key, region in regions.items()
    ]


def _flatten_region(region: RegionSummary) -> Row:
    row = {name: region.get(name) for name in ("volume_ml", "slab_coverage", "enhancing_fraction")}
    for quantity, unit_suffix in UNIT_SUFFIXES.items():
        statistics = region.get(quantity, {})
        for statistic in STATISTICS if statistics else ():
            name = "_".join(filter(None, [quantity, statistic, unit_suffix * (statistic != "voxels")]))
            row[name] = statistics.get(statistic)
    if hot_spot := region.get("Ktrans", {}).get("hot_spot"):
        row["Ktrans_hot_spot_per_min"] = hot_spot["value"]
    return row | {"vp_relative": region.get("vp", {}).get("relative")}


def _split_camel_case(title: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower()


def _name_covariate(title: str, result_columns: Sequence[str]) -> str:
    """ECONIB's own columns keep their meaning, so a covariate with such a name gets a prefix."""
    return f"table_{title.lower()}" if title.lower() in (*result_columns, "notes") else title


def _assign_pseudonyms(directory: Path, records: Sequence[CaseRecord]) -> dict[str, tuple[str, str]]:
    """Return a subject and a session by case. A subject has the number of its first case; sessions go by date."""
    visits_by_patient = defaultdict(list)
    for record in records:
        if not record.error and (patient := read_patient(directory / record.case / "patient")) and patient.key:
            visits_by_patient[patient.key, patient.birth_date].append((patient.study_date, record.case))
    return {
        case: (min(case for _, case in visits).replace("case", "subject"), str(number))
        for visits in visits_by_patient.values()
        for number, (_, case) in enumerate(sorted(visits), 1)
    }


def _write_csv(path: Path, columns: Iterable[str], rows: Iterable[Row]) -> None:
    """A spreadsheet would run text that starts like a formula, so an apostrophe is put before it."""

    def escape_formula(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) and parse_decimal(cell) is None
        return f"'{cell}" if is_formula else cell

    header = list(columns)
    with stage_file(path) as staged_path, staged_path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        table: list[Sequence[Any]] = [header, *([row.get(name) for name in header] for row in rows)]
        csv.writer(file).writerows(map(escape_formula, cells) for cells in table)
