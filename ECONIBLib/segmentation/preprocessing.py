"""The shipped network's preprocessing: an isotropic grid around the head, and two input channels for each scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array, Grid, Volume, find_bounding_box, zero_nonfinite
from ECONIBLib.imaging.morphology import select_largest_component
from ECONIBLib.imaging.resample import resample_parallel_grid, resample_volume

INTERIOR_DEPTH_MM = 12.0  # below scalp and skull, so that both kinds of head get like statistics
MARGIN_MM = 6.0
MAX_BRAIN_ML = 2300


@dataclass(frozen=True, eq=False)
class NormalizedChannel:
    """One sequence, shape (k, j, i), divided by its median inside the head or z-scored."""

    array: Array
    robust_std: float  # robust standard deviation of `array` inside the head
    background: float = 0.0  # that was subtracted from the scan
    median: float = 1.0  # by which it was then divided


@dataclass(frozen=True, eq=False)
class PreprocessedInput:
    """The scans on one LPS-ordered grid that is cropped to the head."""

    scans: dict[str, NormalizedChannel]
    grid: Grid
    brain: Array | None = None  # the probability, shape (k, j, i), where the skull was stripped


def normalize_by_median(scans: Mapping[str, Volume], spacing_mm: float) -> PreprocessedInput:
    """Return aligned `scans` on an isotropic grid parallel to the first one's, each divided by its median."""
    coarse = {name: _resample_in_lps(volume, spacing_mm) for name, volume in scans.items()}
    backgrounds = {name: _estimate_background(volume) for name, volume in coarse.items()}
    coarse = {name: _subtract_background(volume, backgrounds[name]) for name, volume in coarse.items()}
    first_name, first = next(iter(coarse.items()))
    head_mask = find_head_mask(first_name, first.array)
    has_scalp = head_mask.sum() * first.grid.voxel_ml > MAX_BRAIN_ML  # which is margin enough
    box = find_bounding_box(head_mask, 0 if has_scalp else round(MARGIN_MM / spacing_mm))
    first = first.crop(box)
    channels = {first_name: _normalize_channel(first_name, first, head_mask[box], backgrounds[first_name])}
    for name in list(coarse)[1:]:
        volume = resample_volume(coarse[name], first.grid)
        channels[name] = _normalize_channel(name, volume, find_head_mask(name, volume.array), backgrounds[name])
    return PreprocessedInput(channels, first.grid)


def resample_channel(scan: Volume, channel: NormalizedChannel, grid: Grid) -> NormalizedChannel:
    """Return `scan` on the isotropic `grid`, at the intensity scale of `channel`, which is of the same scan."""
    crop = scan.crop_to_grid(grid, 2, grid_margin=1)
    isotropic = _subtract_background(_resample_in_lps(crop, grid.spacing_mm[0], grid), channel.background)
    return replace(channel, array=resample_volume(isotropic, grid).array / np.float32(channel.median))


def encode_channels(scans: Mapping[str, NormalizedChannel], channels: Sequence[str]) -> list[Array]:
    """Return two arrays, shape (k, j, i), for each of `channels`: intensity, and its robust z-score.

    The second makes a tumour's contrast independent of the scan's. A sequence that was not acquired is zero in both.
    Training passes tensors, so this uses only operations that they share with arrays.
    """
    pairs = {n: (s.array.clip(0, 5), ((s.array - 1) / s.robust_std).clip(-4, 12) / 2.5) for n, s in scans.items()}
    blank = 0 * next(iter(pairs.values()))[0]
    return [array for name in channels for array in pairs.get(name, (blank, blank))]


def resample_isotropic(volume: Volume, spacing_mm: float) -> Volume:
    """Return `volume` in LPS order at `spacing_mm`, with its background at zero."""
    coarse = _resample_in_lps(volume, spacing_mm)
    return _subtract_background(coarse, _estimate_background(coarse))


def _resample_in_lps(volume: Volume, spacing_mm: float, preferred_grid: Grid | None = None) -> Volume:
    """Return `volume` on a parallel isotropic grid; `preferred_grid` if that is one, which saves an interpolation."""
    reoriented = Volume(zero_nonfinite(volume.array), volume.grid).reorient_to_lps()
    grid = reoriented.grid.with_spacing(spacing_mm)
    if preferred_grid and np.allclose(preferred_grid.steps_mm, grid.steps_mm, atol=1e-6):
        grid = preferred_grid
    return resample_parallel_grid(reoriented, grid)


def _estimate_background(volume: Volume) -> float:
    """A z-scored or shifted scan has its background somewhere other than zero."""
    return float(np.percentile(volume.array[::2, ::2, ::2], 2))


def _subtract_background(volume: Volume, background: float) -> Volume:
    return Volume(np.maximum(volume.array - background, 0), volume.grid)


def find_head_mask(name: str, array: Array) -> Array:
    """Return the largest foreground component of `array`, shape (k, j, i), with holes filled in each axial slice."""
    if not array.max() > 0:
        raise InputError(
            "The {name} scan is blank, or does not overlap the other scans. Choose a scan that shows the head.",
            name=name,
        )
    tissue = array > 0.3 * np.median(array[array > array.mean()])
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    return select_largest_component(ndimage.binary_fill_holes(tissue, in_plane))


def _normalize_channel(name: str, volume: Volume, head_mask: Array, background: float) -> NormalizedChannel:
    subsampling = np.s_[::2, ::2, ::2]
    depth_mm = ndimage.distance_transform_edt(head_mask[subsampling], 2 * volume.grid.spacing_mm)
    values = volume.array[subsampling][depth_mm >= min(INTERIOR_DEPTH_MM, depth_mm.max() / 2)]
    values = values[values > 0.3 * values.mean()]  # air and bone say nothing of the brain's level
    if not values.size:
        raise InputError("The {name} scan shows no head. Choose a scan of the whole brain.", name=name)
    median = float(np.median(values))
    robust_std = float(np.clip(1.4826 * np.median(np.abs(values / median - 1)), 0.03, 0.6))
    return NormalizedChannel(volume.array / median, robust_std, background, median)
