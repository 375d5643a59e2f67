"""The Analyze button, the progress bar and the message under them."""

from __future__ import annotations

import time
from collections.abc import Callable

import qt

from ECONIBLib.core.diagnostics import Step
from ECONIBLib.core.jobs import JobOutcome
from ECONIBLib.extension.panel import widgets
from ECONIBLib.extension.panel.progress import ProgressEstimate

REFRESH_INTERVAL_MS = 500
SPEED_SETTING = "ECONIB/secondsPerPercent"  # of the last analysis on this computer


class StatusBox:
    """While a job runs, its progress bar takes the place of the Analyze button."""

    def __init__(
        self, on_analyze: Callable[[], None], on_cancel: Callable[[], None], on_repair: Callable[[], None]
    ) -> None:
        self.analyze = widgets.create_button("Analyze", "Segment the tumour and fit the maps.", on_analyze)
        self.cancel = widgets.create_button("Cancel", "Stop the job.", on_cancel)
        self.repair = widgets.create_button("Repair packages", "Reinstall ECONIB's Python packages.", on_repair)
        self.bar, self.message = qt.QProgressBar(), widgets.create_label()
        self._progress_row = widgets.create_row(self.bar, self.cancel)
        self.analyze.minimumHeight = self._progress_row.minimumHeight = 32
        self.widget = widgets.create_column(self.analyze, self._progress_row, self.message, self.repair)
        self._estimate, self._is_analysis = ProgressEstimate(), False
        self._timer = widgets.create_debounce_timer(REFRESH_INTERVAL_MS, self._refresh_progress)
        self.show_outcome(JobOutcome())

    @property
    def is_busy(self) -> bool:
        """Whether the progress bar is shown."""
        return not self.analyze.enabled

    def show_busy(self) -> None:
        """Clear the message, and show an empty progress bar."""
        self.show_outcome(JobOutcome())
        self._set_busy(True)
        self._estimate, self._is_analysis = ProgressEstimate(), False
        self.bar.value, self.bar.format = 0, "Starting"

    def show_step(self, step: Step) -> None:
        """Advance the progress bar to `step`."""
        if step is Step.READ_STUDY:
            self._is_analysis = True
            self._estimate = ProgressEstimate(float(qt.QSettings().value(SPEED_SETTING) or 0))
        self._estimate.start_step(step, time.monotonic())
        if step is Step.WRITE and self._is_analysis:
            qt.QSettings().setValue(SPEED_SETTING, self._estimate.seconds_per_percent)
        self._refresh_progress()

    def show_outcome(self, outcome: JobOutcome) -> None:
        """Hide the progress bar, and show the error of `outcome` if it has one."""
        self._timer.stop()
        self._set_busy(False)
        self.show_error(outcome)

    def show_error(self, outcome: JobOutcome) -> None:
        """Show the error of `outcome`, or clear the message if it has none."""
        self.repair.visible = outcome.category == "dependency"
        self.show_message(widgets.format_message(outcome.error or ""), is_error=outcome.category != "cancelled")

    def show_message(self, text: str, is_error: bool = False) -> None:
        """Replace the message; an empty one is hidden."""
        self.message.styleSheet = widgets.ERROR_STYLE if is_error else ""
        widgets.set_label_text(self.message, text)

    def _set_busy(self, is_busy: bool) -> None:
        self.analyze.enabled = self.analyze.visible = not is_busy
        self._progress_row.visible = is_busy

    def _refresh_progress(self) -> None:
        self.bar.value, self.bar.format = self._estimate.describe(time.monotonic())
        self._timer.start()
