"""A cohort's review.html: one self-contained page of thumbnails and warnings, which names no patient."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from ECONIBLib.cohort.table import CaseOutcome, create_region_rows
from ECONIBLib.core.atomic import stage_file
from ECONIBLib.core.resources import RESOURCE_DIRECTORY
from ECONIBLib.outputs.directory import load_result
from ECONIBLib.outputs.overview import write_thumbnail
from ECONIBLib.outputs.tables import RESEARCH_USE

TEMPLATE_PATH = RESOURCE_DIRECTORY / "review.html"
# Headings, by the column of cohort.csv that they show for each case's first row.
HEADINGS = {
    "subject": "Subject",
    "session": "Session",
    "status": "Status",
    "calibration_status": "Calibration",
    "review": "Review",
    "region": "Region",
    "volume_ml": "Volume (ml)",
    "Ktrans_median_per_min": "Ktrans (1/min)",
    "ve_median": "ve",
    "vp_median": "vp",
}


def write_review(directory: Path, outcomes: Sequence[CaseOutcome]) -> None:
    """Write review.html, with failed cases first and then those with warnings."""
    titles = list(dict.fromkeys(title for outcome in outcomes for title in outcome.covariates))
    ordered = sorted(outcomes, key=lambda outcome: (bool(outcome.summary), not outcome.notes))
    headings = ["Case", *HEADINGS.values(), "Warnings", *titles]
    page = Template(TEMPLATE_PATH.read_text("utf-8")).substitute(
        case_count=len(outcomes),
        failed_count=sum(not outcome.summary for outcome in outcomes),
        notice=RESEARCH_USE,
        headings="".join(f"<th><button>{escape(heading)}</button></th>" for heading in headings),
        cases="\n".join(_format_case(directory, outcome, titles, len(headings)) for outcome in ordered),
    )
    with stage_file(directory / "review.html") as staged_path:
        staged_path.write_text(page, "utf-8", "replace")


def _format_case(directory: Path, outcome: CaseOutcome, covariate_titles: Sequence[str], column_count: int) -> str:
    """Return a table body with a row of sortable values and a row with the thumbnail and the notes."""
    case, row = outcome.record.case, create_region_rows(outcome)[0]
    values = [*map(row.get, HEADINGS), len(outcome.notes), *map(outcome.covariates.get, covariate_titles)]
    texts = [f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value) for value in values]
    cells = "".join(f"<td>{escape(text)}</td>" for text in texts)
    link = f'<a href="{case}/report.pdf">{case}</a>' if outcome.summary else case
    image = _format_thumbnail(directory, case) if outcome.summary else ""
    notes = "".join(f"<li>{escape(note)}</li>" for note in outcome.notes)
    state = "failed" if not outcome.summary else "warned" if outcome.notes else "clean"
    return (
        f'<tbody data-state="{state}"><tr><td>{link}</td>{cells}</tr>'
        f'<tr><td colspan="{column_count}"><div>{image}<ul>{notes}</ul></div></td></tr></tbody>'
    )


def _format_thumbnail(directory: Path, case: str) -> str:
    path = directory / f"{case}.png"
    if not path.exists() or path.stat().st_mtime < (directory / case / "summary.json").stat().st_mtime:  # after a refit
        write_thumbnail(path, load_result(directory / case))
    return (
        f'<img alt="Tumour, Ktrans and ve" src="data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}">'
    )
