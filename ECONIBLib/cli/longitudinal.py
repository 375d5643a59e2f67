"""`econib compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import ECONIBLib
from ECONIBLib.cli.console import print_warnings, show_table
from ECONIBLib.outputs.change_tables import format_change_verdict, format_lesion_changes, format_lesion_history


def compare(
    visits: Annotated[
        list[Path], typer.Argument(help="Two or more results or studies; they are sorted by study date.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The comparison's directory.")],
    same_patient: Annotated[
        bool, typer.Option("--same-patient", help="They are one person, whatever the IDs.")
    ] = False,
    limit_percent: Annotated[float | None, typer.Option(help="Your own repeatability limit for Ktrans.")] = None,
) -> None:
    """Register one patient's visits, match their lesions, and report what changed."""
    summary = ECONIBLib.compare(visits, out=out, same_patient=same_patient, limit_percent=limit_percent).summary
    print(format_change_verdict(summary), flush=True)
    if summary["lesions"]:
        show_table(format_lesion_history(summary))
        show_table(format_lesion_changes(summary))
    print_warnings(summary["warnings"])
    print(f"Report: {out / 'report.pdf'}")
