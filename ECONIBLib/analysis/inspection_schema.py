"""The JSON that `inspect_study` returns. Its keys are public."""

from __future__ import annotations

from typing import Any, Literal, TypedDict


class InspectedSeries(TypedDict):
    """One series of the study. `shape` is (k, j, i); `problem` says why its images cannot be assembled."""

    series: str
    description: str
    series_uid: str
    file: str
    role: str | None
    why: str
    frames: int
    shape: list[int]
    tr_ms: float | None
    te_ms: float | None
    flip_angle_deg: float | None
    field_strength_t: float | None
    agent: str | None
    clock: str | None
    times_s: list[float] | None
    problem: str | None
    index_to_lps_mm: list[list[float]] | None
    warnings: list[str]


class InspectedValue(TypedDict):
    """An acquisition value. If it is missing, `note` says why."""

    value: Any
    origin: Literal["header", "user", "assumed", "data", "missing"]
    note: str
    unit: str


class DiagnosticEntry(TypedDict):
    """An entry of `missing` or `warnings` as data: `Diagnostic.from_parts(parts, code)` restores it."""

    severity: Literal["missing", "warning"]
    code: str
    parts: list[Any]  # pairs of a category and a text


class DamagedFile(TypedDict):
    """A file that should be an image but cannot be used."""

    name: str
    reason: str


class StudyInspection(TypedDict):
    """What a study holds and what it lacks. `inputs` has the labels of each role's series."""

    series: list[InspectedSeries]
    inputs: dict[str, list[str]]
    acquisition: dict[str, InspectedValue]
    missing: list[str]
    warnings: list[str]
    diagnostics: list[DiagnosticEntry]
    damaged_files: list[DamagedFile]
    skipped_files: int
