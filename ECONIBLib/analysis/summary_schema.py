"""The types of summary.json. docs/results.md explains each key."""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict

from ECONIBLib.analysis.calibration.records import CalibrationSummary

FORMAT = "econib-result"
FORMAT_VERSION = 1

# Volume, coverage and status counts, then the statistics of each map under its name in `QUANTITIES`.
type RegionSummary = dict[str, Any]
# A lesion's id, side, position, volumes, diameters and confidence, then the keys of `RegionSummary`.
type LesionSummary = dict[str, Any]


class HotSpot(TypedDict):
    """The sphere of 0.5 ml with the highest median."""

    value: float
    position_lps_mm: list[float]


class Findings(TypedDict):
    """The numbers of every region. A result of version 0.1.0 has only `regions`, until it is refitted."""

    primary_region: str
    regions: dict[str, RegionSummary]
    rois: dict[str, RegionSummary]
    lesions: list[LesionSummary]
    foci: list[LesionSummary]


class QualityCheck(TypedDict):
    """The outcome of one check; `message` is empty if it passed."""

    check: str
    passed: bool
    message: str


class SettingSummary(TypedDict):
    """One setting's value and origin."""

    value: Any
    unit: str
    origin: Literal["header", "user", "assumed", "data", "missing"]
    note: str


class SegmentationSummary(TypedDict):
    """Where the tumour mask came from."""

    source: Literal["network", "user", "dce"]
    channels: NotRequired[list[str]]
    device: NotRequired[str]
    network_sha256: NotRequired[str]
    edited: bool


class T1Summary(TypedDict):
    """Where the tissue's T1 came from."""

    source: str
    b1_corrected: bool


class DceSummary(TypedDict):
    """The frames that were fitted."""

    frames: int
    times_s: list[float]
    noise_sigma: float


class VifSummary(TypedDict):
    """The vessel and the sampled plasma curve."""

    mask: str
    voxels: int
    delay_s: float
    first_pass_recovered: bool
    times_s: list[float]
    plasma_mM: list[float]


class MotionSummary(TypedDict):
    """Motion correction; only `method` is present where none ran."""

    method: Literal["rigid", "none"]
    corrected: NotRequired[bool]
    largest_mm: NotRequired[float]
    by_frame_mm: NotRequired[list[float]]
    rejected_frames: NotRequired[list[int]]


class RegistrationSummary(TypedDict):
    """How one scan was positioned."""

    method: Literal["rigid", "header positions"]
    moved_mm: NotRequired[float]


class Summary(Findings):
    """The content of summary.json. The last three keys are added when the result is written."""

    format: str
    format_version: int
    warnings: list[str]
    quality: list[QualityCheck]
    settings: dict[str, SettingSummary]
    inputs: dict[str, str]
    segmentation: SegmentationSummary
    t1: T1Summary
    calibration: NotRequired[CalibrationSummary | None]
    dce: DceSummary
    vif: VifSummary
    motion: MotionSummary
    registration: dict[str, RegistrationSummary]
    versions: dict[str, str]
    input_digests: NotRequired[dict[str, str] | None]
    refit_options: NotRequired[list[str]]
    maps: NotRequired[list[str]]
    files: NotRequired[list[str]]
    checksums: NotRequired[dict[str, str]]
