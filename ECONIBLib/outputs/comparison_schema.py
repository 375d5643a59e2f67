"""The types of comparison.json. docs/follow-up.md explains each key."""

from __future__ import annotations

from typing import Literal, TypedDict

from ECONIBLib.analysis.summary_schema import RegistrationSummary

COMPARISON_FORMAT = "econib-comparison"

type Verdict = Literal["rise", "fall", "no change", "too low to judge", "not measured"]
type Grade = Literal["between the limits", "beyond both limits"]


class LimitSummary(TypedDict):
    """The two limits of repeatability."""

    percent: float
    source: str
    wide_percent: float
    wide_source: str


class ChangeRow(TypedDict):
    """One number at two visits; a row of changes.csv."""

    region: str
    quantity: str
    statistic: str
    unit: str
    before: float | None
    after: float | None
    change_percent: float | None
    verdict: Verdict | None


class PairedChange(ChangeRow):
    """Mean Ktrans in the same voxels at two visits. `after` is on the earlier visit's scale."""

    voxels: int
    grade: Grade | None
    factor: float | None  # `after` over the value as measured
    measured_change_percent: float | None


class VisitSummary(TypedDict):
    """One visit. The ratios are of its normal tissue to the first visit's."""

    number: int
    argument_index: int
    days: int | None
    registration: RegistrationSummary
    vp_ratio: float | None
    tail_ratio: float | None
    t1_ratio: float | None
    factor: float


class LesionVisit(TypedDict):
    """A tracked lesion at one visit."""

    visit: int
    lesion_ids: list[int]
    focus_ids: list[int]
    volume_ml: float
    enhancing_volume_ml: float
    diameters_mm: list[float]  # of its largest part
    diameter_product_mm2: float  # summed over its parts
    ktrans: float | None  # the median, as that visit's own report gives it
    standardized_ktrans: float | None  # the same on the first visit's scale


class LesionChange(TypedDict):
    """A tracked lesion at the last visit against an earlier one."""

    visit: int
    volume_percent: float | None
    enhancing_volume_percent: float | None
    diameter_product_percent: float | None
    ktrans: PairedChange


class TrackSummary(TypedDict):
    """One lesion, or several that merge or split, over all visits."""

    id: int
    state: Literal["new", "persistent", "resolved"]
    side: str
    centroid_lps_mm: list[float]
    first_visit: int
    merged: bool
    split: bool
    unsegmented: bool  # in no visit's tumour mask
    new_enhancement_ml: float
    note: str
    visits: list[LesionVisit]
    changes: dict[str, LesionChange]  # against `first`, `previous` and `nadir`


class ComparisonSummary(TypedDict):
    """The content of comparison.json. `ktrans`, `changes` and `registration` are of the first and the last visit."""

    format: str
    format_version: int
    lesions: list[TrackSummary]
    ktrans: PairedChange
    limit: LimitSummary
    visits: list[VisitSummary]
    changes: list[ChangeRow]
    registration: RegistrationSummary
    warnings: list[str]
