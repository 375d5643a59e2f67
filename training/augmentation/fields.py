"""Sampling and random fields, which the augmentations share. Points are (..., 3) as (k, j, i)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from ECONIBLib.imaging.grid import Array
from training.data.examples import Example

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Volumes = dict[str, Tensor]


def copy_to_device(values: ArrayLike) -> Tensor:
    """Return `values` as float32 on `DEVICE`, without synchronizing with it."""
    tensor = torch.from_numpy(np.asarray(values, np.float32))
    return tensor.pin_memory().to(DEVICE, non_blocking=True) if DEVICE.type == "cuda" else tensor


def create_device_cache(examples: list[Example]) -> Callable[[Example], tuple[Volumes, Volumes]]:
    """Return a function that gives an example's scans and targets as tensors. It caches up to half a GPU's memory."""
    mean_bytes = np.mean(
        [example.targets["whole"].nbytes * (len(example.scans) + len(example.targets)) for example in examples]
    )

    @lru_cache(int(torch.cuda.mem_get_info()[0] / 2 / mean_bytes) if DEVICE.type == "cuda" else 0)
    def get_tensors(example: Example) -> tuple[Volumes, Volumes]:
        scans = {name: copy_to_device(scan.array) for name, scan in example.scans.items()}
        return scans, {name: copy_to_device(target) for name, target in example.targets.items()}

    return get_tensors


def sample_volumes(volumes: Mapping[str, Tensor], points: Tensor, padding: str = "zeros") -> Volumes:
    """Return volumes of one shape, interpolated linearly at the continuous indices `points`."""
    slab_count = math.gcd(len(points), torch.get_num_threads())  # torch gives each item of a batch one core
    normalized_points = (points.flip(-1) * _get_normalization_scale(next(iter(volumes.values())).shape) - 1).unflatten(
        0, (slab_count, -1)
    )
    interpolate = partial(functional.grid_sample, grid=normalized_points, padding_mode=padding, align_corners=True)
    return {
        name: interpolate(volume.expand(slab_count, 1, -1, -1, -1)).view(points.shape[:-1])
        for name, volume in volumes.items()
    }


def draw_smooth_noise(random: np.random.Generator, shape: tuple[int, ...], scale: float, count: int = 1) -> Tensor:
    """Return `count` fields of about unit variance with a correlation length of `scale` voxels."""
    knots = draw_white_noise(random, (1, count, *(int(size / scale) + 2 for size in shape))) * 1.8
    field: Tensor = functional.interpolate(knots, shape, mode="trilinear", align_corners=True)
    return field[0] if count > 1 else field[0, 0]


def draw_white_noise(random: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
    """Return standard normal noise on `DEVICE`, seeded from `random`."""
    generator = torch.Generator(DEVICE).manual_seed(int(random.integers(2**62)))
    return torch.randn(shape, generator=generator, device=DEVICE)


def apply_box_filter(volume: Tensor) -> Tensor:
    """Return the 3 x 3 x 3 mean of `volume`, shape (k, j, i)."""
    return functional.avg_pool3d(volume[None], 3, 1, 1, count_include_pad=False)[0]


def create_sampling_grid(shape: tuple[int, ...], axes: Array, center: Array) -> Tensor:
    """Return the points, shape (*shape, 3), of a patch at `center` whose steps are the columns of `axes`."""
    k, j, i = (
        copy_to_device(np.outer(np.arange(size) - (size - 1) / 2, step) + center / 3)
        for size, step in zip(shape, axes.T, strict=True)
    )
    return k[:, None, None] + j[:, None] + i


@cache
def _get_normalization_scale(shape: torch.Size) -> Tensor:
    return copy_to_device(2 / (np.array(shape[::-1]) - 1))
