"""A synthetic brain with a glioblastoma."""

from __future__ import annotations

import numpy as np

from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.simulation.head import compute_axes_mm, draw_random_field
from ECONIBLib.simulation.tissues import AIR, FLUID, GRAY, NUCLEUS, WHITE

FIELD_MM = (164, 208, 176)


def draw_brain(
    random: np.random.Generator, tumor_radius_mm: float = 24, voxel_mm: float = 1.25
) -> tuple[Volume, Array]:
    """Return the tissue labels, and on the same grid the tumour's: 1 necrosis, 2 oedema, 3 enhancing."""
    matrix = np.diag([voxel_mm] * 3 + [1.0])
    matrix[:3, 3] = -np.array(FIELD_MM[::-1]) / 2
    grid = Grid(tuple(round(size / voxel_mm) for size in FIELD_MM), matrix)
    left, posterior, superior = compute_axes_mm(grid, np.zeros(3))
    radius = np.sqrt((left / (66 + posterior / 14)) ** 2 + (posterior / 85) ** 2 + (superior / 62) ** 2)
    radius += 0.008 * draw_random_field(random, grid, 40)
    sulcus_distance = np.abs(draw_random_field(random, grid, 12))  # its zero surface gives the sulci
    labels = np.full(grid.shape, WHITE, np.uint8)
    fissure = (np.abs(posterior) > 34) | (superior > 20)
    labels[
        (radius > 0.95) | (sulcus_distance < np.clip(5 * (radius - 0.66), 0, 0.6)) | (fissure & (np.abs(left) < 4))
    ] = GRAY
    labels[((np.abs(left) - 18) / 10) ** 2 + (posterior / 20) ** 2 + ((superior + 8) / 11) ** 2 < 1] = NUCLEUS
    labels[(sulcus_distance < np.clip(radius - 0.78, 0, 0.11)) | (fissure & (np.abs(left) < 0.9))] = FLUID
    labels[
        ((np.abs(left) - 6 - posterior**2 / 90) / 4.5) ** 2
        + (posterior / 32) ** 2
        + ((superior - 9 + posterior**2 / 130) / 7) ** 2
        < 1
    ] = FLUID
    labels[radius > 1] = AIR

    tumor = np.zeros(grid.shape, np.uint8)
    if tumor_radius_mm:
        x, y, z = np.array([34, 14, 12]) + random.uniform(-4, 4, 3)
        tumor_distance = np.sqrt((left - x) ** 2 + ((posterior - y) / 1.2) ** 2 + (superior - z) ** 2) / tumor_radius_mm
        core_distance = tumor_distance + 0.05 * draw_random_field(random, grid, 12)
        tumor[tumor_distance + 0.08 * draw_random_field(random, grid, 16) < 1] = 2
        tumor[core_distance < 0.7], tumor[core_distance < 0.33] = 3, 1
        tumor[radius > 0.97] = 0
    return Volume(labels, grid), tumor
