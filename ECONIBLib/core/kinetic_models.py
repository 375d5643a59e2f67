"""The table of kinetic models. The settings, the solver, the maps and the DICOM codes all derive from it.

Every model is a case of `a × convolution(rate) + b × second basis function`:

| Model          | a      | rate         | Second basis function      | b      |
|----------------|--------|--------------|----------------------------|--------|
| tofts          | Ktrans | kep          | none                       |        |
| extended-tofts | Ktrans | kep          | plasma                     | vp     |
| patlak         | Ktrans | 0            | plasma                     | vp     |
| uptake         | flow   | fast washout | integral of plasma         | Ktrans |
| exchange       | flow   | fast washout | convolution at a slow rate | flow   |
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.regions import DicomCode

type SecondBasis = Literal["none", "plasma", "integral", "convolution"]

AUTO_MODEL = "auto"  # selects one of the models for each voxel
MIN_RATE_PER_MIN, MAX_RATE_PER_MIN = 0.003, 200.0


@dataclass(frozen=True)
class KineticModel:
    """One model's basis functions, bounds and outputs."""

    name: str
    code: int  # stored in model.nrrd, where 0 is no fit; in a tie, `auto` selects the lower code
    parameters: tuple[str, ...]  # the fields of `KineticFit` that it determines
    second_basis: SecondBasis
    max_b: float  # in the unit of b; the exchange model's is its slow rate, which bounds ve
    min_rate_per_min: float | None = MIN_RATE_PER_MIN  # None fixes the rate at zero
    dicom_code: DicomCode | None = None

    @property
    def has_rate(self) -> bool:
        """Whether the rate of the convolution is fitted."""
        return self.min_rate_per_min is not None

    @property
    def has_two_compartments(self) -> bool:
        """Whether plasma is a compartment with a finite flow."""
        return "fp" in self.parameters

    @property
    def unknown_count(self) -> int:
        """The number of fitted values for each curve, without a delay."""
        return 1 + self.has_rate + (self.second_basis != "none") + (self.second_basis == "convolution")


EXTENDED_TOFTS = KineticModel(
    "extended-tofts",
    3,
    ("ktrans", "kep", "ve", "vp"),
    "plasma",
    1,
    dicom_code=("126341", "DCM", "Extended Tofts Model"),
)
TOFTS = KineticModel(
    "tofts", 2, ("ktrans", "kep", "ve"), "none", 0, dicom_code=("126340", "DCM", "Standard Tofts Model")
)
PATLAK = KineticModel("patlak", 1, ("ktrans", "vp"), "plasma", 1, min_rate_per_min=None)
UPTAKE = KineticModel("uptake", 4, ("ktrans", "vp", "fp", "ps"), "integral", 5, min_rate_per_min=0.05)
EXCHANGE = KineticModel(
    "exchange",
    5,
    ("ktrans", "kep", "ve", "vp", "fp", "ps"),
    "convolution",
    1,
    dicom_code=("126347", "DCM", "Two Compartment Exchange (2CX) Model"),
)
# The first is the default.
KINETIC_MODELS = {model.name: model for model in (EXTENDED_TOFTS, TOFTS, PATLAK, UPTAKE, EXCHANGE)}


def get_candidate_models(name: str) -> list[KineticModel]:
    """Return the models that the setting `name` fits, in the order of their codes: one, or all for `auto`."""
    if name == AUTO_MODEL:
        return sorted(KINETIC_MODELS.values(), key=lambda model: model.code)
    if name not in KINETIC_MODELS:
        raise InputError("Unknown model '{name}'. Choose from {names} and auto.", name=name, names=list(KINETIC_MODELS))
    return [KINETIC_MODELS[name]]
