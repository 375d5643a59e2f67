"""A summary's regions, settings and inputs as text, the same in the report, the panel and the command."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ECONIBLib.analysis.summary_schema import Findings, SettingSummary, Summary
from ECONIBLib.core.settings import INPUT_SPECS, SETTING_SPECS
from ECONIBLib.outputs.findings import NO_VALUE, format_number, format_volume, get_hot_spot, list_named_regions

RESEARCH_USE = "For research use only. Not a medical device, and not for diagnosis."


def format_statistics_table(findings: Findings) -> list[list[str]]:
    """Return a header, then a row for each region: medians, with their quartiles and voxel counts."""
    rows = [["Region", "Volume", "In slab", "Leaking", "Ktrans (1/min)", "ve (fraction)", "vp (fraction)"]]
    for name, region in list_named_regions(findings):
        fractions = [region["slab_coverage"], region["enhancing_fraction"]]
        percents = [NO_VALUE if fraction is None else f"{fraction:.0%}" for fraction in fractions]
        medians = [_format_quartiles(region[quantity]) for quantity in ("Ktrans", "ve", "vp")]
        rows.append([name, format_volume(region["volume_ml"]), *percents, *medians])
    return rows


def format_peak_table(findings: Findings) -> list[list[str]]:
    """Return a header, then a row for each region: the upper percentiles and hot spots, relative vp and iAUC."""
    columns = [f"{quantity}\n{statistic}" for quantity in ("Ktrans", "vp") for statistic in ("p90", "p95", "hot spot")]
    rows = [["Region", *columns, "vp /\nreference", "iAUC\n(mM s)"]]
    for name, region in list_named_regions(findings):
        peaks = [
            format_number(value)
            for quantity in ("Ktrans", "vp")
            for value in (region[quantity]["p90"], region[quantity]["p95"], get_hot_spot(region, quantity))
        ]
        medians = [region["vp"].get("relative"), region["iAUC"]["median"]]
        rows.append([name, *peaks, *(format_number(value, 1) for value in medians)])
    return rows


def format_settings_table(settings: Mapping[str, SettingSummary]) -> list[list[str]]:
    """Return a header, then each setting's value and origin."""
    rows = [["Setting", "Value", "Origin"]]
    for name, setting in settings.items():
        is_known = setting["origin"] != "missing"
        value = format_value(setting["value"], setting["unit"]) if is_known else NO_VALUE
        origin = "; ".join(filter(None, [setting["origin"], setting["note"] * is_known]))
        rows.append([SETTING_SPECS[name].label, value, origin])
    return rows


def format_series_table(inspection: Mapping[str, Any]) -> list[list[str]]:
    """Return a header, then each series of a study's inspection with its size, its role and the reason for it."""
    rows = [["Series", "Description", "Size", "Role", "Why"]]
    for series in inspection["series"]:
        size, times_s, role = " x ".join(map(str, series["shape"])), series["times_s"], series["role"]
        if series["frames"] > 1:
            size += f"\n{series['frames']} frames" + (f" in {times_s[-1]:.0f} s" if times_s else "")
        label = INPUT_SPECS[role].label if role in INPUT_SPECS else role or NO_VALUE
        notes = [series["why"], series["clock"] and f"clock: {series['clock']}", series["problem"], *series["warnings"]]
        rows.append([series["series"], series["description"], size, label, "\n".join(filter(None, notes))])
    return rows


def format_study_notes(inspection: Mapping[str, Any]) -> list[str]:
    """Return a line for each skipped or damaged file, warning and missing input of a study's inspection."""
    skipped_count = inspection["skipped_files"]
    return [
        *[f"Files skipped, since they are not MR images: {skipped_count}."] * bool(skipped_count),
        *(f"Damaged: {file['name']} ({file['reason']})" for file in inspection["damaged_files"]),
        *(f"Warning: {text}" for text in inspection["warnings"]),
        *([f"Missing: {text}" for text in inspection["missing"]] or ["Nothing is missing."]),
    ]


def format_value(value: Any, unit: str = "") -> str:
    """Return a setting's value, or its list of values, with `unit`."""
    values = value if isinstance(value, list | tuple) else [value]
    return f"{', '.join(f'{v:.5g}' if isinstance(v, float) else str(v) for v in values)} {unit}".strip()


def format_assumptions(summary: Summary) -> str:
    """Return the settings that scale Ktrans and are easily overlooked, as one sentence."""
    settings, calibration = summary["settings"], summary.get("calibration")
    hematocrit, r2_star = settings["hematocrit"], settings["r2_star"]
    actions = {step["name"]: step["action"] for step in calibration["steps"]} if calibration else {}
    b1 = f"uniform ({'confirmed' if actions.get('b1') == 'confirmed' else 'assumed'})"
    r2_star_text = f"{format_value(r2_star['value'], r2_star['unit'])} ({r2_star['origin']})"
    is_r2_star_fitted = actions.get("first_pass") == "corrected" and r2_star["origin"] == "assumed"
    return (
        f"Model {settings['model']['value']}; haematocrit {hematocrit['value']:g} ({hematocrit['origin']}); "
        f"B1 {'corrected' if summary['t1']['b1_corrected'] else b1}; "
        f"r2* {'fitted' if is_r2_star_fitted else r2_star_text}; "
        f"T1 source: {summary['t1']['source']}; calibration {calibration['status'] if calibration else 'not run'}; "
        f"tumour mask {format_mask_origin(summary)}."
    )


def format_mask_origin(summary: Summary) -> str:
    """Return where the tumour mask came from, as a clause."""
    segmentation = summary["segmentation"]
    origins = {
        "network": f"drawn by the network on the {segmentation.get('device')}",
        "user": "given by the user",
        "dce": "drawn from the DCE's enhancement",
    }
    return origins[segmentation["source"]] + ", then edited" * segmentation["edited"]


def _format_quartiles(statistics: Mapping[str, Any]) -> str:
    if not statistics["voxels"]:
        return "no value"
    median, lower, upper = (format_number(statistics[name]) for name in ("median", "p25", "p75"))
    return f"{median} ({lower}–{upper})\n{statistics['voxels']:,} voxels"
