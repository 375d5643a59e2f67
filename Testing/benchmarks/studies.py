"""The simulated DICOM studies that the benchmarks time."""

from dataclasses import replace

import numpy as np

from ECONIBLib.imaging.series import AcquisitionParameters
from ECONIBLib.simulation.files import create_series_instances, create_study_instances, write_instances
from ECONIBLib.simulation.imperfections import Imperfections
from Testing.support.studies import PAPER_SIZE, SMALL, create_head, simulate_scans

CLINICAL_SIZE = {
    "shape": (16, 256, 256),
    "voxel_mm": (5.0, 0.9, 0.9),
    "frames": 65,
    "interval_s": 4.8,
    "snr": 20.0,
    "drift": (2.0, 1.5),
    "moved_between": (2.0, 1.5),
    "imperfections": Imperfections(b1_range=(0.85, 1.15), receive_bias=0.1),
}
THICK_SLICES = {"anatomy_shape": (32, 384, 384), "anatomy_voxel_mm": (5.0, 0.6, 0.6)}
THIN_SLICES = {name: PAPER_SIZE[name] for name in THICK_SLICES}


def write_paper_study(directory, seed=41):
    """T2, three flip angles and 25 frames of 30 x 192 x 192."""
    scans = simulate_scans(seed=seed, anatomy="t2", **PAPER_SIZE)
    write_instances(directory, create_study_instances(scans, directory.name))
    return scans


def write_large_study(directory, seed=13):
    """T2, three flip angles and 130 frames of 30 x 256 x 256, with motion. Return their size in GB as float32."""
    exam = CLINICAL_SIZE | {"shape": (30, 256, 256), "voxel_mm": (4.0, 0.9, 0.9), "frames": 130, "interval_s": 2.5}
    scans = simulate_scans(seed=seed, anatomy="t2", **exam, **THICK_SLICES)
    write_instances(directory, create_study_instances(scans, directory.name))
    return 4e-9 * sum(series.array.size for series in (scans.dce, scans.anatomy, *scans.vfa))


def write_clinical_study(directory, seed=42):
    """Four sequences, three flip angles and 65 frames of 16 x 256 x 256, with motion, B1 and noise."""
    head, key = create_head(), directory.name
    scans = simulate_scans(head, seed, anatomy="t2", **CLINICAL_SIZE, **THICK_SLICES)
    write_instances(directory, create_study_instances(scans, key))
    small_exam = SMALL | {"moved_between": CLINICAL_SIZE["moved_between"]}
    flair = simulate_scans(head, seed, **small_exam | THICK_SLICES).anatomy
    write_instances(directory, create_series_instances(flair, 20, "FLAIR", key))
    leak = head.table["ve"] * np.minimum(head.table["Ktrans"] / 0.05, 1) + head.table["vp"]
    for number, description, agent_mM in ((1, "T1 MPRAGE", 0 * leak), (21, "T1 MPRAGE post contrast", 0.8 * leak)):
        signal = 2.2 * head.table["m0"] * -np.expm1(-0.6 * (1000 / head.table["t1_ms"] + 5 * agent_mM))
        t1_head = replace(head, scans={"t1": signal.astype(np.float32)[head.labels.array]})
        series = simulate_scans(t1_head, seed, anatomy="t1", **small_exam | THIN_SLICES).anatomy
        series = replace(series, protocol=AcquisitionParameters(8.0, 3.0, 12, 3.0))
        write_instances(directory, create_series_instances(series, number, description, key))
    return scans
