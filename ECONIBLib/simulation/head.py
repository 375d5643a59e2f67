"""Add a skull, a scalp and vessels to a brain, and kinetic parameters to its tumour."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.imaging.resample import resample_parallel_grid
from ECONIBLib.simulation import tissues

LAYERS = (tissues.FLUID, tissues.BONE, tissues.MARROW, tissues.BONE, tissues.MUSCLE, tissues.FAT, tissues.AIR)
LAYER_TOPS_MM = (1.5, 4, 6, 8, 10, 14.5)


@dataclass(frozen=True, eq=False)
class HeadPhantom:
    """A labelled head. The arrays are on the grid of `labels`."""

    labels: Volume  # of `tissues`
    scans: dict[str, Array]  # t2 and flair, free of noise
    tumor: Array  # 1 necrosis, 2 oedema, 3 enhancing
    table: dict[str, Array] = field(default_factory=tissues.create_tissue_table)

    @property
    def tumor_center_mm(self) -> Array:
        """The LPS position of the tumour's centroid, or of the grid's centre without a tumour."""
        inside = np.argwhere(self.tumor)
        return self.labels.grid.to_lps(inside.mean(axis=0)) if len(inside) else self.labels.grid.center_lps_mm


def draw_random_field(random: np.random.Generator, grid: Grid, scale_mm: float) -> Array:
    """Return a Gaussian field on `grid` with unit variance and a correlation length of about `scale_mm`."""
    coarse = grid.with_spacing(scale_mm / 2)
    knots = ndimage.gaussian_filter(random.standard_normal(coarse.shape, np.float32), 0.9, mode="wrap")
    return resample_parallel_grid(Volume(knots / knots.std(), coarse), grid).array


def compute_axes_mm(grid: Grid, origin_mm: Array) -> list[Array]:
    """Return the left, posterior and superior coordinates of an upright grid, shaped to broadcast."""
    first = grid.to_lps((0, 0, 0)) - origin_mm
    steps = np.ix_(*(np.arange(size) * step for size, step in zip(grid.shape, grid.spacing_mm, strict=True)))
    return [(start + offsets).astype(np.float32) for start, offsets in zip(first, steps[::-1], strict=True)]


def build_head(
    brain: Volume,
    tumor: Array,
    random: np.random.Generator,
    scans: dict[str, Array] | None = None,
    sinus_radius_mm: float = 4.5,
) -> HeadPhantom:
    """Return the head around `brain`, which has tissue labels on an upright grid. `scans` are its real images."""
    grid, labels, inside = brain.grid, brain.array.copy(), brain.array > 0
    coarse = resample_parallel_grid(Volume(inside, grid), grid.with_spacing(2.0))
    coarse_brain = ndimage.gaussian_filter(coarse.array, 1.2) > 0.45
    signed_distance = ndimage.distance_transform_edt(~coarse_brain) - ndimage.distance_transform_edt(coarse_brain)
    height_mm = resample_parallel_grid(Volume(2 * ndimage.gaussian_filter(signed_distance, 1), coarse.grid), grid).array
    labels[~inside] = np.array(LAYERS, np.uint8)[np.searchsorted(LAYER_TOPS_MM, height_mm[~inside])]

    left, posterior, superior = compute_axes_mm(grid, coarse.grid.to_lps(np.argwhere(coarse_brain).mean(axis=0)))
    if sinus_radius_mm:
        midline = left**2 + (height_mm - 1) ** 2 < sinus_radius_mm**2
        labels[midline & (superior > -25) & ((posterior > 0) | (superior > 40))] = tissues.SINUS
    artery = ((left + 22) ** 2 + (posterior + 12) ** 2 < 3.2**2) & (height_mm < 0) & (superior < 30)
    artery_level = np.clip((superior + 45) / 12, 0, len(tissues.ARTERY) - 1).astype(int)
    labels[artery] = np.broadcast_to(tissues.ARTERY[artery_level], grid.shape)[artery]

    labels[tumor == 1], labels[tumor == 2] = tissues.NECROSIS, tissues.EDEMA
    levels = [
        np.clip((0.5 + draw_random_field(random, grid, 16)[tumor == 3] / 4) * count, 0, count - 1).astype(int)
        for count in tissues.ENHANCING.shape
    ]
    labels[tumor == 3] = tissues.ENHANCING[tuple(levels)]
    table, texture = tissues.create_tissue_table(), 1 + 0.07 * draw_random_field(random, grid, 6)
    images = {name: table[name].astype(np.float32)[labels] * texture for name in ("t2", "flair")}
    has_real_image = inside & (labels != tissues.SINUS)
    images |= {name: np.where(has_real_image, scan, images[name]) for name, scan in (scans or {}).items()}
    return HeadPhantom(Volume(labels, grid), images, tumor)
