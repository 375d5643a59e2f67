"""Write statistics.csv."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ECONIBLib.analysis.summary_schema import Findings, RegionSummary

UNITLESS_STATISTICS = ("skewness", "excess_kurtosis", "relative", "id", "uncertain")


def write_statistics(path: Path, findings: Findings) -> None:
    """Write one row for each number in `findings`, with its unit. The primary region comes first."""
    # The prefixes keep a user's name apart from ECONIB's keys, and from a spreadsheet's formulas.
    regions = findings["regions"] | {f"roi: {name}": region for name, region in findings["rois"].items()}
    regions |= {f"lesion {lesion['id']}": lesion for lesion in findings["lesions"]}
    regions |= {f"focus {focus['id']}": focus for focus in findings["foci"]}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["region", "quantity", "statistic", "value", "unit"])
        writer.writerows([key, *row] for key, region in regions.items() for row in _iter_rows(region))


def _iter_rows(region: RegionSummary) -> Iterator[tuple[str, str, Any, str]]:
    for name, entry in region.items():
        if name == "diameters_mm":
            yield "region", "long_diameter_mm", entry[0], "mm"
            yield "region", "short_diameter_mm", entry[1], "mm"
        elif isinstance(entry, dict):
            for statistic, value in entry.items():
                if statistic != "unit":
                    number = value["value"] if isinstance(value, dict) else value
                    yield name, statistic, number, _get_unit(statistic, entry.get("unit", "voxels"))
        elif not isinstance(entry, list | str):  # every value is a number
            yield "region", name, int(entry) if isinstance(entry, bool) else entry, _get_unit(name, "fraction")


def _get_unit(statistic: str, default_unit: str) -> str:
    if statistic.startswith("glcm") or statistic in UNITLESS_STATISTICS:
        return ""
    if statistic.endswith("volume_ml"):
        return "ml"
    return {"voxels": "voxels", "entropy_bits": "bits"}.get(statistic, default_unit)
