"""Biomarkers for each map and region."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from ECONIBLib.analysis.hot_spot import find_hot_spot
from ECONIBLib.analysis.regions import Region
from ECONIBLib.analysis.summary_schema import RegionSummary
from ECONIBLib.core.quantities import QUANTITIES
from ECONIBLib.imaging.grid import Array, Volume, find_bounding_box
from ECONIBLib.perfusion.kinetics.status import Status

GRAY_LEVEL_COUNT = 32  # IBSI's fixed bin number, between a region's least and greatest value
PERCENTILES = (5, 10, 25, 75, 90, 95)
DIRECTIONS = [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]
ENHANCING_KTRANS = 0.01  # 1/min
LEAKING_STATUSES = (Status.FITTED, Status.VE_UNDETERMINED, Status.AT_BOUND)
HISTOGRAM_BINS = 30
HOT_SPOT_QUANTITIES = ("Ktrans", "vp")


def summarize_region(maps: Mapping[str, Volume], region: Region) -> RegionSummary:
    """Return the volume, the status counts and each reported map's statistics in `region`."""
    box = find_bounding_box(region.voxels) if region.voxels.any() else np.s_[:1, :1, :1]
    mask = region.voxels[box]
    statuses, ktrans = maps["status"].array[box][mask], maps["Ktrans"].array[box][mask]
    fitted_count = int(np.isfinite(ktrans).sum())
    is_enhancing = (ktrans > ENHANCING_KTRANS) & np.isin(statuses, LEAKING_STATUSES)
    summary: RegionSummary = {
        "volume_ml": region.volume_ml,
        "slab_coverage": region.slab_coverage,
        "voxels": int(mask.sum()),
        "status": {status.name.lower(): int((statuses == status).sum()) for status in Status if status},
        "enhancing_fraction": float(is_enhancing.sum() / fitted_count) if fitted_count else None,
    }
    for name, quantity in QUANTITIES.items():
        if name in maps:
            cropped = maps[name].crop(box)
            values = Volume(np.where(mask, cropped.array, np.nan), cropped.grid)
            summary[name] = {"unit": quantity.unit, **describe_distribution(values.array)}
            if name in HOT_SPOT_QUANTITIES:
                summary[name]["hot_spot"] = find_hot_spot(values)
    return summary


def describe_distribution(array: Array) -> dict[str, Any]:
    """Return the statistics of the finite voxels of `array`, shape (k, j, i). Moments are uncorrected, as in scipy."""
    is_finite = np.isfinite(array)
    values = array[is_finite].astype(float)
    names = ["mean", "median", "std", "min", "max", *(f"p{p}" for p in PERCENTILES), "iqr"]
    statistics: dict[str, Any] = {"voxels": len(values)} | dict.fromkeys(
        [*names, "skewness", "excess_kurtosis", "entropy_bits"]
    )
    if not len(values):
        return statistics
    median, low, high, *percentiles = np.percentile(values, [50, 0, 100, *PERCENTILES]).tolist()
    mean, std = float(values.mean()), float(values.std())
    statistics |= dict(
        zip(names, [mean, median, std, low, high, *percentiles, percentiles[3] - percentiles[2]], strict=True)
    )
    if high > low:
        z_scores = (values - mean) / std
        squares = z_scores * z_scores
        levels = np.full(array.shape, GRAY_LEVEL_COUNT, np.uint16)  # one beyond the last: no value
        levels[is_finite] = np.minimum(GRAY_LEVEL_COUNT * (values - low) / (high - low), GRAY_LEVEL_COUNT - 1)
        statistics["skewness"] = float((squares * z_scores).mean())
        statistics["excess_kurtosis"] = float((squares * squares).mean() - 3)
        statistics["entropy_bits"] = _compute_entropy_bits(np.bincount(levels[is_finite]) / len(values))
        statistics |= compute_texture(levels, GRAY_LEVEL_COUNT)
    return statistics


def compute_texture(levels: Array, level_count: int) -> dict[str, float]:
    """Return co-occurrence features by IBSI's definitions: 13 directions in 3D, merged, at one voxel.

    `levels`, shape (k, j, i), runs from 0 to `level_count` − 1, and is `level_count` outside the region.
    """
    padded = np.pad(levels, 1, constant_values=level_count)
    voxels, flat = np.flatnonzero(padded < level_count), padded.ravel()
    rows = flat[voxels].astype(np.intp) * (level_count + 1)
    strides = np.array([padded[0].size, padded.shape[2], 1])
    pair_counts = sum(
        np.bincount(rows + flat[voxels + strides @ step], minlength=(level_count + 1) ** 2) for step in DIRECTIONS
    )
    matrix = np.reshape(pair_counts, (level_count + 1, level_count + 1))[:level_count, :level_count]
    if not matrix.any():
        return {}
    p = (matrix + matrix.T) / (2 * matrix.sum())
    i, j = np.indices(p.shape) + 1
    mean = (p * i).sum()
    variance = (p * (i - mean) ** 2).sum()
    features = {
        "joint_entropy": _compute_entropy_bits(p),
        "angular_second_moment": (p * p).sum(),
        "contrast": (p * (i - j) ** 2).sum(),
        "dissimilarity": (p * abs(i - j)).sum(),
        "inverse_difference_moment": (p / (1 + (i - j) ** 2)).sum(),
        "correlation": (p * (i - mean) * (j - mean)).sum() / variance if variance else 1,
        "cluster_shade": (p * (i + j - 2 * mean) ** 3).sum(),
        "cluster_prominence": (p * (i + j - 2 * mean) ** 4).sum(),
    }
    return {f"glcm_{name}": float(value) for name, value in features.items()}


def compute_histogram(values: Array, name: str, display_max: float | None = None) -> tuple[Array, Array]:
    """Return bin edges and counts up to `display_max`, or the quantity's; the last bin includes higher values."""
    display_max = display_max or QUANTITIES[name].display_max
    counts, edges = np.histogram(np.minimum(values[np.isfinite(values)], display_max), HISTOGRAM_BINS, (0, display_max))
    return edges, counts


def _compute_entropy_bits(probabilities: Array) -> float:
    return float(-(probabilities[probabilities > 0] * np.log2(probabilities[probabilities > 0])).sum())
