"""Degrade a scan in one known way, for evaluation."""

from __future__ import annotations

import numpy as np

from ECONIBLib.imaging.grid import Array, Volume, find_bounding_box
from ECONIBLib.imaging.resample import resample_parallel_grid, resample_volume
from ECONIBLib.segmentation.noise import estimate_tissue_level
from ECONIBLib.simulation import tissues
from ECONIBLib.simulation.head import build_head

SCALP_MM = 18


def thicken_slices(scan: Volume, slice_mm: float) -> Volume:
    """Return `scan` averaged to axial slices of at least `slice_mm`."""
    reoriented = scan.reorient_to_lps()
    return resample_parallel_grid(
        reoriented, reoriented.grid.with_spacing(np.maximum(reoriented.grid.spacing_mm, (slice_mm, 0, 0)))
    )


def add_simulated_skull(scans: dict[str, Volume], random: np.random.Generator) -> dict[str, Volume]:
    """Return T2 and FLAIR inside the simulator's skull and scalp, which training never uses."""
    first = next(iter(scans.values())).reorient_to_lps()
    box, margin = find_bounding_box(first.array > 0), np.ceil(SCALP_MM / first.grid.spacing_mm).astype(int)
    starts, stops = np.array([(part.start, part.stop) for part in box]).T
    grid = first.grid.derive(stops - starts + 2 * margin, starts - margin)
    inside = resample_volume(first, grid, "nearest").array > 0
    images: dict[str, Array] = {
        name: resample_volume(scans[name], grid, "nearest").array for name in ("t2", "flair") if name in scans
    }
    images = {name: image / np.float32(np.median(image[inside])) for name, image in images.items()}
    brain = Volume(np.uint8(tissues.WHITE) * inside, grid)
    head = build_head(brain, np.zeros(grid.shape, np.uint8), random, images)
    return {name: add_noise(Volume(head.scans[name], grid), "rician", 30, random) for name in images}


def add_noise(scan: Volume, noise_type: str, snr: float, random: np.random.Generator) -> Volume:
    """Return `scan` with Gaussian or Rician noise of its tissue level over `snr`, or replaced by uniform noise."""
    clean = np.nan_to_num(scan.array).astype(np.float32)
    level = estimate_tissue_level(clean)
    if noise_type == "uniform":
        return Volume(2 * level * random.random(clean.shape, np.float32), scan.grid)
    real = clean + level / snr * random.standard_normal(clean.shape, np.float32)
    if noise_type == "rician":
        real = np.hypot(real, level / snr * random.standard_normal(clean.shape, np.float32))
    return Volume(real, scan.grid)
