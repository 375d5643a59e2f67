"""Run one job at a time behind the status box, and report every failure there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ECONIBLib.core.diagnostics import Diagnostic, Identifying, Step
from ECONIBLib.core.jobs import JobOutcome
from ECONIBLib.extension.jobs import CANCELLED_MESSAGE, Job, describe_failure
from ECONIBLib.extension.panel.status import StatusBox
from ECONIBLib.extension.scene.attributes import Node


class JobRunner:
    """`on_state_changed` is called whenever `job` may have changed."""

    def __init__(self, status: StatusBox, on_state_changed: Callable[[], None]) -> None:
        self.status, self._on_state_changed = status, on_state_changed
        self.job: Job | None = None
        self._required_nodes: Sequence[Node] = ()

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show any exception of the block in the status box. PythonQt would swallow it, and leave the panel busy."""
        try:
            yield
        except Exception as error:
            outcome = describe_failure(error)
            if self.job:
                self.status.show_error(outcome)
            else:
                self.status.show_outcome(outcome)

    def run_job(
        self, create_job: Callable[[], Job], on_success: Callable[[Any], object], required_nodes: Sequence[Node] = ()
    ) -> None:
        """Start a job unless one is running. It is cancelled if one of `required_nodes` is removed from the scene."""

        def on_finished(outcome: JobOutcome) -> None:
            self.job = None
            self.status.show_outcome(outcome)
            with self.report_errors():
                if not outcome.error:
                    on_success(outcome.value)
            self._on_state_changed()

        def on_step(step: Step) -> None:
            self.status.show_step(step)
            with self.report_errors():
                on_job_step(step)

        if self.job or self.status.is_busy:
            return
        with self.report_errors():
            self.status.show_busy()  # first, since an installation keeps the event loop running
            job = create_job()
            on_job_step, job.on_step, job.on_finished = job.on_step, on_step, on_finished
            self._required_nodes = required_nodes
            job.start()
            if job.outcome is None:  # a worker that fails to start may have ended it already
                self.job = job
        self._on_state_changed()

    def cancel_job(self, reason: Diagnostic = CANCELLED_MESSAGE) -> None:
        """Cancel the running job, if there is one."""
        if self.job:
            self.job.cancel(reason)

    def on_node_removed(self, node: Node) -> None:
        """Cancel the running job if it requires `node`."""
        if node in self._required_nodes:
            name = Identifying(node.GetName())
            self.cancel_job(Diagnostic("The job was stopped, since {name} was deleted from the scene.", name=name))
