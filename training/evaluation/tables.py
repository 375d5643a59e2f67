"""Scores as CSV and as tables to read, and the test between two runs."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import wilcoxon

from ECONIBLib.core.errors import InputError
from training.evaluation.metrics import METRIC_NAMES

SMALL_TUMOR_ML = 20
GROUP_KEYS = ("kind", "input", "region", "stage")
Row = dict[str, Any]


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    """Write `rows` as CSV, with the first row's keys as the header."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)


def group_rows(rows: Iterable[Row], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    """Return the rows by their values for `keys`."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)


def format_markdown_table(rows: Sequence[Sequence[Any]]) -> str:
    """Return a Markdown table whose header is the first row."""

    def format_cell(value: Any) -> str:
        return ("–" if np.isnan(value) else f"{value:.3f}") if isinstance(value, float) else str(value)

    return "".join(f"| {' | '.join(map(format_cell, row))} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def format_score_table(rows: Sequence[Row]) -> str:
    """Return a Markdown table of the means over the cases where a score is defined."""

    def compute_mean(members: Iterable[Row], name: str) -> float:
        values = [row[name] for row in members if not np.isnan(row[name])]
        return float(np.mean(values)) if values else np.nan

    lines: list[list[Any]] = [
        [*GROUP_KEYS, "cases", *METRIC_NAMES, "worst dice", f"cases under {SMALL_TUMOR_ML} ml", "their dice"]
    ]
    for key, members in sorted(group_rows(rows, GROUP_KEYS).items()):
        small = [row for row in members if row["true_ml"] < SMALL_TUMOR_ML]
        worst = min(row["dice"] for row in members)
        lines.append(
            [
                *key,
                len(members),
                *(compute_mean(members, n) for n in METRIC_NAMES),
                worst,
                len(small),
                compute_mean(small, "dice"),
            ]
        )
    return format_markdown_table(lines)


def compare_runs(first: Path, second: Path) -> str:
    """Wilcoxon's signed-rank test on each patient's final Dice.

    Inputs are paired by name; runs on one input each, such as three sequences against four, are paired as they are.
    """
    runs = [_read_final_dice(run) for run in (first, second)]
    single = all(len({condition for condition, _ in run}) == 1 for run in runs)
    lines: list[list[Any]] = [["region", "first input", "second input", "patients", "first", "second", "p"]]
    for (condition, region), before in runs[0].items():
        for (other, other_region), after in runs[1].items():
            if (
                other_region == region
                and (single or other == condition)
                and (shared := sorted(before.keys() & after.keys()))
            ):
                a, b = (np.array([dice[patient] for patient in shared]) for dice in (before, after))
                p = float(wilcoxon(a, b).pvalue) if (a != b).any() else 1.0
                lines.append([region, condition, other, len(shared), a.mean(), b.mean(), f"{p:.3g}"])
    if len(lines) == 1:
        raise InputError("The two runs scored no patient on the same input. Give them the same cases, seed and shares.")
    return format_markdown_table(lines)


def _read_final_dice(run: Path) -> dict[tuple[Any, ...], dict[str, float]]:
    with (run / "scores.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["stage"] == "final"]
    return {
        key: {
            p: float(np.mean([float(r["dice"]) for r in patient_rows]))
            for (p,), patient_rows in group_rows(members, ["patient"]).items()
        }
        for key, members in group_rows(rows, ("input", "region")).items()
    }
