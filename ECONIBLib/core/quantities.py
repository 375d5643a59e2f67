"""The table of reported maps: their units, DICOM codes and colour scales."""

from __future__ import annotations

from dataclasses import dataclass

from ECONIBLib.core.regions import PRIVATE_CODING_SCHEME, DicomCode

# Dark violet to pale yellow, with monotonic lightness.
HEAT_COLORS = ((20, 10, 70), (105, 25, 120), (185, 55, 95), (240, 115, 40), (250, 190, 45), (252, 252, 170))
DIVERGING_COLORS = ((120, 200, 255), (30, 90, 200), (35, 35, 35), (200, 50, 40), (255, 180, 120))


@dataclass(frozen=True)
class ColorScale:
    """A linear mapping of the values from `low` to `high`, in `unit`, to colours."""

    low: float
    high: float
    unit: str
    stops: tuple[tuple[int, int, int], ...] = HEAT_COLORS  # evenly spaced, RGB from 0 to 255


@dataclass(frozen=True)
class Quantity:
    """One parametric map."""

    unit: str
    column_unit: str  # as it ends a column's name in cohort.csv
    display_max: float  # of the colour scale and the histogram; fixed, so that studies compare visually
    dicom_concept: DicomCode
    dicom_unit: DicomCode
    fit_field: str | None = None  # of `KineticFit`, if a kinetic model gives it

    @property
    def scale(self) -> ColorScale:
        """The default colour scale."""
        return ColorScale(0, self.display_max, self.unit)


def _create_ucum_code(value: str, meaning: str = "") -> DicomCode:
    return value, "UCUM", meaning or value


_PER_MINUTE, _RATIO = _create_ucum_code("/min"), _create_ucum_code("1", "no units")
QUANTITIES = {
    "Ktrans": Quantity("1/min", "per_min", 0.3, ("126312", "DCM", "Ktrans"), _PER_MINUTE, "ktrans"),
    "ve": Quantity("fraction", "", 0.8, ("126314", "DCM", "ve"), _RATIO, "ve"),
    "vp": Quantity("fraction", "", 0.15, ("126331", "DCM", "vp"), _RATIO, "vp"),
    "kep": Quantity("1/min", "per_min", 2.0, ("126313", "DCM", "kep"), _PER_MINUTE, "kep"),
    "iAUC": Quantity("mM s", "mM_s", 30.0, ("126321", "DCM", "IAUC60"), _create_ucum_code("mmol/l.s")),
    "T1": Quantity("ms", "ms", 4000.0, ("113063", "DCM", "T1"), _create_ucum_code("ms")),
    "B1": Quantity("ratio", "", 1.5, ("B1", PRIVATE_CODING_SCHEME, "Actual over nominal flip angle"), _RATIO),
    "Fp": Quantity(
        "ml/100 ml/min",
        "ml_per_100ml_min",
        150.0,
        ("Fp", PRIVATE_CODING_SCHEME, "Plasma flow"),
        _create_ucum_code("ml/(100.ml)/min"),
        "fp",
    ),
    "PS": Quantity(
        "1/min", "per_min", 0.3, ("PS", PRIVATE_CODING_SCHEME, "Permeability surface area product"), _PER_MINUTE, "ps"
    ),
    "delay": Quantity(
        "s", "s", 20.0, ("delay", PRIVATE_CODING_SCHEME, "Bolus delay"), _create_ucum_code("s"), "delay_s"
    ),
}
DISPLAYED_QUANTITIES = ("Ktrans", "ve")
CHANGE_SCALE = ColorScale(-0.1, 0.1, "1/min", DIVERGING_COLORS)
