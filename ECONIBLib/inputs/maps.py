"""Scale T1 and B1 maps by their stated unit or their vendor's rule, and check that they are plausible."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from ECONIBLib.core.diagnostics import Diagnostic, Identifying
from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array, Volume
from ECONIBLib.imaging.series import Series
from ECONIBLib.imaging.series_header import SeriesHeader

MS_PER_T1_UNIT = {"ms": 1.0, "us": 0.001, "1": 1.0}  # "1" keeps a map of ve from being read as seconds
OTHER_UNIT_PATTERN = r"(?i).*/.*|%|hz|s\^?-1|mm\W?s"  # such as that of R1
MIN_T1_MS, MAX_T1_MS = 100.0, 6000.0  # of a map's typical value
WIDE_B1_RANGE = (0.5, 1.5)  # of the typical ratio, where the scale is certain
NARROW_B1_RANGE = (0.75, 1.25)  # where it has to confirm the scale
EXPECTED_B1_RANGE = (0.8, 1.2)
MAX_B1_SPREAD = 0.25  # median absolute difference between neighbouring voxels, over the typical value
MIN_SATURATION_ANGLE_DEG = 40.0  # a smaller FlipAngle of a Siemens map is that of its readout


@dataclass(frozen=True)
class B1Scale:
    """The stored value at the nominal flip angle, and the typical ratios for which it is accepted."""

    nominal_value: float
    limits: tuple[float, float]


def convert_t1_map(series: Series, header: SeriesHeader) -> Volume:
    """Return T1 in ms, NaN where the map has none. No tissue has a T1 near 1 ms or 1000 s, which tells s from ms."""
    volume = series.to_volume()
    if re.fullmatch(OTHER_UNIT_PATTERN, header.unit):
        message = "The T1 map's unit is {unit}, which is no time. Give {--t1-map} in ms."
        raise InputError(message, unit=Identifying(header.unit))
    typical = _compute_typical_value(volume.array)
    ms_per_unit = MS_PER_T1_UNIT.get(header.unit, 1000 if typical < MAX_T1_MS / 1000 else 1)
    if not MIN_T1_MS < typical * ms_per_unit < MAX_T1_MS:
        message = "The T1 map's typical value is {typical:g}, which is no T1. Give {--t1-map} in ms."
        raise InputError(message, typical=typical)
    return Volume(np.where(volume.array > 0, volume.array * ms_per_unit, np.nan), volume.grid)


def convert_b1_map(series: Series, header: SeriesHeader) -> tuple[Volume, list[Diagnostic]]:
    """Return actual over nominal flip angle, NaN where the map has none, and warnings.

    GE stores a magnitude image beside the map, so of several volumes the only plausible one is taken.
    """
    scales = _list_b1_scales(header)
    typical_values = [_compute_typical_value(array) for array in series.array]
    matches = []
    for array, typical in zip(series.array, typical_values, strict=True):
        scale = next(
            (scale for scale in scales if scale.limits[0] < typical / scale.nominal_value < scale.limits[1]), None
        )
        if scale and _is_smooth(array, typical):
            matches.append((array / scale.nominal_value, typical / scale.nominal_value))
    if len(matches) != 1:
        raise InputError(
            "The B1 map's typical value is {typical}, and its scale is ambiguous or it is no B1 map{cause}. Give "
            "{--b1-map} as one volume with a ratio near 1, or leave it out with {--b1-map} none.",
            typical=" or ".join(f"{typical:g}" for typical in typical_values[:4]),
            cause=": its header lacks the nominal angle of the saturation pulse" * _lacks_saturation_angle(header),
        )
    ((ratio, typical_ratio),) = matches
    template = "The B1 map's typical ratio is {ratio:.2f}, far from 1. Ktrans scales with its square, so check the map."
    is_expected = EXPECTED_B1_RANGE[0] <= typical_ratio <= EXPECTED_B1_RANGE[1]
    warnings = [] if is_expected else [Diagnostic(template, ratio=typical_ratio)]
    return Volume(np.where((ratio > 0.2) & (ratio < 2), ratio, np.nan), series.grid), warnings


def _lacks_saturation_angle(header: SeriesHeader) -> bool:
    is_flip_angle_map = "FLIP ANGLE MAP" in header.image_type_flags
    return is_flip_angle_map and (header.protocol.flip_angle_deg or 0) < MIN_SATURATION_ANGLE_DEG


def _list_b1_scales(header: SeriesHeader) -> list[B1Scale]:
    """Return the scales that the map can have, the most probable first."""
    ratio, tenths_of_angle = B1Scale(1, WIDE_B1_RANGE), 10 * (header.protocol.flip_angle_deg or 0)
    if _lacks_saturation_angle(header):  # both 80° and 90° are in use
        return [ratio]
    if "FLIP ANGLE MAP" in header.image_type_flags:  # Siemens: tenths of a degree
        return [ratio, B1Scale(tenths_of_angle, WIDE_B1_RANGE)]
    if header.vendor == "ge" and tenths_of_angle:  # Bloch-Siegert: tenths of a degree, or per mille in later releases
        stated = [B1Scale(100, NARROW_B1_RANGE)] * (header.unit.lower() in ("%", "percent"))
        return [
            ratio,
            *stated,
            B1Scale(tenths_of_angle, (0.7, 1.3)),
            B1Scale(1000, NARROW_B1_RANGE),
            B1Scale(100, (0.85, 1.15)),
        ]
    is_percent = header.vendor == "philips" or header.unit.lower() in ("%", "percent")
    return [ratio, B1Scale(100, WIDE_B1_RANGE if is_percent else NARROW_B1_RANGE)]


def _compute_typical_value(array: Array) -> float:
    """Return the median of the foreground, or 0 for an empty map."""
    values = array[np.isfinite(array) & (array > 0)]
    return float(np.median(values[values >= np.median(values) / 2])) if values.size else 0.0


def _is_smooth(array: Array, typical: float) -> bool:
    is_foreground = array > typical / 2
    differences = np.abs(np.diff(array))[is_foreground[..., 1:] & is_foreground[..., :-1]]
    return not differences.size or bool(np.median(differences) < MAX_B1_SPREAD * typical)
