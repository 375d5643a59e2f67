"""Simulate structures that resemble a glioma and are none. Each function modifies a patch in place.

Images and targets have shape (k, j, i); intensities are relative to the brain's median. Positions have shape
(k, j, i, 3), in mm along the case's (k, j, i) axes.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ECONIBLib.imaging.grid import Array
from training.augmentation.fields import Volumes, apply_box_filter, copy_to_device, draw_smooth_noise

TUMOR_TARGETS = ("whole", "core", "enhancing")
NUCLEUS_CONTRAST = {"t2": (0.1, 0.6), "flair": (0.05, 0.35), "t1": (-0.3, 0.0), "t1c": (-0.25, 0.0)}
CAP_CONTRAST = {"t2": (0.3, 0.9), "flair": (0.3, 0.9), "t1": (-0.25, -0.05), "t1c": (-0.25, -0.05)}


def add_cavity(
    random: np.random.Generator,
    images: Volumes,
    targets: Volumes,
    offsets_mm: Tensor,
    center_mm: Array,
    csf_t2: float,
    is_total_resection: bool,
) -> None:
    """Resect around `center_mm`, from which `offsets_mm` is measured, usually with a corridor to the cortex."""
    radius_mm = random.uniform(8, 25)
    depth_mm = _compute_blob_depth_mm(random, offsets_mm, radius_mm)
    if random.random() < 0.85:
        outward = center_mm + random.normal(0, 10, 3) + [10, 0, 0]
        axis = copy_to_device(outward / np.linalg.norm(outward))
        along_mm = (offsets_mm * axis).sum(-1, keepdim=True).clamp(min=0)
        corridor_mm = _compute_blob_depth_mm(random, offsets_mm - along_mm * axis, radius_mm * random.uniform(0.3, 1))
        depth_mm = torch.maximum(depth_mm, corridor_mm)
    fraction = (depth_mm / random.uniform(1.5, 4.5) + 0.5).clamp(0, 1)
    if "core" in targets and is_total_resection:
        fraction = torch.maximum(fraction, (4 * apply_box_filter(apply_box_filter(targets["core"])) - 0.4).clamp(0, 1))
    fraction *= targets["brain"]
    if "t1c" in images and random.random() < 0.5:  # the thin enhancement of a healing wall
        wall = (2 * apply_box_filter(fraction)).clamp(max=1) * targets["brain"]
        images["t1c"] += wall * (random.uniform(0.1, 0.6) + 0.2 * draw_smooth_noise(random, fraction.shape, 10)).clamp(
            min=0
        )
    _fill_with_fluid(random, images, fraction, csf_t2, is_proteinaceous=random.random() < 0.25)
    for name in set(TUMOR_TARGETS) & set(targets):
        targets[name] *= 1 - fraction
    targets["cavity"] = fraction


def add_cyst(random: np.random.Generator, images: Volumes, targets: Volumes, offsets_mm: Tensor, csf_t2: float) -> None:
    """Add a CSF-filled cyst at the origin of `offsets_mm`, clear of the tumour."""
    fraction = (_compute_blob_depth_mm(random, offsets_mm, random.uniform(4, 14)) / 2 + 0.5).clamp(0, 1)
    fraction *= targets["brain"] * (1 - 8 * apply_box_filter(apply_box_filter(targets["whole"]))).clamp(min=0)
    _fill_with_fluid(random, images, fraction, csf_t2, is_proteinaceous=False)


def add_bright_nuclei(random: np.random.Generator, images: Volumes, targets: Volumes, positions_mm: Tensor) -> None:
    """Brighten a symmetric pair of ellipsoids in the deep grey matter. The origin is the brain's center."""
    center_mm = copy_to_device(random.uniform([-14, -18, 10], [4, 8, 27]))
    radii_mm = copy_to_device(random.uniform([7, 10, 5], [14, 23, 12]))
    mirrored_mm = torch.cat([positions_mm[..., :2], positions_mm[..., 2:].abs()], -1)
    radius = ((mirrored_mm - center_mm) / radii_mm).square().sum(-1).sqrt()
    _add_contrast(random, images, targets, ((1 - radius) * random.uniform(3, 10)).clamp(0, 1), NUCLEUS_CONTRAST)


def add_periventricular_caps(
    random: np.random.Generator, images: Volumes, targets: Volumes, positions_mm: Tensor
) -> None:
    """Add confluent white matter disease along the lateral ventricles. The origin is the brain's center."""
    is_csf = images["flair"] < 0.5 if "flair" in images else images["t2"] > 1.9
    is_central = ((positions_mm - copy_to_device([10, 0, 0])) / copy_to_device([24, 52, 32])).square().sum(-1) < 1
    ventricles = is_csf * is_central * (1 - 4 * apply_box_filter(targets["whole"])).clamp(min=0)
    margin = apply_box_filter(ventricles)
    for _ in range(random.integers(1, 5)):
        margin = apply_box_filter(margin)
    width = (random.uniform(1.2, 2.6) + 0.8 * draw_smooth_noise(random, margin.shape, 9)).exp()
    _add_contrast(random, images, targets, (margin * width - 0.3).clamp(0, 1), CAP_CONTRAST)


def _compute_blob_depth_mm(random: np.random.Generator, offsets_mm: Tensor, radius_mm: float) -> Tensor:
    """Return the signed depth below the surface of a randomly deformed ellipsoid."""
    distance_mm = (offsets_mm * copy_to_device(np.exp(random.normal(0, 0.2, 3)))).square().sum(-1).sqrt()
    roughness = random.uniform(0.03, 0.18) * draw_smooth_noise(random, distance_mm.shape, random.uniform(7, 16))
    return radius_mm * (1 + roughness) - distance_mm


def _fill_with_fluid(
    random: np.random.Generator, images: Volumes, fraction: Tensor, csf_t2: float, is_proteinaceous: bool
) -> None:
    """Protein and blood products keep FLAIR from suppressing a fluid, and shorten its T1."""
    t1_level = random.uniform(0.35, 0.75) if is_proteinaceous else random.uniform(0.2, 0.5)
    levels = {
        "t2": csf_t2 * random.uniform(0.88, 1.1),
        "flair": random.uniform(0.6, 1.9) if is_proteinaceous else random.uniform(0.1, 0.6),
        "t1": t1_level,
        "t1c": t1_level * random.uniform(0.9, 1.15),
    }
    debris = random.uniform(0, 0.15 if is_proteinaceous else 0.05) * draw_smooth_noise(random, fraction.shape, 5)
    for name, image in images.items():
        noise = random.uniform(0, 0.06) * draw_smooth_noise(random, fraction.shape, 1.5)
        image.lerp_((levels[name] * (1 - debris.abs()) + noise).abs(), fraction)


def _add_contrast(
    random: np.random.Generator,
    images: Volumes,
    targets: Volumes,
    fraction: Tensor,
    contrast_ranges: dict[str, tuple[float, float]],
) -> None:
    """Scale the normal parenchyma under `fraction`; tumour and CSF stay as they are."""
    first_image = next(iter(images.values()))
    fraction = fraction * (1 - targets["whole"]) * ((0.5 - (first_image - 1).abs()) * 5).clamp(0, 1)
    for name, image in images.items():
        image *= 1 + fraction * random.uniform(*contrast_ranges[name])
