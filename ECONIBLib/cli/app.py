"""The command's entry point."""

from __future__ import annotations

import gc
import os
import sys
from typing import Annotated

import typer

from ECONIBLib import __version__
from ECONIBLib.cli import cohort, demo, longitudinal, pacs, study
from ECONIBLib.core.errors import OUT_OF_MEMORY_MESSAGE, InputError, is_out_of_memory
from ECONIBLib.core.process_tuning import defer_numpy_submodules, share_allocator_arena

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(study.analyze, study.segment, study.refit, study.inspect, demo.demo),
    *(longitudinal.compare, cohort.batch, pacs.send, pacs.listen),
):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"econib {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Brain-tumour perfusion biomarkers from DCE-MRI. For research use only."""
    if "--help" not in sys.argv:  # which needs no NumPy
        defer_numpy_submodules()


def main() -> None:
    """Run the command. Invalid input, a failed file operation and a lack of memory exit with status 2."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "1")  # idle BLAS threads would spin while the thread pool works
    share_allocator_arena()
    gc.set_threshold(100_000)  # imports and DICOM headers allocate many objects, and few cycles
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="econib")
    except Exception as error:
        if not (is_out_of_memory(error) or isinstance(error, InputError | OSError)):
            raise
        print(f"Error: {OUT_OF_MEMORY_MESSAGE if is_out_of_memory(error) else error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # the collection at exit would visit every object of every library
