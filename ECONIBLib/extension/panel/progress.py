"""Estimate how far a job has come, and how long it will take."""

from __future__ import annotations

from ECONIBLib.core.diagnostics import STEP_START_PERCENT, Step

MAX_STEP_FRACTION = 0.9  # of a step that the bar covers while the step overruns


class ProgressEstimate:
    """Extrapolates from the steps that are done, weighted by `STEP_START_PERCENT`. Times are monotonic, in s."""

    def __init__(self, seconds_per_percent: float | None = None) -> None:
        self.seconds_per_percent = seconds_per_percent  # until a step has ended, that of an earlier job
        self._text = "Starting"
        self._starts: list[tuple[float, int]] = []  # the time and the percentage at each weighted step

    def start_step(self, step: Step, time_s: float) -> None:
        """Record that `step` began at `time_s`."""
        self._text = str(step)
        if step in STEP_START_PERCENT and (not self._starts or STEP_START_PERCENT[step] > self._starts[-1][1]):
            self._starts.append((time_s, STEP_START_PERCENT[step]))
            first_time_s, first_percent = self._starts[0]
            if len(self._starts) > 1:
                self.seconds_per_percent = (time_s - first_time_s) / (STEP_START_PERCENT[step] - first_percent)

    def describe(self, time_s: float) -> tuple[int, str]:
        """Return the percentage done at `time_s`, and the step's name with the remaining time if that is known."""
        if not self._starts:
            return 0, self._text
        start_time_s, start_percent = self._starts[-1]
        if not self.seconds_per_percent:
            return start_percent, self._text
        end_percent = min((value for value in STEP_START_PERCENT.values() if value > start_percent), default=100)
        gain = (time_s - start_time_s) / self.seconds_per_percent
        percent = start_percent + min(gain, MAX_STEP_FRACTION * (end_percent - start_percent))
        return int(percent), f"{self._text}, about {_format_duration((100 - percent) * self.seconds_per_percent)} left"


def _format_duration(duration_s: float) -> str:
    if duration_s > 90:
        return f"{duration_s / 60:.0f} min"
    return f"{5 * round(duration_s / 5) if duration_s > 10 else max(round(duration_s), 1)} s"
