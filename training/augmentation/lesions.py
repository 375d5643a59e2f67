"""Modify a patch's lesions in place. Images and targets have shape (k, j, i)."""

from __future__ import annotations

import numpy as np

from training.augmentation.fields import Volumes, apply_box_filter, draw_smooth_noise


def paste_lesion(images: Volumes, targets: Volumes, other_images: Volumes, other_targets: Volumes) -> None:
    """Blend in another patient's tumour with its margin, so that no seam reveals its outline."""
    available = apply_box_filter(targets["brain"]) ** 4 * (1 - targets["whole"])
    fraction = (
        (3 * apply_box_filter(apply_box_filter(other_targets["whole"]))).clamp(max=1)
        * other_targets["brain"]
        * available
    )
    for name, image in images.items():
        image.lerp_(other_images[name], fraction)
    for name in {"whole", "core", "enhancing"} & set(targets) & set(other_targets):
        targets[name] += other_targets[name] * fraction


def change_contrast(random: np.random.Generator, images: Volumes, targets: Volumes) -> None:
    """Scale the contrast of the tumour, and of its core, against the brain."""
    lesion_fractions = [
        (2 * apply_box_filter(targets[name])).clamp(max=1) for name in ("whole", "core") if name in targets
    ]
    for image in images.values():
        for fraction in lesion_fractions:
            image += fraction * (image - 1) * random.uniform(-0.33, 0.3)
        image.clamp_(min=0)


def add_white_matter_lesions(random: np.random.Generator, images: Volumes, targets: Volumes) -> None:
    """Add small hyperintensities that are not tumour, as in ageing and multiple sclerosis."""
    spots = draw_smooth_noise(random, targets["whole"].shape, random.uniform(2, 3.5)) - random.uniform(2, 2.8)
    first = next(iter(images.values()))
    spots = (spots * 3).clamp(0, 1) * ((first - 0.95).abs() < 0.2) * (1 - targets["whole"])
    for name, image in images.items():
        image += spots * (random.uniform(0.3, 0.9) if name in ("t2", "flair") else -0.15)
