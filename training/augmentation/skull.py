"""Add a skull to a stripped brain: a real one from a donor, or a synthetic one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ECONIBLib.imaging.grid import Array
from training.augmentation.fields import Volumes, copy_to_device, draw_smooth_noise, sample_volumes

DIRECTION_RESOLUTION = 16  # the table of radii has this many cells from its centre to a face
GAP_STRIDE = 3
CSF_LEVELS = {"t2": (1.8, 3.8), "flair": (0.0, 0.5), "t1": (0.1, 0.5), "t1c": (0.1, 0.6)}
FALLBACK_CHANNELS = {"t2": "flair", "t1c": "t1"}  # for a sequence that a donor lacks


@dataclass(frozen=True, eq=False)
class Surface:
    """A brain's surface in voxels, as a radius for each direction from its centre."""

    center: Tensor
    radii: Tensor  # a cube whose cell in each direction holds the radius in that direction
    gap: Tensor  # no more than the distance to the brain, at every `GAP_STRIDE`th voxel

    def sample_radius(self, directions: Tensor) -> Tensor:
        """Return the radius along the unit vectors `directions`, shape (..., 3)."""
        return sample_volumes({"radius": self.radii}, (directions + 1) * DIRECTION_RESOLUTION, "border")["radius"]


def find_surface(brain: Array) -> Surface:
    """Return the surface of the brain fractions `brain`, shape (k, j, i)."""
    coarse = brain[::GAP_STRIDE, ::GAP_STRIDE, ::GAP_STRIDE]
    center = copy_to_device(ndimage.center_of_mass(coarse)) * GAP_STRIDE
    cube = np.moveaxis(np.indices([2 * DIRECTION_RESOLUTION + 1] * 3), 0, -1) - DIRECTION_RESOLUTION
    directions = copy_to_device(cube / np.maximum(np.linalg.norm(cube, axis=-1, keepdims=True), 1))
    radii, volumes = copy_to_device(np.zeros(cube.shape[:3])), {"brain": copy_to_device(brain)}
    for steps in copy_to_device(np.arange(1, max(brain.shape) * 2 // 3)).split(32):
        points = center + directions * steps[:, None, None, None, None]
        inside = sample_volumes(volumes, points.flatten(0, 1))["brain"].view(points.shape[:-1]) > 0.5
        radii = torch.maximum(radii, (inside * (steps[:, None, None, None] + 0.5)).amax(0))
    gap = (ndimage.distance_transform_edt(coarse < 0.5) - 1) * GAP_STRIDE
    return Surface(center, copy_to_device(ndimage.gaussian_filter(radii.cpu().numpy(), 0.7)), copy_to_device(gap))


def draw_extracranial_tissue(
    random: np.random.Generator,
    points: Tensor,
    surface: Surface,
    donor: tuple[Volumes, Surface] | None,
    channels: list[str],
    spacing_mm: float,
) -> Volumes:
    """Return each channel's extracranial intensity at `points`, shape (k, j, i, 3)."""
    offsets = points - surface.center
    distance = offsets.square().sum(-1).sqrt() + 1e-3
    directions = offsets / distance[..., None]
    gap = sample_volumes({"gap": surface.gap}, points / GAP_STRIDE, "border")["gap"]
    height = torch.maximum(distance - surface.sample_radius(directions), gap)
    height *= (random.uniform(-0.3, 0.3) + 0.12 * draw_smooth_noise(random, height.shape, 20)).exp()
    if donor is None:
        return _draw_synthetic_head(random, height * spacing_mm, directions[..., 0], channels)
    scans, donor_surface = donor
    donor_radius = donor_surface.sample_radius(directions) + height.clamp(min=0) + random.uniform(0, 2.4) / spacing_mm
    sources = {
        n: scans[next(m for m in (n, FALLBACK_CHANNELS.get(n), "flair", "t2", "t1") if m in scans)] for n in channels
    }
    images = sample_volumes(sources, donor_surface.center + directions * donor_radius[..., None])
    images = {name: image ** random.uniform(0.7, 1.5) * random.uniform(0.6, 1.7) for name, image in images.items()}
    if "t2" in images and "t2" not in scans:  # the donor's CSF is dark
        csf_fraction = (random.uniform(0, 3.5) - height * spacing_mm).clamp(0, 1)
        images["t2"] = images["t2"] + csf_fraction * (random.uniform(*CSF_LEVELS["t2"]) - images["t2"])
    return images


def _draw_synthetic_head(
    random: np.random.Generator, height_mm: Tensor, upward: Tensor, channels: list[str]
) -> Volumes:
    """Return layers of CSF, bone, marrow, muscle and fat above, and random soft tissue and eyes below."""
    edges = np.cumsum(random.uniform([0.1, 1, 0.5, 1, 0.1, 2], [3, 4, 5, 3, 4, 8]))
    shape = height_mm.shape
    below = (-3 * upward - 0.6).clamp(0, 1) * (random.random() < 0.7)
    face = (height_mm > edges[1]) & (height_mm < below * random.uniform(30, 90))
    tissues = draw_smooth_noise(random, shape, random.uniform(4, 9))
    solid, fatty = ((tissues + 1.5) / 0.7).clamp(0, 1), ((tissues - 0.4) / 0.8).clamp(0, 1)
    eyes = face & (draw_smooth_noise(random, shape, 11) > 1.3)
    profile_heights_mm = np.arange(0, 40, 0.25)
    profile_index = (height_mm * 4).clamp(0, len(profile_heights_mm) - 1).long()
    images = {}
    for name in channels:
        fluid, fat = random.uniform(*CSF_LEVELS[name]), random.uniform(0.3, 3.5)
        bone, muscle = random.uniform(0, 0.25), random.uniform(0.2, 1)
        levels = np.array([fluid, bone, fat * random.uniform(0.05, 0.8), bone, muscle, fat, 0])
        profile = copy_to_device(ndimage.gaussian_filter1d(levels[np.searchsorted(edges, profile_heights_mm)], 2.5))
        image = torch.where(face, muscle * solid + (fat - muscle) * fatty, profile[profile_index]).masked_fill(
            eyes, fluid
        )
        images[name] = image * (random.uniform(0, 0.3) * draw_smooth_noise(random, shape, 3)).exp()
    return images
