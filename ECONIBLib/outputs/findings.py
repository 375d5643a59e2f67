"""A result's findings as sentences and table rows, the same in the command, the panel and the report."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ECONIBLib.analysis.summary_schema import Findings, LesionSummary, RegionSummary
from ECONIBLib.core.regions import ENHANCING, REGION_NAMES, TUMOR

NO_VALUE = "–"
MIN_DISPLAYED_VALUE = 1e-6  # a fit at its lower bound leaves only rounding error


def format_number(value: float | None, decimal_count: int = 3) -> str:
    """Return `value` with `decimal_count` decimals, or with more if two significant digits need them."""
    if value is None:
        return NO_VALUE
    if abs(value) < MIN_DISPLAYED_VALUE:
        return "0"
    return f"{value:.{max(decimal_count, 1 - math.floor(math.log10(abs(value))))}f}"


def format_volume(volume_ml: float) -> str:
    """Return a volume with its unit."""
    return f"{format_number(volume_ml, 1)} ml"


def format_diameters(diameters_mm: Sequence[float]) -> str:
    """Return two perpendicular diameters, without their unit."""
    return " × ".join(f"{length_mm:.0f}" for length_mm in diameters_mm) if any(diameters_mm) else NO_VALUE


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with the noun in its number."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"


def get_primary_key(findings: Findings) -> str:
    """Return the key of the region that every output leads with; `tumor` in a result of version 0.1.0."""
    return findings.get("primary_region", TUMOR.key)


def get_ktrans_interval(summary: Mapping[str, Any]) -> Sequence[float] | None:
    """Return the two factors that bound Ktrans's systematic error, if the result was calibrated."""
    interval: Sequence[float] | None = (summary.get("calibration") or {}).get("ktrans_interval")
    return interval


def format_finding(findings: Findings) -> str:
    """Return the result in one or two sentences."""
    regions, lesions, foci = findings["regions"], findings.get("lesions", []), findings.get("foci", [])
    tumor, primary = regions[TUMOR.key], regions[get_primary_key(findings)]
    sides = list(dict.fromkeys(lesion["side"] for lesion in lesions))
    location = f"{format_count(len(lesions), 'lesion')} ({', '.join(sides)})" if lesions else "Tumour"
    ktrans = f"median Ktrans {format_number(primary['Ktrans']['median'])} /min"
    if not tumor["volume_ml"]:
        text = "No tumour was found."
    elif primary["Ktrans"]["median"] is None:
        text = f"{location} of {format_volume(tumor['volume_ml'])}, with no fitted voxel inside the DCE slab."
    elif primary is not tumor:
        text = f"{location} with {format_volume(primary['volume_ml'])} of enhancing tumour: {ktrans}"
        text += f", hot spot {format_number(get_hot_spot(primary, 'Ktrans'))} /min"
        relative_vp = primary["vp"]["relative"]
        text += "." if relative_vp is None else f", vp {relative_vp:.1f} times that of normal white matter."
    else:
        state = " The tumour does not enhance:" if lesions else ""
        text = f"{location} of {format_volume(tumor['volume_ml'])}.{state} {ktrans} in the whole tumour."
    if foci:
        text += f" Outside the mask: {format_count(len(foci), 'unsegmented focus', 'unsegmented foci')} of enhancement."
    return text


def format_lesion_name(lesion: LesionSummary, is_focus: bool = False) -> str:
    """Return a lesion's or an unsegmented focus's name, as every table and figure shows it."""
    return f"Unsegmented focus {lesion['id']}" if is_focus else f"Lesion {lesion['id']}"


def format_lesion_table(findings: Findings) -> list[list[str]]:
    """Return a header, then a row for each lesion and each unsegmented focus, in the order of `findings`."""
    interval = get_ktrans_interval(findings)
    header = ["Lesion", "Side", "Volume", "Enhancing", "Diameters\n(mm)", "Values of", "Ktrans\n(1/min)"]
    rows = [[*header, "Systematic\ninterval", "Hot spot\n(1/min)", "vp", "vp /\nreference"]]
    for key in ("lesions", "foci"):
        for lesion in findings.get(key, []):  # type: ignore[attr-defined]
            ktrans, vp = lesion["Ktrans"]["median"], lesion["vp"]
            is_enhancing = lesion["statistics_region"] == ENHANCING.key
            has_interval = interval and ktrans is not None
            rows.append(
                [
                    format_lesion_name(lesion, key == "foci") + " (uncertain)" * lesion["uncertain"],
                    lesion["side"],
                    format_volume(lesion["volume_ml"]),
                    format_volume(lesion["enhancing_volume_ml"]) if lesion["enhancing_volume_ml"] else "none",
                    format_diameters(lesion["diameters_mm"]),
                    "enhancing part" if is_enhancing else "whole lesion",
                    format_number(ktrans),
                    "–".join(format_number(ktrans * factor) for factor in interval or ()) if has_interval else NO_VALUE,
                    format_number(get_hot_spot(lesion, "Ktrans")),
                    format_number(vp["median"]),
                    format_number(vp["relative"], 1),
                ]
            )
    return rows


def list_named_regions(findings: Findings) -> list[tuple[str, RegionSummary]]:
    """Return the whole tumour and each other region or ROI that is not empty, with its name; the primary first."""
    regions = findings["regions"]
    keys = [key for key in regions if regions[key]["volume_ml"] or key == TUMOR.key]
    return [*((REGION_NAMES[key], regions[key]) for key in keys), *findings.get("rois", {}).items()]


def get_hot_spot(region: RegionSummary, quantity: str) -> float | None:
    """Return the value of the hot spot of `quantity`, if the region has one."""
    hot_spot = region[quantity].get("hot_spot")
    return float(hot_spot["value"]) if hot_spot else None
