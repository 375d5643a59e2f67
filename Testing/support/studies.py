"""Simulated studies: made-up heads, and heads round the real anatomy of `glioma/`."""

from dataclasses import replace
from functools import cache

import numpy as np

import ECONIBLib
from ECONIBLib.imaging.files import read_volume, write_nrrd
from ECONIBLib.imaging.grid import Volume, find_bounding_box
from ECONIBLib.imaging.resample import resample_volume
from ECONIBLib.imaging.sidecars import write_sidecar
from ECONIBLib.simulation import tissues
from ECONIBLib.simulation.brain import draw_brain
from ECONIBLib.simulation.head import build_head, draw_random_field
from ECONIBLib.simulation.scanner import Exam, scan_head
from Testing.support.shared import get_shared_path

GLIOMAS = ("msd_001", "brats2021_00006", "upenn_00003")
SMALL = {
    "shape": (12, 80, 68),
    "voxel_mm": (5.0, 2.6, 2.6),
    "frames": 30,
    "anatomy_shape": (36, 104, 88),
    "anatomy_voxel_mm": (4.5, 2.0, 2.0),
}
PAPER_SIZE = {
    "shape": (30, 192, 192),
    "voxel_mm": (4.0, 1.2, 1.2),
    "frames": 25,
    "interval_s": 12.0,
    "anatomy_shape": (160, 256, 256),
    "anatomy_voxel_mm": (1.0, 1.0, 1.0),
}


@cache
def create_head(name="made-up", sinus_radius_mm=4.5, tumor_radius_mm=24):
    random = np.random.default_rng(0)
    if name not in GLIOMAS:
        return build_head(*draw_brain(random, tumor_radius_mm), random, None, sinus_radius_mm)
    scans = {
        n: read_volume(get_shared_path(f"data/glioma/{name}/{n}.nii.gz")).reorient_to_lps()
        for n in ("t1", "t2", "flair", "seg")
    }
    box = find_bounding_box(scans["t2"].array > 0)
    grid = scans["t2"].grid.derive([part.stop - part.start + 36 for part in box], [part.start - 18 for part in box])
    t1, t2, flair, tumor = (resample_volume(volume, grid, "nearest").array for volume in scans.values())
    inside = t2 > 0
    t1, t2, flair = (image / np.float32(np.median(image[inside])) for image in (t1, t2, flair))
    labels = np.select(
        [~inside, (t2 > 1.5) & (t1 < 0.8), t1 < 1], [tissues.AIR, tissues.FLUID, tissues.GRAY], tissues.WHITE
    )
    brain = Volume(labels.astype(np.uint8), grid)
    return build_head(brain, tumor.astype(np.uint8), random, {"t2": t2, "flair": flair}, sinus_radius_mm)


def add_scalp_vessels(subject):
    """Return `subject` with enhancing muscle and marrow, and with blood in asymmetric patches of scalp and CSF."""
    random, grid, labels = np.random.default_rng(0), subject.labels.grid, subject.labels.array.copy()
    table = {name: values.copy() for name, values in subject.table.items()}
    for name, muscle, marrow in (("Ktrans", 0.15, 0.1), ("ve", 0.25, 0.2), ("vp", 0.06, 0.06)):
        table[name][[tissues.MUSCLE, tissues.MARROW]] = muscle, marrow
    fine_field, coarse_field = draw_random_field(random, grid, 8), draw_random_field(random, grid, 70)
    labels[np.isin(labels, [tissues.MUSCLE, tissues.FAT]) & (fine_field + 0.6 * coarse_field > 1.2)] = tissues.ARTERY[
        -1
    ]
    labels[(labels == tissues.FLUID) & (fine_field - 0.5 * coarse_field < -0.7)] = tissues.SINUS
    return replace(subject, labels=Volume(labels, grid), table=table)


def select_frames(scans, frames):
    """Return `scans` with the DCE frames of the slice `frames`."""
    times_s = scans.dce.times_s[frames]
    return replace(scans, dce=replace(scans.dce, array=scans.dce.array[frames], times_s=times_s - times_s[0]))


def replace_dce_signal(scans, array):
    return replace(scans, dce=replace(scans.dce, array=array))


def get_failed_checks(result):
    return {check["check"] for check in result.summary["quality"] if not check["passed"]}


def simulate_scans(subject=None, seed=0, **exam):
    return scan_head(subject or create_head(), Exam(**exam), np.random.default_rng(seed))


def write_series(path, series):
    """As NRRD with a BIDS sidecar."""
    write_nrrd(path, series.array if len(series.array) > 1 else series.array[0], series.grid)
    write_sidecar(path, series.protocol, series.times_s, series.time_source if series.times_s is None else "simulated")
    return path


def write_files(folder, scans, anatomy="flair"):
    """Returns the options that name the files."""
    folder.mkdir(parents=True, exist_ok=True)
    return {
        anatomy: write_series(folder / f"{anatomy}.nrrd", scans.anatomy),
        "dce": write_series(folder / "dce.nrrd", scans.dce),
        "vfa": [write_series(folder / f"vfa{n}.nrrd", series) for n, series in enumerate(scans.vfa)],
    }


def write_mask(path, array, grid):
    write_nrrd(path, np.asarray(array, np.uint8), grid)
    return path


def analyze_with_true_mask(folder, scans, out=None, **options):
    """Quicker than the default, for tests of perfusion alone."""
    tumor = resample_volume(scans.truth.tumor, scans.anatomy.grid, "nearest")
    mask = write_mask(folder / "true.nrrd", tumor.array, tumor.grid)
    return ECONIBLib.analyze(out=out, **write_files(folder, scans) | {"tumor_mask": mask, "region": "tumor"} | options)
