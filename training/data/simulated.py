"""Simulated cases: with Ktrans and ve maps, which no labelled real case has, or with the four sequences."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

import ECONIBLib
from ECONIBLib.imaging.files import write_nrrd
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.resample import resample_parallel_grid, resample_volume
from ECONIBLib.simulation import tissues
from ECONIBLib.simulation.brain import draw_brain
from ECONIBLib.simulation.files import create_study_instances, write_instances
from ECONIBLib.simulation.head import build_head
from ECONIBLib.simulation.scanner import Exam, scan_head

EXAM = Exam(
    shape=(16, 80, 68),
    voxel_mm=(5.0, 2.6, 2.6),
    frames=30,
    anatomy_shape=(54, 104, 88),
    anatomy_voxel_mm=(3.0, 2.0, 2.0),
)


def write_perfusion_case(directory: Path, seed: int) -> None:
    """Write FLAIR, the maps fitted to the simulated DCE series, and the true labels, on one grid."""
    random = np.random.default_rng(seed)
    brain, tumor = draw_brain(random, random.uniform(15, 27), 1.6)
    if random.random() < 0.5:
        brain, tumor = Volume(brain.array[..., ::-1], brain.grid), tumor[..., ::-1]
    scans = scan_head(build_head(brain, tumor, random), EXAM, random)
    grid = scans.anatomy.grid
    directory.mkdir(parents=True)
    write_nrrd(directory / "flair.nrrd", scans.anatomy.array[0], grid)
    write_nrrd(directory / "seg.nrrd", resample_volume(scans.truth.tumor, grid, "nearest").array, grid)
    with tempfile.TemporaryDirectory() as study:
        write_instances(Path(study), create_study_instances(scans, str(seed)))
        result = ECONIBLib.analyze(study, tumor_mask=directory / "seg.nrrd", motion="none")
    for name in ("Ktrans", "ve"):
        write_nrrd(directory / f"{name}.nrrd", resample_volume(result.maps[name], grid, "nearest", np.nan).array, grid)


def write_anatomy_case(directory: Path, seed: int) -> None:
    """Write the four sequences and the labels of a skull-stripped simulated brain. Every third has no tumour."""
    random = np.random.default_rng([seed, 1])  # distinct from the seeds of the demo and the tests
    brain, tumor = draw_brain(random, random.uniform(9, 28) if seed % 3 else 0)
    head = build_head(brain, tumor, random, sinus_radius_mm=0)
    table, labels = head.table, head.labels.array
    agent_mM = np.where(np.isin(np.arange(len(table["vp"])), tissues.ENHANCING), 1.2 * table["ve"], table["vp"])
    images = dict(head.scans)
    for name, r1_per_s in (("t1", 1000 / table["t1_ms"]), ("t1c", 1000 / table["t1_ms"] + 4 * agent_mM)):
        images[name] = (table["m0"] * (1 - np.exp(-0.5 * r1_per_s))).astype(np.float32)[labels]
    directory.mkdir(parents=True)
    write_nrrd(directory / "seg.nrrd", tumor, brain.grid)
    for name, image in images.items():
        coarse = resample_parallel_grid(Volume(image, brain.grid), brain.grid.with_spacing(random.uniform(1.25, 1.8)))
        noise = random.normal(0, 0.025 * np.median(image[brain.array > 0]), image.shape).astype(np.float32)
        write_nrrd(
            directory / f"{name}.nrrd",
            np.abs(resample_parallel_grid(coarse, brain.grid).array + noise) * (brain.array > 0),
            brain.grid,
        )
