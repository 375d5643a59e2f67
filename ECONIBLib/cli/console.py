"""Progress on stderr; tables and results on stdout."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from ECONIBLib.outputs.findings import format_finding, format_lesion_table
from ECONIBLib.outputs.tables import format_assumptions, format_statistics_table

if TYPE_CHECKING:
    from ECONIBLib.analysis.result import Result


def create_progress_printer() -> Callable[[str], None]:
    """Return a callback that prints each step on stderr, with the time since this call."""
    start_time = time.monotonic()
    return lambda step: print(f"{time.monotonic() - start_time:6.1f} s  {step}", file=sys.stderr, flush=True)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows`, of which the first is the header. No cell is read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in rows[0]), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def print_warnings(messages: Iterable[str]) -> None:
    """Print `messages` on stderr."""
    for message in messages:
        print(f"Warning: {message}", file=sys.stderr)


def show_result(result: Result) -> None:
    """Print the findings, statistics, assumptions and warnings of a stored result."""
    assert result.folder
    print(format_finding(result.summary))
    for rows in (format_lesion_table(result.summary), format_statistics_table(result.summary)):
        if len(rows) > 1:
            show_table(rows)
    print(format_assumptions(result.summary), flush=True)
    print_warnings(result.messages)
    print(f"Report: {result.folder / 'report.pdf'}")
