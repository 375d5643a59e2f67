"""Step through the cases of a `batch` result, and record a verdict on each."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ECONIBLib.extension.jobs import Job
from ECONIBLib.extension.logic import Logic
from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.panel.edit_controller import EditController
from ECONIBLib.extension.panel.job_runner import JobRunner

if TYPE_CHECKING:
    from ECONIBLib.extension.scene.analysis import Analysis


class CohortController:
    """One case at a time is in the scene. `open_result` adds a result directory to it, and shows it."""

    def __init__(
        self, logic: Logic, runner: JobRunner, editing: EditController, open_result: Callable[[Path, bool], Analysis]
    ) -> None:
        self._logic, self._runner, self._editing, self._open_result = logic, runner, editing, open_result
        self._case_directories: list[Path] = []
        self._index, self._listed_revision = 0, ""
        self.analysis: Analysis | None = None
        self.cases = widgets.create_combo_box(lambda key: self._go_to_case(int(key)))
        self.previous = widgets.create_button(
            "Previous", "Store the edits, and open the previous case.", lambda: self._go_to_case(self._index - 1)
        )
        self.next = widgets.create_button(
            "Next", "Store the edits, and open the next case.", lambda: self._go_to_case(self._index + 1)
        )
        self.accept = widgets.create_button(
            "Accept case",
            "Store the edits, and mark the case in cohort.csv.",
            partial(self._record_verdict, "accepted"),
        )
        self.reject = widgets.create_button(
            "Reject case", "Mark the case in cohort.csv.", partial(self._record_verdict, "rejected")
        )
        self.close = widgets.create_button(
            "Close", "Store the edits, and end the review.", lambda: self._leave_case(self.reset)
        )
        self.widget = widgets.create_section(
            "Cohort",
            widgets.create_row(self.previous, self.cases, self.next),
            widgets.create_row(self.accept, self.reject, self.close),
            is_collapsed=False,
        )

    def reset(self) -> None:
        """End the review."""
        self._case_directories, self.analysis = [], None
        self.widget.visible = False

    def open_cohort(self, cohort_directory: Path) -> None:
        """Open the first case without a verdict."""
        from ECONIBLib.cohort.verdicts import list_case_directories, read_verdict

        directories = list_case_directories(cohort_directory)

        def start_review() -> None:
            self._case_directories = directories
            pending = [directory for directory in directories if not read_verdict(directory)] or directories
            self._open_case(directories.index(pending[0]))

        self._leave_case(start_review)

    def update_buttons(self, shown_analysis: Analysis | None) -> None:
        """Enable what applies. A verdict can be given only on the case that the panel shows."""
        if self.analysis and self.analysis.revision != self._listed_revision:  # a refit voids the verdict
            self._listed_revision = self.analysis.revision
            self._list_cases()
        self.widget.visible, self.widget.enabled = bool(self._case_directories), not self._runner.status.is_busy
        self.previous.enabled, self.next.enabled = self._index > 0, self._index < len(self._case_directories) - 1
        self.accept.enabled = self.reject.enabled = bool(self.analysis) and self.analysis is shown_analysis

    def _list_cases(self) -> None:
        from ECONIBLib.cohort.verdicts import read_verdict

        verdicts = list(map(read_verdict, self._case_directories))
        items = [
            (f"{directory.name}: {verdict or 'not reviewed'}", str(index))
            for index, (directory, verdict) in enumerate(zip(self._case_directories, verdicts, strict=True))
        ]
        widgets.set_items(self.cases, items, str(self._index))
        title = f"Cohort: case {self._index + 1} of {len(items)}, {sum(map(bool, verdicts))} reviewed"
        widgets.set_section_title(self.widget, title)

    def _go_to_case(self, index: int) -> None:
        self.cases.currentIndex = self._index  # until the present case has been stored
        self._leave_case(partial(self._open_case, index))

    def _leave_case(self, on_left: Callable[[], None]) -> None:
        from ECONIBLib.extension.stored_results import is_case_changed

        def remove_case() -> None:
            analysis, self.analysis = self.analysis, None
            if analysis and analysis in self._logic.analyses():
                self._editing.close_editor()
                analysis.remove()
            on_left()

        with self._runner.report_errors():
            analyses = [analysis for analysis in self._logic.analyses() if analysis is self.analysis]
            if not any(self._logic.has_pending_edits(analysis) and is_case_changed(analysis) for analysis in analyses):
                self._editing.store_edits(analyses, remove_case)
            elif self._logic.host.confirm("Another program has changed this case. Discard your edits of it?"):
                remove_case()

    def _open_case(self, index: int) -> None:
        self._index = index
        self._list_cases()
        try:
            self.analysis = self._open_result(self._case_directories[index], True)
        finally:  # a damaged case must not end the review
            self.update_buttons(self.analysis)

    def _record_verdict(self, verdict: str) -> None:
        from ECONIBLib.extension.stored_results import check_case_unchanged

        def create_job(analysis: Analysis) -> Job:
            check_case_unchanged(analysis)
            return self._logic.start_review(self._case_directories[self._index], verdict)

        if analysis := self.analysis:
            with self._runner.report_errors():
                self._editing.store_edits(
                    [analysis],
                    lambda: self._runner.run_job(partial(create_job, analysis), lambda _: self._list_cases()),
                )
