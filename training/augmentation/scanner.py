"""Simulate another scanner's acquisition of a patch, shape (k, j, i)."""

from __future__ import annotations

from typing import cast

import numpy as np
import torch
from torch import Tensor

from ECONIBLib.imaging.grid import Array
from ECONIBLib.imaging.resample import compute_axis_weights
from ECONIBLib.segmentation.preprocessing import NormalizedChannel
from training.augmentation.fields import apply_box_filter, copy_to_device, draw_smooth_noise, draw_white_noise


def augment_acquisition(
    random: np.random.Generator,
    image: Tensor,
    robust_std: float,
    voxel_mm: float,
    adds_noise: bool,
    is_dce_frame: bool = False,
) -> NormalizedChannel:
    """Return `image` with random contrast, bias field, blur, slice thickness and noise."""
    dark, bright = np.exp(random.normal(0, 0.17) + random.normal(0, 0.14, 2))  # exponents below and above the median
    image = image.clamp(min=0)
    image = torch.where(image < 1, image**dark, image**bright)
    bias = random.uniform(0, 0.12) * draw_smooth_noise(random, image.shape, 80 / voxel_mm) + random.normal(0, 0.06)
    if random.random() < 0.3:
        bias += random.uniform(0, 0.35) * robust_std * draw_smooth_noise(random, image.shape, 20 / voxel_mm)
    image = image * bias.exp()
    if random.random() < 0.5:
        image = image.lerp(apply_box_filter(image), random.uniform(-0.6, 0.6)).clamp(min=0)
    if is_dce_frame:
        image = image.lerp(apply_box_filter(image), random.uniform(0, 1) / voxel_mm)
    if is_dce_frame or random.random() < 0.25:
        image = _thicken_slices(random, image, random.uniform(3, 7) / voxel_mm)
    noise = random.exponential(0.1 / voxel_mm) if adds_noise and random.random() < 0.4 else 0
    if noise:
        image = (image + noise * draw_white_noise(random, image.shape)).abs()
    robust_std = np.hypot((dark + bright) / 2 * robust_std, noise) * np.exp(random.normal(0, 0.17))
    return NormalizedChannel(cast(Array, image), float(robust_std))


def perturb_secondary_scan(random: np.random.Generator, image: Tensor) -> Tensor:
    """Return `image` with occasional misregistration or reduced coverage."""
    if random.random() < 0.2:
        image = image.lerp(image.roll(int(random.choice([-1, 1])), int(random.integers(3))), random.uniform(0, 0.7))
    if random.random() < 0.04:
        cut = random.integers(1, len(image) // 3)
        image[np.s_[:cut] if random.random() < 0.5 else np.s_[-cut:]] = 0
    return image


def crop_to_slab(random: np.random.Generator, image: Tensor, voxel_mm: float) -> None:
    """Set `image`, shape (k, j, i), to zero outside an axial slab of 60 to 160 mm near its center."""
    center = (len(image) + random.uniform(-30, 30) / voxel_mm) / 2
    half_thickness = random.uniform(30, 80) / voxel_mm
    image[: max(round(center - half_thickness), 0)] = 0
    image[round(center + half_thickness) :] = 0


def _thicken_slices(random: np.random.Generator, image: Tensor, step: float) -> Tensor:
    axis = int(random.choice(3, p=[0.8, 0.1, 0.1]))
    size = image.shape[axis]
    centers = np.arange(random.uniform(-0.5, 0.5) * step, size + step / 2, step)
    downsampling = compute_axis_weights(size, centers, step * random.uniform(0.75, 1))
    upsampling = compute_axis_weights(len(centers), (np.arange(size) - centers[0]) / step, 1)
    return (image.movedim(axis, -1) @ copy_to_device(upsampling @ downsampling).T).movedim(-1, axis)
