"""Run the jobs of `core.jobs`: `python -m ECONIBLib.worker DIRECTORY`.

Handlers import what they need, so that a missing package is reported as the job's outcome.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ECONIBLib
from ECONIBLib.core.diagnostics import Step
from ECONIBLib.core.jobs import (
    IDLE_TIMEOUT_S,
    JOB_DONE_LINE,
    JOB_FILE_NAME,
    PRELOAD_FILE_NAME,
    REQUEST_FILE_NAME,
    SERVER_FILE_NAME,
    JobOutcome,
    encode_step,
    write_outcome,
)
from ECONIBLib.core.process_tuning import share_allocator_arena

if TYPE_CHECKING:
    from ECONIBLib.cohort.verdicts import Verdict
    from ECONIBLib.imaging.grid import Volume

CANCEL_POLL_INTERVAL_S, REQUEST_POLL_INTERVAL_S = 0.05, 0.02
CANCELLED_EXIT_CODE = 3
# In the order in which jobs need them, since a request is noticed only between two imports.
PRELOADED_MODULES = (
    "ECONIBLib.inputs.inspection",
    "ECONIBLib.inputs.preview",
    "ECONIBLib.pipeline.refit",
    "ECONIBLib.outputs.pdf.report",
    "ECONIBLib.pipeline.analyze",
    "filelock",
    "skimage.morphology",
)


def report_step(step: str) -> None:
    """Tell the parent process that the `Step` with this value has begun."""
    print(encode_step(Step(step)), flush=True)


def handle_analyze(thumbnail: str | None = None, early_mask: str | None = None, **arguments: Any) -> list[str]:
    """Run `analyze`, and return its messages.

    `thumbnail` is the path of a PNG overview to write, and `early_mask` of an NRRD with the network's labels.
    """
    from ECONIBLib.core.atomic import stage_file
    from ECONIBLib.imaging.files import write_nrrd

    def write_early_mask(labels: Volume) -> None:
        with stage_file(Path(str(early_mask))) as path:
            write_nrrd(path, labels.array, labels.grid)
        report_step(Step.SEGMENT)  # the parent looks for the file at each event; the alignment may take much longer

    result = ECONIBLib.analyze(progress=report_step, on_segmented=write_early_mask if early_mask else None, **arguments)
    if thumbnail:
        from ECONIBLib.outputs.overview import write_thumbnail

        write_thumbnail(Path(thumbnail), result)
    return result.messages


def handle_refit(
    folder: str, is_case: bool, previous_settings: dict[str, Any], settings: dict[str, Any], **arguments: Any
) -> list[str]:
    """Run `refit` with the complete `settings` in place of `previous_settings`, and return its messages.

    With `is_case`, `folder` is a case of a cohort, whose tables are updated too.
    """
    from ECONIBLib.pipeline.refit import derive_refit_options

    options = derive_refit_options(previous_settings, settings) | arguments
    if not is_case:
        return ECONIBLib.refit(folder, progress=report_step, **options).messages
    from ECONIBLib.cohort.updates import edit_cohort

    with edit_cohort(Path(folder).parent):
        return ECONIBLib.refit(folder, progress=report_step, **options).messages


def handle_review(case_directory: str, verdict: Verdict) -> None:
    """Record a reviewer's verdict on a case, and update its cohort's tables."""
    from ECONIBLib.cohort.updates import edit_cohort
    from ECONIBLib.cohort.verdicts import write_verdict

    with edit_cohort(Path(case_directory).parent):
        write_verdict(Path(case_directory), verdict)


def handle_preview(directory: str, **arguments: Any) -> dict[str, str]:
    """Write the scans that `arguments` name into `directory`, and return their paths by role."""
    from ECONIBLib.inputs.preview import write_previews

    return {role: str(path) for role, path in write_previews(Path(directory), **arguments).items()}


def handle_inspect(**arguments: Any) -> Mapping[str, Any]:
    """Run `inspect_study`."""
    return ECONIBLib.inspect_study(**arguments)


def handle_compare(visits: list[str], **arguments: Any) -> Mapping[str, Any]:
    """Run `compare`, and return its summary."""
    return ECONIBLib.compare(visits, **arguments).summary


def handle_send(**arguments: Any) -> list[dict[str, Any]]:
    """Run `send`, and return the fields of each delivery."""
    return [asdict(delivery) for delivery in ECONIBLib.send(**arguments)]


def handle_demo(directory: str) -> None:
    """Write the simulated study into `directory`."""
    from ECONIBLib.simulation.demo import write_demo_study

    report_step(Step.SIMULATE)
    write_demo_study(Path(directory))


HANDLERS: dict[str, Callable[..., object]] = {
    "analyze": handle_analyze,
    "refit": handle_refit,
    "review": handle_review,
    "preview": handle_preview,
    "inspect": handle_inspect,
    "compare": handle_compare,
    "send": handle_send,
    "demo": handle_demo,
}


def _exit_on_removal(path: Path) -> None:
    """Exit once `path` is removed, or the parent dies. Results are replaced atomically."""
    parent_pid = os.getppid()
    while path.exists() and os.getppid() == parent_pid:
        time.sleep(CANCEL_POLL_INTERVAL_S)
    os._exit(CANCELLED_EXIT_CODE)


def _run_job(directory: Path) -> None:
    """Run the job in `directory`, and write its outcome there."""
    job = json.loads((directory / JOB_FILE_NAME).read_bytes())
    tempfile.tempdir = str(directory)  # the parent removes it even after a cancel, which skips all cleanup here
    try:
        outcome = JobOutcome(HANDLERS[job["handler"]](**job["arguments"]))
    except Exception as error:  # the parent must learn the cause
        outcome = JobOutcome.from_exception(error)
        if outcome.category == "fault":
            traceback.print_exc()
    write_outcome(directory, outcome)


def _preload_in_steps() -> Iterator[None]:
    """Import what an analysis needs and create the network's session, yielding after each step."""
    with suppress(Exception):  # the job that needs a broken package reports it
        for name in PRELOADED_MODULES:
            import_module(name)
            yield
        import_module("ECONIBLib.segmentation.onnx_model").preload_model()


def _serve_requests(directory: Path) -> None:
    """Run each requested job. While there is none, preload if the parent has asked for that."""
    # Not through PYTHONPATH, to which Slicer's launcher prepends its site-packages.
    sys.path[:0] = json.loads((directory / SERVER_FILE_NAME).read_bytes())["import_paths"]
    request_path, preload_steps = directory / REQUEST_FILE_NAME, _preload_in_steps()
    deadline_s = time.monotonic() + IDLE_TIMEOUT_S
    while time.monotonic() < deadline_s:
        if request_path.exists():
            job_directory = Path(request_path.read_text("utf-8"))
            request_path.unlink()
            _run_job(job_directory)
            print(f"\n{JOB_DONE_LINE}", flush=True)
            deadline_s = time.monotonic() + IDLE_TIMEOUT_S
        elif (directory / PRELOAD_FILE_NAME).exists():
            next(preload_steps, None)
        time.sleep(REQUEST_POLL_INTERVAL_S)


def main(directory: Path) -> None:
    """Run the job in `directory` or, if it holds none, serve the requests that arrive there."""
    share_allocator_arena()
    is_server = not (directory / JOB_FILE_NAME).exists()
    watched_path = directory / (SERVER_FILE_NAME if is_server else JOB_FILE_NAME)
    threading.Thread(target=_exit_on_removal, args=[watched_path], daemon=True).start()
    (_serve_requests if is_server else _run_job)(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
