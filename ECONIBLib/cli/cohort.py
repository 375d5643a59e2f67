"""`econib batch`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ECONIBLib
from ECONIBLib.cli.console import create_progress_printer
from ECONIBLib.cli.options import add_options
from ECONIBLib.cli.study import DicomOption, FormatOption
from ECONIBLib.core.settings import SETTING_SPECS


@add_options(SETTING_SPECS)
def batch(
    cases: Annotated[
        Path, typer.Argument(help="A directory of studies, a BIDS dataset, or a CSV with a row for each.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The cohort's directory. Give it again to resume.")],
    jobs: Annotated[int | None, typer.Option(min=1, help="Studies at a time; otherwise one for two cores.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this dask cluster.")] = None,
    dicom: DicomOption = False,
    image_format: FormatOption = None,
    **options: Any,
) -> None:
    """Analyse a cohort into one table and a page for review. Exits with 1 if a case failed."""
    records = ECONIBLib.batch(
        cases,
        out,
        jobs=jobs,
        scheduler=scheduler,
        dicom=dicom,
        format=image_format,
        progress=create_progress_printer(),
        **options,
    )
    failed_count = sum(bool(record.error) for record in records)
    print(f"{len(records) - failed_count} done, {failed_count} failed.")
    print(f"Table: {out / 'cohort.csv'}\nReview: {out / 'review.html'}")
    print(f"Which case is which study: {out / 'patient' / 'key.csv'}")
    if failed_count:
        raise typer.Exit(1)
