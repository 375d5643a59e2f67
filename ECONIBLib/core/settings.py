"""Every input and setting, declared once. The command, the panel and the summary draw on this.

Only the standard library is imported, so that `--help` and the panel open at once.
"""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

from ECONIBLib.core.agents import AGENTS, identify_agent
from ECONIBLib.core.diagnostics import Option
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.kinetic_models import AUTO_MODEL, KINETIC_MODELS

StrPath = str | os.PathLike[str]
# The default is the first of each.
DelayMode = Literal["global", "voxel", "none"]
FirstPassMode = Literal["recovered", "sampled"]
CalibrationMode = Literal["auto", "none"]
B1Mode = Literal["auto", "uniform"]
FitRegion = Literal["brain", "tumor"]
MotionMode = Literal["rigid", "none"]
Method = Literal["default", "paper"]
ImageFormat = Literal["nrrd", "nifti"]

ANATOMY_ROLES = ("t2", "flair", "t1", "t1c")  # the tumour mask lies on the first that a study has
VIF_SOURCES = ("measured", "cubic", "linear", "biexponential", "parker")
VIF_TABLE_OPTIONS = ("vif_time_unit", "vif_kind")
ANNOTATION_INPUTS = ("reference_mask", "cavity_mask", "roi")  # masks that change no map
EMPTY_ROLE = "none"  # as an input's value
PAPER_DEFAULTS = {
    "model": "tofts",
    "vif": "cubic",
    "delay": "none",
    "motion": "none",
    "region": "tumor",
    "calibration": "none",
}
STANDARD_DOSE_MMOL_PER_KG = 0.1


@dataclass(frozen=True)
class OptionSpec:
    """The schema of one input or setting."""

    label: str
    help: str
    group: Literal["Inputs", "Method", "Acquisition"]
    value_type: type = float
    unit: str = ""
    limits: tuple[float, float] = (-math.inf, math.inf)
    choices: tuple[str, ...] = ()
    accepts_file: bool = False  # a path may stand in for the choices
    repeated: bool = False
    refit: bool = True  # whether a stored result can be refitted with another value


def _declare_option(default: Any, *spec_arguments: Any, **spec_fields: Any) -> Any:
    return field(default=default, metadata={"spec": OptionSpec(*spec_arguments, **spec_fields)})


def _declare_input(label: str, help: str, default: Any = None, **spec_fields: Any) -> Any:
    return _declare_option(default, label, help, "Inputs", str, **{"refit": False, **spec_fields})


def _declare_choice(label: str, help: str, *choices: str, **spec_fields: Any) -> Any:
    default = spec_fields.pop("default", choices[0])
    return _declare_option(
        default, label, help, spec_fields.pop("group", "Method"), str, choices=choices, **spec_fields
    )


def _declare_number(
    label: str, help: str, unit: str, low: float, high: float, default: Any = None, **spec_fields: Any
) -> Any:
    return _declare_option(default, label, help, "Acquisition", unit=unit, limits=(low, high), **spec_fields)


@dataclass(frozen=True)
class Inputs:
    """Each is a file, a DICOM folder, a series number in the study, or `none` to leave a role empty."""

    t2: str | None = _declare_input("T2", "T2-weighted scan.")
    flair: str | None = _declare_input("FLAIR", "FLAIR scan.")
    t1: str | None = _declare_input("T1", "T1-weighted scan before contrast.")
    t1c: str | None = _declare_input("T1 with contrast", "T1-weighted scan after contrast; gives subregions.")
    channel: tuple[str, ...] = _declare_input(
        "Channels", "NAME=FILE, for another network's channels.", (), repeated=True
    )
    dce: str | None = _declare_input("DCE", "The dynamic series.")
    vfa: tuple[str, ...] = _declare_input(
        "Flip-angle series", "A flip-angle series for T1; repeat it.", (), repeated=True
    )
    t1_map: str | None = _declare_input("T1 map", "T1 before contrast, in ms.")
    b1_map: str | None = _declare_input("B1 map", "Actual over nominal flip angle, as a ratio or in per cent.")
    tumor_mask: str | None = _declare_input("Tumour mask", "Used in place of the network's mask.", refit=True)
    vif_mask: str | None = _declare_input("Vessel mask", "A large vein; its pure voxels are used.", refit=True)
    reference_mask: str | None = _declare_input(
        "Reference mask", "Normal white matter, in place of the automatic reference region.", refit=True
    )
    cavity_mask: str | None = _declare_input("Cavity mask", "A resection cavity, which is not tumour.", refit=True)
    roi: tuple[str, ...] = _declare_input(
        "Regions", "A further region as NAME=FILE, or FILE for one per label; repeat it.", (), repeated=True, refit=True
    )


@dataclass(frozen=True)
class Settings:
    """How a study is analysed. `given` holds the values that the user set; create one with `Settings.validate`."""

    model: str = _declare_choice("Model", "Kinetic model; auto chooses for each voxel.", *KINETIC_MODELS, AUTO_MODEL)
    vif: str = _declare_choice(
        "Input function", "The measured curve, a formula fitted to it, Parker's, or a CSV file.",
        *VIF_SOURCES, accepts_file=True,
    )  # fmt: skip
    vif_time_unit: str | None = _declare_choice(
        "Table's time unit", "If the CSV's header does not say.", "s", "min", "ms", default=None
    )
    vif_kind: str | None = _declare_choice(
        "Table holds", "If the CSV's header does not say.", "blood", "plasma", default=None
    )
    delay: DelayMode = _declare_choice(
        "Delay", "Bolus delay: one for the study, one for each voxel, or none.", *get_args(DelayMode)
    )
    first_pass: FirstPassMode = _declare_choice(
        "First pass", "Between slow frames of a measured VIF: estimate it, or interpolate linearly.",
        *get_args(FirstPassMode),
    )  # fmt: skip
    calibration: CalibrationMode = _declare_choice(
        "Calibration", "Check and correct T1 and the input function against normal brain, or take them as given.",
        *get_args(CalibrationMode),
    )  # fmt: skip
    b1: B1Mode = _declare_choice(
        "B1 field", "Without a B1 map: estimate it from white matter, or assume that it is uniform.", *get_args(B1Mode)
    )
    region: FitRegion = _declare_choice(
        "Region", "What is fitted; it always includes the tumour.", *get_args(FitRegion)
    )
    motion: MotionMode = _declare_choice(
        "Motion correction", "Align frames and scans, or trust their headers.", *get_args(MotionMode), refit=False
    )
    network: str | None = _declare_option(
        None, "Network", "An ONNX file in place of the shipped network.", "Method", str, accepts_file=True, refit=False
    )
    method: Method = _declare_choice(
        "Method", "ECONIB's own, or the first paper's as published.", *get_args(Method), refit=False
    )

    hematocrit: float = _declare_number("Haematocrit", "As a fraction.", "", 0, 0.8, 0.45)
    agent: str | None = _declare_choice(
        "Contrast agent", "Gives the relaxivity. A trade name works too.", *AGENTS, default=None, group="Acquisition"
    )
    relaxivity: float | None = _declare_number(
        "Relaxivity r1", "With a measured VIF, only iAUC depends on it.", "1/(mM s)", 0.5, 30
    )
    r2_star: float = _declare_number("Relaxivity r2*", "Otherwise fitted. Needs TE.", "1/(mM s)", 0, 200, 0.0)
    dose_mmol_per_kg: float | None = _declare_number("Dose", "Scales Parker's curve.", "mmol/kg", 0.005, 0.5)
    tissue_t1_ms: float | None = _declare_number("Tissue T1", "One value, in place of measuring it.", "ms", 100, 6000)
    blood_t1_ms: float | None = _declare_number("Blood T1", "Otherwise measured in the vessel.", "ms", 300, 4000)
    tr_ms: float | None = _declare_number("TR", "Repetition time of the DCE series.", "ms", 0.5, 500)
    te_ms: float | None = _declare_number("TE", "Echo time of the DCE series.", "ms", 0.05, 50)
    flip_angle_deg: float | None = _declare_number("Flip angle", "Of the DCE series.", "deg", 1, 90)
    frame_interval_s: float | None = _declare_number("Frame interval", "In place of the headers' times.", "s", 0.2, 300)
    baseline_frames: int | None = _declare_number(
        "Baseline frames", "Frames before the bolus; otherwise found from the data.", "", 1, 100_000, value_type=int
    )
    vfa_flip_angle_deg: tuple[float, ...] = _declare_number(
        "Flip angles for T1", "One for each flip-angle series, in their order.", "deg", 0.5, 90, (), repeated=True
    )
    vfa_tr_ms: tuple[float, ...] = _declare_number(
        "TR for T1", "Of the flip-angle series: one for all, or one for each.", "ms", 0.5, 500, (), repeated=True
    )

    given: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_vif_measured(self) -> bool:
        """Whether the VIF comes from a vessel, as opposed to Parker's curve or a table."""
        return self.vif in VIF_SOURCES and self.vif != "parker"

    @classmethod
    def validate(cls, **values: Any) -> Settings:
        """Return the settings with these values, or raise InputError."""
        return cls.from_validated(validate_options(values, SETTING_SPECS))

    @classmethod
    def from_validated(cls, given: Mapping[str, Any]) -> Settings:
        """Return the settings for values that `validate_options` has returned."""
        defaults = PAPER_DEFAULTS if given.get("method") == "paper" else {}
        return cls(**{**defaults, **given}, given=given)


def _collect_specs(owner: type) -> dict[str, OptionSpec]:
    return {spec_field.name: spec_field.metadata["spec"] for spec_field in fields(owner) if spec_field.metadata}


INPUT_SPECS = _collect_specs(Inputs)
SETTING_SPECS = _collect_specs(Settings)
OPTION_SPECS = INPUT_SPECS | SETTING_SPECS


def split_options(options: Mapping[str, Any]) -> tuple[Inputs, Settings]:
    """Validate a public call's keyword arguments, and separate the inputs from the settings."""
    inputs = {name: value for name, value in options.items() if name in INPUT_SPECS}
    settings = {name: value for name, value in options.items() if name not in INPUT_SPECS}
    return Inputs(**validate_options(inputs, INPUT_SPECS)), Settings.validate(**settings)


def update_settings(settings: Settings, changes: Mapping[str, Any], reset_options: Collection[str] = ()) -> Settings:
    """Return `settings` after a refit's validated `changes`, with `reset_options` back at their defaults."""
    given = {name: value for name, value in settings.given.items() if name not in reset_options}
    if "agent" in changes:
        given.pop("relaxivity", None)
    if "vif" in changes:
        given = {name: value for name, value in given.items() if name not in VIF_TABLE_OPTIONS}
    elif unused := [Option(name) for name in VIF_TABLE_OPTIONS if name in changes]:
        raise InputError("{option} describes a table. Give the table again with {--vif}.", option=unused[0])
    return Settings.from_validated({**given, **changes})


def validate_options(values: Mapping[str, Any], specs: Mapping[str, OptionSpec]) -> dict[str, Any]:
    """Return the values that are not None, converted to their declared types."""
    validated = {}
    for name, value in values.items():
        if name not in specs:
            raise InputError("There is no option '{name}' here. Choose from {names}.", name=name, names=list(specs))
        if value is None:
            continue
        if not specs[name].repeated:
            validated[name] = _validate_value(name, value, specs[name])
        elif items := [value] if isinstance(value, str | numbers.Number | os.PathLike) else list(value):
            validated[name] = tuple(_validate_value(name, item, specs[name]) for item in items)
    return validated


def is_nifti_format(image_format: str | None) -> bool:
    """Return whether the value of `--format` asks for NIfTI copies, or raise InputError."""
    choices = get_args(ImageFormat)
    if image_format and image_format.lower() not in choices:
        raise InputError("{--format} is '{value}'. Choose from {choices}.", value=image_format, choices=choices)
    return (image_format or "").lower() == "nifti"


def _validate_value(name: str, value: Any, spec: OptionSpec) -> Any:
    if spec.value_type is str:
        text = (name == "agent" and identify_agent(str(value))) or str(value)
        if text.lower() in spec.choices:
            return text.lower()
        if spec.choices and not (spec.accepts_file and Path(text).is_file()):
            raise InputError(
                "{option} is '{value}'. Choose from {choices}.",
                option=Option(name),
                value=Path(text) if spec.accepts_file else text,
                choices=[*spec.choices, *["or a file that exists"] * spec.accepts_file],
            )
        return text
    low, high = spec.limits
    is_integer = spec.value_type is int
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high or (is_integer and float(value) % 1):
        raise InputError(
            "{option} is {value}. Give a {noun} from {low:g} to {high}.",
            option=Option(name),
            value=value,
            noun="whole number" if is_integer else "number",
            low=low,
            high=f"{high:g} {spec.unit}".strip(),
        )
    return spec.value_type(value)
