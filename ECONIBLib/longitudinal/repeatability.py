"""Grade a change of Ktrans against published limits of repeatability."""

from __future__ import annotations

from dataclasses import dataclass

from ECONIBLib.analysis.statistics import ENHANCING_KTRANS
from ECONIBLib.outputs.comparison_schema import Grade, LimitSummary, Verdict

LIMIT_PERCENT = 31.0
LIMIT_SOURCE = "repeatability of Ktrans in gliomas and abdominal tumours, J Magn Reson Imaging 2006;23:554"
WIDE_LIMIT_PERCENT = 72.0
WIDE_LIMIT_SOURCE = "glioblastomas with an automatic input function, PMID 34988454"


@dataclass(frozen=True)
class Limits:
    """The limits for a tumour's mean Ktrans. They hold for no percentile, hot spot, other quantity or single voxel."""

    user_percent: float | None  # in place of `LIMIT_PERCENT`

    @property
    def percent(self) -> float:
        """The limit that decides the verdict."""
        return self.user_percent or LIMIT_PERCENT

    def summarize(self) -> LimitSummary:
        """Return the JSON form."""
        return {
            "percent": self.percent,
            "source": "given by the user" if self.user_percent else LIMIT_SOURCE,
            "wide_percent": WIDE_LIMIT_PERCENT,
            "wide_source": WIDE_LIMIT_SOURCE,
        }

    def judge_change(self, before: float | None, after: float | None) -> tuple[Verdict, Grade | None]:
        """Return the verdict on two mean Ktrans in 1/min, and for a rise or a fall whether both limits are exceeded."""
        if before is None or after is None:
            return "not measured", None
        if max(before, after) < ENHANCING_KTRANS:
            return "too low to judge", None
        if abs(after - before) <= before * self.percent / 100:
            return "no change", None
        exceeds_both = abs(after - before) > before * WIDE_LIMIT_PERCENT / 100
        return "rise" if after > before else "fall", "beyond both limits" if exceeds_both else "between the limits"


def compute_change_percent(before: float | None, after: float | None) -> float | None:
    """Return the change relative to `before`; None if either value is missing or `before` is zero."""
    return 100 * (after / before - 1) if before and after is not None else None
