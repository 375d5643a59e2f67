"""`econib demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

import ECONIBLib
from ECONIBLib.cli.console import create_progress_printer, show_result, show_table
from ECONIBLib.core.diagnostics import Step
from ECONIBLib.core.errors import InputError


def demo(
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A new directory; otherwise a temporary one.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another number gives another head and other noise.")] = 0,
) -> None:
    """Simulate a DICOM study with known truth, analyse it, and show the errors."""
    from ECONIBLib.simulation.demo import write_demo_study

    directory = out or Path(tempfile.mkdtemp(prefix="econib-demo-"))
    if directory.exists() and any(directory.iterdir()):
        raise InputError("{directory} is not empty. Choose a new directory.", directory=directory)
    progress = create_progress_printer()
    progress(Step.SIMULATE)
    truth = write_demo_study(directory / "study", seed)
    result = ECONIBLib.analyze(directory / "study", directory / "result", progress=progress)
    rows = [["Against the simulation's truth", "Result"], ["Whole-tumour Dice", f"{truth.dice(result.tumor):.2f}"]]
    rows += [
        [f"{name} error, median in the enhancing tumour", f"{truth.error(name, result.maps[name]):.1%}"]
        for name in ("Ktrans", "ve")
    ]
    rows.append(["Blood in the VIF's voxels", f"{truth.sinus[result.vif_mask.array > 0].mean():.0%}"])
    show_table(rows)
    print(f"Simulated study: {directory / 'study'}")
    show_result(result)
