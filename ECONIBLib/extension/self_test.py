"""Analyze, an edit and Refit on the demo study, for Slicer's self-test."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ECONIBLib.extension.logic import Logic
from ECONIBLib.extension.scene.masks import write_tumor
from ECONIBLib.imaging.grid import Volume


def run_self_test(logic: Logic, show_message: Callable[[str], None]) -> None:
    """Raise AssertionError if a step gives an implausible result."""
    show_message("Simulating a study")
    study_directory = logic.start_demo().start().wait()
    show_message("Analysing it")
    analysis = logic.analyze(study_directory, discard_edits=True)
    before = analysis.result
    regions = before.summary["regions"]
    assert 0.05 < regions["enhancing"]["Ktrans"]["median"] < 0.25, "the simulated Ktrans is 0.05 to 0.25 /min"

    show_message("Erasing the upper half of the tumour, and refitting")
    tumor = before.tumor.transform_to_dce_space()
    lower_half = tumor.array.copy()
    lower_half[int(np.median(np.nonzero(lower_half)[0])) :] = 0
    write_tumor(analysis, Volume(lower_half, tumor.grid))
    assert logic.has_pending_edits(analysis)
    logic.refit(analysis)
    after = analysis.result
    assert not logic.has_pending_edits(analysis)
    assert 0.3 < after.summary["regions"]["tumor"]["volume_ml"] / regions["tumor"]["volume_ml"] < 0.6
    is_kept = after.tumor.dce_labels > 0
    assert np.array_equal(after.maps["Ktrans"].array[is_kept], before.maps["Ktrans"].array[is_kept], equal_nan=True)
    show_message("Passed")
