"""The outcome of calibration, and its JSON form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypedDict

# confirmed: it agrees with its reference, and is unchanged. corrected: it was changed. estimated: it was not acquired.
# doubtful: it disagrees, and is unchanged because the user gave it or no reference is precise enough to correct it.
# skipped: it was taken as given.
type CalibrationAction = Literal["confirmed", "corrected", "estimated", "doubtful", "skipped"]

INTERVAL_Z_SCORE = 1.645  # for a coverage of 90%


class StepSummary(TypedDict):
    """The JSON form of a `CalibrationStep`."""

    name: str
    label: str
    measured: float | None
    expected: list[float] | None
    unit: str
    action: CalibrationAction
    ktrans_factor: float | None
    uncertainty: float
    message: str


class CalibrationSummary(TypedDict):
    """The `calibration` section of summary.json."""

    status: Literal["confirmed", "corrected", "unchecked"]
    steps: list[StepSummary]
    ktrans_interval: list[float]


STEP_LABELS = {
    "frames": "DCE frames",
    "gain": "Receiver gain",
    "flip_angles": "Flip-angle series",
    "white_matter_t1": "White matter T1",
    "b1": "B1 field",
    "tissue_t1": "Tissue T1",
    "vessel": "Vessel",
    "blood_t1": "Blood T1",
    "first_pass": "First pass (T2*)",
    "partial_volume": "Partial volume",
    "normal_brain_vp": "Normal-brain vp",
    "input_function": "Input function",
    "hematocrit": "Haematocrit",
    "references": "References",
}


@dataclass(frozen=True)
class CalibrationStep:
    """One check of an input. `measured` and the range `expected` are in `unit`."""

    name: str  # a key of `STEP_LABELS`
    action: CalibrationAction
    message: str
    measured: float | None = None
    expected: tuple[float, float] | None = None
    unit: str = ""
    ktrans_factor: float | None = 1.0  # by which the step changed Ktrans, to first order; None if it is not known
    uncertainty: float = 0.0  # the standard deviation of log Ktrans that remains from this input

    def encode(self) -> StepSummary:
        """Return the JSON form, with four significant digits."""
        return {
            "name": self.name,
            "label": STEP_LABELS[self.name],
            "measured": None if self.measured is None else _round_value(self.measured),
            "expected": [_round_value(limit) for limit in self.expected] if self.expected else None,
            "unit": self.unit,
            "action": self.action,
            "ktrans_factor": None if self.ktrans_factor is None else _round_value(self.ktrans_factor),
            "uncertainty": _round_value(self.uncertainty),
            "message": self.message,
        }

    @classmethod
    def decode(cls, content: StepSummary) -> CalibrationStep:
        """Return the step that `encode` wrote as `content`."""
        limits = content["expected"]
        return cls(
            content["name"],
            content["action"],
            content["message"],
            content["measured"],
            (limits[0], limits[1]) if limits else None,
            content["unit"],
            content["ktrans_factor"],
            content["uncertainty"],
        )


@dataclass(frozen=True)
class Calibration:
    """The steps of one fit, and what the conversion of tissue signal needs from them beside the T1 and B1 maps."""

    steps: tuple[CalibrationStep, ...]
    is_t1_estimated: bool = False  # from the DCE baseline alone
    blood_t1_ms: float | None = None  # with which a measured VIF was converted
    t2_star_loss_per_mM: float = 0.0  # r2* × TE in tissue, where it was fitted

    def summarize(self) -> CalibrationSummary:
        """Return the status, the steps, and the factors that bound the systematic error of Ktrans."""
        steps = [step.encode() for step in self.steps]
        actions = {step["action"] for step in steps}
        half_width = INTERVAL_Z_SCORE * math.hypot(*(step["uncertainty"] for step in steps))
        is_unchecked = "doubtful" in actions or any(step.name == "references" for step in self.steps)
        return {
            "status": "unchecked"
            if is_unchecked
            else "corrected"
            if actions & {"corrected", "estimated"}
            else "confirmed",
            "steps": steps,
            "ktrans_interval": [round(math.exp(-half_width), 3), round(math.exp(half_width), 3)],
        }


def _round_value(value: float) -> float:
    return float(f"{value:.4g}")
