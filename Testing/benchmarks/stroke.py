"""Time the panel's update after a stroke: `python -m Testing.benchmarks.stroke [RESULT_DIRECTORY]`.

Without a directory, a study of the paper's size is simulated and analysed first.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from Testing.support.desktop import Desktop, click_button, open_result, wait_until_idle
from Testing.support.studies import PAPER_SIZE, analyze_with_true_mask, simulate_scans

STROKE_COUNT = 9


def measure_update_s(directory, result_directory):
    """Return the wall and CPU time from the end of each stroke until the table and the plots have followed it."""
    from ECONIBLib.extension.logic import Logic
    from ECONIBLib.extension.panel.controller import PanelController

    desktop = Desktop(directory / "slicer")
    panel = PanelController(Logic(desktop))
    tumor = open_result(desktop, panel, result_directory).result.tumor
    click_button(panel, panel.editing.segment_buttons[tumor.segments[-1].key])
    indices, durations_s = np.argwhere(tumor.array), []
    for center in indices[np.linspace(0, len(indices) - 1, STROKE_COUNT, dtype=int)]:
        desktop.editor.paint(tuple(slice(max(index - 4, 0), index + 4) for index in center))
        start_s = time.perf_counter(), time.process_time()
        wait_until_idle(panel)
        durations_s.append((time.perf_counter() - start_s[0], time.process_time() - start_s[1]))
    panel.cleanup()
    return durations_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if not sys.argv[1:]:
            analyze_with_true_mask(directory, simulate_scans(**PAPER_SIZE), directory / "out", region="brain")
        durations_s = measure_update_s(directory, Path(sys.argv[1]) if sys.argv[1:] else directory / "out")
    for label, values_s in zip(("wall", "CPU"), zip(*durations_s, strict=True), strict=True):
        print(f"{label}: median {statistics.median(values_s):.3f} s, maximum {max(values_s):.3f} s")
