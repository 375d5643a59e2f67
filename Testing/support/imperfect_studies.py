"""Simulated subjects from population ranges, each scanned with one named imperfection or with all at random."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ECONIBLib.simulation.imperfections import Imperfections
from ECONIBLib.simulation.population import draw_circulation, draw_clinical_exam, draw_subject
from ECONIBLib.simulation.scanner import Exam, scan_head
from Testing.support.studies import write_mask

# The anatomical scan only carries the true mask.
EXAM = Exam(
    shape=(16, 112, 96), voxel_mm=(4.0, 2.0, 2.0), anatomy_shape=(40, 104, 88), anatomy_voxel_mm=(4.0, 2.0, 2.0)
)


def find_peak_frame(exam):
    return int(exam.circulation.sinus_mM(exam.interval_s * np.arange(exam.frames)).argmax())


def draw_corrupt_frames(exam, random):
    peak = find_peak_frame(exam)
    others = [peak + 1, int(random.integers(peak + 2, exam.frames))] if random.random() < 0.5 else [1, peak + 12]
    return {index: float(random.choice([0, 0.5])) for index in [peak, *others]}


def draw_wrong_angle(exam, random):
    index, other_index = random.choice(len(exam.vfa_deg), 2, replace=False)
    return {int(index): exam.vfa_deg[other_index] if random.random() < 0.5 else 2 * exam.vfa_deg[index]}


# By name: the limit of the regional Ktrans error, and a function that returns the fields of `Imperfections` or `Exam`.
CONDITIONS = {
    "ideal": (0.05, lambda exam, random: {"receive_bias": 0}),
    "b1": (0.1, lambda exam, random: {"b1_range": (0.85, 1.2)}),
    "vfa_gain": (0.15, lambda exam, random: {"vfa_gains": {int(random.integers(3)): 2 ** random.uniform(-1, 1)}}),
    "vfa_label": (0.15, lambda exam, random: {"vfa_actual_deg": draw_wrong_angle(exam, random)}),
    "no_vfa": (0.2, lambda exam, random: {"vfa_deg": ()}),
    "snr_8": (0.15, lambda exam, random: {"snr": 8}),
    "preload": (0.15, lambda exam, random: {"preload_dose": random.choice([0.1, 0.25, 0.5])}),
    "preload_after_vfa": (0.15, lambda exam, random: {"preload_dose": 0.5, "vfa_timing": "before preload"}),
    "full_preload": (0.25, lambda exam, random: {"preload_dose": 1}),
    "vfa_after_contrast": (0.25, lambda exam, random: {"vfa_timing": "after DCE"}),
    "t2_star": (0.1, lambda exam, random: {"blood_r2_star": 40, "tissue_r2_star": 40, "te_ms": random.choice([2, 4])}),
    "mild_t2_star": (0.1, lambda exam, random: {"blood_r2_star": 10, "tissue_r2_star": 10, "te_ms": 3}),
    "corrupt_frames": (0.1, lambda exam, random: {"frame_gains": draw_corrupt_frames(exam, random)}),
    "gain_step": (0.1, lambda exam, random: {"gain_step": (int(random.integers(3, 45)), random.choice([0.8, 1.2]))}),
    "loose_mask": (0.1, lambda exam, random: {}),
    "shifted_mask": (0.1, lambda exam, random: {}),
    "partial_volume": (0.2, lambda exam, random: {"sinus_fraction": 0.65}),
}  # fmt: skip


def simulate_condition(name, head, seed, exam=EXAM):
    """Return the scans of a random subject with a receive bias, the default haematocrit and the condition `name`."""
    random = np.random.default_rng([seed, *name.encode()])
    exam = replace(exam, circulation=replace(draw_circulation(random), hematocrit=0.45))
    values = {"receive_bias": 0.1} | CONDITIONS[name][1](exam, random)
    exam_values = {key: values.pop(key) for key in list(values) if hasattr(exam, key)}
    exam = replace(exam, imperfections=Imperfections(**values), **exam_values)
    return scan_head(draw_subject(head, random), exam, random)


def simulate_clinical_study(head, seed):
    random = np.random.default_rng(seed)
    exam = draw_clinical_exam(EXAM, random)
    return scan_head(draw_subject(head, random), exam, random), exam


def write_painted_vessel(path, scans, name):
    """Return the options for the condition `name`: a brush's mask of the sinus, or its core 4 mm to the left."""
    sinus, grid = scans.truth.sinus, scans.dce.grid
    if name == "loose_mask":
        return {"vif_mask": write_mask(path, ndimage.binary_dilation(sinus > 0.3, np.ones((1, 3, 3))), grid)}
    if name == "shifted_mask":
        return {"vif_mask": write_mask(path, np.roll(sinus > 0.9, round(4 / grid.spacing_mm[2]), axis=2), grid)}
    return {}
