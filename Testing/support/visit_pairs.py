"""One simulated subject at three visits, with one clinical protocol and independent scanner states."""

from dataclasses import replace

import numpy as np

import ECONIBLib
from ECONIBLib.simulation.population import draw_clinical_exam, draw_subject
from ECONIBLib.simulation.scanner import Exam, scan_head
from Testing.support.lesion_studies import scale_ktrans
from Testing.support.studies import SMALL, analyze_with_true_mask, create_head

BLOOD_VOLUME_SD = 0.05  # of normal brain between visits, relative


def compare_simulated_visits(directory, seed):
    """Return `ktrans` of two comparisons with the first visit: of an unchanged tumour, and of a 50% fall."""
    random = np.random.default_rng(seed)
    subject, protocol = draw_subject(create_head(), random), draw_clinical_exam(Exam(**SMALL), random)
    for index, ktrans_factor in enumerate((1, 1, 0.5)):
        state, head = draw_clinical_exam(protocol, random), scale_ktrans(subject, ktrans_factor)
        head.table["vp"][head.table["Ktrans"] == 0] *= random.normal(1, BLOOD_VOLUME_SD)
        # The faults of single series and frames are drawn for `state`'s protocol, and have tests of their own.
        imperfections = replace(state.imperfections, vfa_gains={}, vfa_actual_deg={}, frame_gains={}, gain_step=(0, 1))
        preload = {name: getattr(protocol.imperfections, name) for name in ("preload_dose", "vfa_timing")}
        imperfections = replace(imperfections, sinus_fraction=random.choice([1, 1, 0.8]), **preload)
        exam = replace(
            protocol, circulation=state.circulation, imperfections=imperfections, pose=(4, 4) if index else (0, 0)
        )
        (directory / str(index)).mkdir(parents=True)
        analyze_with_true_mask(directory / str(index), scan_head(head, exam, random), directory / f"visit{index}")
    return [ECONIBLib.compare(directory / "visit0", directory / f"visit{index}").summary["ktrans"] for index in (1, 2)]
