"""Subjects and exams drawn from population ranges, so that no estimator is given its own prior."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ECONIBLib.imaging.grid import Volume
from ECONIBLib.simulation import tissues
from ECONIBLib.simulation.circulation import Circulation
from ECONIBLib.simulation.head import HeadPhantom, draw_random_field
from ECONIBLib.simulation.imperfections import Imperfections
from ECONIBLib.simulation.scanner import Exam

WHITE_T1_VARIATION = 0.03  # standard deviation between regions of one brain, relative
TYPICAL_IMPERFECTIONS = Imperfections(
    b1_range=(0.86, 1.16), receive_bias=0.12, blood_r2_star=12, tissue_r2_star=8, dce_gain=0.9, signal_drift=0.005
)


def draw_subject(head: HeadPhantom, random: np.random.Generator) -> HeadPhantom:
    """Return `head` with an individual's T1, proton density and vp at 3 T, and regional white matter T1."""
    table, uniform = {name: values.copy() for name, values in head.table.items()}, random.uniform
    t1_ms, gray, blood = table["t1_ms"], [tissues.GRAY, tissues.NUCLEUS], [tissues.SINUS, *tissues.ARTERY]
    white, white_t1_ms = [tissues.WHITE, *tissues.WHITE_LEVELS], uniform(830, 1100)
    z_scores = np.linspace(-2, 2, len(tissues.WHITE_LEVELS))
    t1_ms[white] = white_t1_ms * (1 + WHITE_T1_VARIATION * np.append(0, z_scores))
    t1_ms[gray] *= white_t1_ms / tissues.WHITE_T1_MS * uniform(0.92, 1.05)
    t1_ms[blood], t1_ms[tissues.EDEMA] = uniform(1500, 1900), uniform(1350, 1850)
    t1_ms[tissues.ENHANCING] = uniform(1450, 2050)
    intercept, slope_ms = random.normal((0.86, 520), (0.015, 30))
    for labels, scatter in ((white, 0.01), (gray, 0.015), ([tissues.EDEMA], 0.025), (tissues.ENHANCING, 0.03)):
        table["m0"][labels] = random.normal(1, scatter) / (intercept + slope_ms / t1_ms[labels])
    table["m0"][blood] = uniform(0.83, 0.92)
    table["vp"][[*white, *gray]] *= np.exp(uniform(-0.35, 0.35))

    labels = head.labels.array.copy()
    is_white = labels == tissues.WHITE
    regional_z = draw_random_field(random, head.labels.grid, 45)[is_white]
    labels[is_white] = tissues.WHITE_LEVELS[np.searchsorted((z_scores[1:] + z_scores[:-1]) / 2, regional_z)]
    return replace(head, labels=Volume(labels, head.labels.grid), table=table)


def draw_circulation(random: np.random.Generator) -> Circulation:
    """Return an adult's circulation with 0.1 mmol/kg, injected at a random phase of the frames."""
    uniform = random.uniform
    relative_size = uniform(0.75, 1.3)
    return Circulation(
        injection_at_s=uniform(28, 40),
        injection_duration_s=uniform(3, 7),
        dose_mmol=7.5 * relative_size * uniform(0.9, 1.1),
        cardiac_output_l_per_min=6.2 * relative_size**0.75 * uniform(0.75, 1.25),
        lung_transit_s=uniform(7.5, 11),
        lung_stage_count=uniform(4, 9),
        sinus_delay_s=uniform(2, 4.5),
        sinus_dispersion_s=uniform(0.5, 1.8),
        hematocrit=uniform(0.41, 0.48),
    )


def draw_clinical_exam(exam: Exam, random: np.random.Generator) -> Exam:
    """Return `exam` with a random protocol, and each imperfection at a frequency that is plausible in a clinic."""
    uniform = random.uniform

    def occurs(probability: float) -> bool:
        return bool(random.random() < probability)

    interval_s = uniform(4, 6.5) if occurs(0.8) else uniform(8, 12)
    frame_count = round(uniform(270, 330) / interval_s)
    b1_mean, b1_spread, blood_r2_star = random.normal(1.02, 0.04), uniform(0.08, 0.19), 6 * (40 / 6) ** uniform() ** 2
    vfa_deg = [(2.0, 8.0, 15.0), (2.0, 5.0, 10.0, 15.0), (3.0, 15.0), ()][random.choice(4, p=(0.4, 0.25, 0.2, 0.15))]
    vfa_index = int(random.integers(max(len(vfa_deg), 1)))
    corrupt_frames = random.choice(frame_count, random.integers(1, 4) * occurs(0.12), replace=False)
    imperfections = Imperfections(
        b1_range=(b1_mean - b1_spread, b1_mean + b1_spread),
        receive_bias=uniform(0.03, 0.18),
        blood_r2_star=blood_r2_star,
        tissue_r2_star=blood_r2_star * uniform(0.5, 1.2),
        preload_dose=uniform(0.1, 0.5) * occurs(0.2),
        preload_lead_s=uniform(330, 600),
        vfa_timing="before preload" if occurs(0.3) else "before DCE",
        vfa_gains={vfa_index: 2 ** uniform(-1, 1)} if occurs(0.12) else {},
        vfa_actual_deg={vfa_index: vfa_deg[vfa_index - 1]} if vfa_deg and occurs(0.05) else {},
        dce_gain=2 ** uniform(-0.7, 0.3) if occurs(0.5) else 1,
        frame_gains={int(index): float(random.choice([0, 0.5, 0.7])) for index in corrupt_frames},
        gain_step=(int(random.integers(2, frame_count - 2)), uniform(0.75, 1.25)) if occurs(0.08) else (0, 1),
        signal_drift=random.normal(0, 0.007),
        sinus_fraction=uniform(0.65, 0.9) if occurs(0.1) else 1,
    )
    return replace(
        exam,
        circulation=draw_circulation(random),
        frames=frame_count,
        interval_s=interval_s,
        tr_ms=uniform(3.8, 6),
        te_ms=uniform(1.1, 2.5),
        flip_angle_deg=round(uniform(15, 25)),
        vfa_deg=vfa_deg,
        snr=5 * (80 / 5) ** uniform() ** 0.6,
        imperfections=imperfections,
    )
