"""Differences of protocol and method between visits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ECONIBLib.analysis.result import Result
from ECONIBLib.core.settings import SETTING_SPECS
from ECONIBLib.outputs.tables import format_value

IGNORED_SETTINGS = ("region", "baseline_frames", "network")  # they may differ without a warning
RELATIVE_TOLERANCE = 0.03


def iter_protocol_differences(earlier: Result, later: Result, visits_text: str) -> Iterator[str]:
    """Yield a warning for each value that differs. `visits_text` names the two visits."""
    earlier_values, later_values = _describe_protocol(earlier), _describe_protocol(later)
    for label, earlier_entry in earlier_values.items():
        if (later_entry := later_values.get(label)) and not _are_equivalent(earlier_entry[0], later_entry[0]):
            values = f"{format_value(*earlier_entry)}, then {format_value(*later_entry)}"
            yield f"{label} differs between {visits_text}: {values}. That alone can change the numbers."


def _describe_protocol(result: Result) -> dict[str, tuple[Any, str]]:
    """Return each value and its unit by label. Values that were measured from the images are no part of it."""
    summary, dce, segmentation = result.summary, result.aligned.dce, result.summary["segmentation"]
    is_network = segmentation["source"] == "network"
    return {
        SETTING_SPECS[name].label: (setting["value"], setting["unit"])
        for name, setting in summary["settings"].items()
        if name not in IGNORED_SETTINGS and (setting["origin"] != "data" or name == "frame_interval_s")
    } | {
        "Field strength": (dce.protocol.field_strength_t, "T"),
        "DCE voxel size": (dce.grid.spacing_mm.round(2).tolist(), "mm"),
        "DCE duration": (summary["dce"]["times_s"][-1], "s"),
        "T1 source": (summary["t1"]["source"], ""),
        "B1 map": ("given" if result.aligned.b1 is not None else "none", ""),
        "Source of the tumour mask": (segmentation.get("channels") if is_network else segmentation["source"], ""),
        "Network": (segmentation.get("network_sha256", "")[:8] if is_network else None, ""),
        "ECONIB version": (summary["versions"]["econib"], ""),
    }


def _are_equivalent(first: Any, second: Any) -> bool:
    first_array, second_array = np.asarray(first), np.asarray(second)
    if {first_array.dtype.kind, second_array.dtype.kind} <= {"i", "f"} and first_array.shape == second_array.shape:
        return bool(np.allclose(first_array, second_array, rtol=RELATIVE_TOLERANCE))
    return bool(first == second or first is None or second is None)
