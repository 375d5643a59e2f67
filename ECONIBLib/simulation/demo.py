"""The demo study."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ECONIBLib.simulation.brain import draw_brain
from ECONIBLib.simulation.files import create_study_instances, write_instances
from ECONIBLib.simulation.head import build_head
from ECONIBLib.simulation.population import TYPICAL_IMPERFECTIONS, draw_subject
from ECONIBLib.simulation.scanner import Exam, Truth, scan_head


def write_demo_study(directory: Path, seed: int = 0) -> Truth:
    """Write a simulated study into `directory` as DICOM files, and return its truth."""
    random = np.random.default_rng(seed)
    head = draw_subject(build_head(*draw_brain(random), random), random)
    scans = scan_head(head, Exam(imperfections=TYPICAL_IMPERFECTIONS), random)
    write_instances(directory, create_study_instances(scans, f"demo {seed}"))
    (directory / "README.txt").write_text("A simulated study. It shows no real person.\n", encoding="utf-8")
    return scans.truth
