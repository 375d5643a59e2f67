"""ECONIB: brain-tumour perfusion biomarkers from DCE-MRI.

Names are imported when they are first used, so that the command's help and Slicer's panel open
without NumPy or any other dependency.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ECONIBLib.core.errors import InputError

__version__ = "0.1.0"

_MODULE_BY_NAME = {
    "analyze": "pipeline.analyze",
    "refit": "pipeline.refit",
    "segment": "pipeline.analyze",
    "inspect_study": "inputs.inspection",
    "compare": "longitudinal.comparison",
    "batch": "cohort.batch",
    "send": "pacs.scu",
    "load_result": "outputs.directory",
    "read_series": "inputs.series",
    "fit_curves": "perfusion.kinetics.fit",
    "fit_t1_ms": "perfusion.relaxometry",
    "concentration_mM": "perfusion.signal",
    "mean_magnitude": "perfusion.signal",
    "parker_blood_mM": "perfusion.vif.parametric",
    "Status": "perfusion.kinetics.status",
}
__all__ = [
    "InputError",
    "Status",
    "analyze",
    "batch",
    "compare",
    "concentration_mM",
    "fit_curves",
    "fit_t1_ms",
    "inspect_study",
    "load_result",
    "mean_magnitude",
    "parker_blood_mM",
    "read_series",
    "refit",
    "segment",
    "send",
]

if TYPE_CHECKING:
    from ECONIBLib.cohort.batch import batch
    from ECONIBLib.inputs.inspection import inspect_study
    from ECONIBLib.inputs.series import read_series
    from ECONIBLib.longitudinal.comparison import compare
    from ECONIBLib.outputs.directory import load_result
    from ECONIBLib.pacs.scu import send
    from ECONIBLib.perfusion.kinetics.fit import fit_curves
    from ECONIBLib.perfusion.kinetics.status import Status
    from ECONIBLib.perfusion.relaxometry import fit_t1_ms
    from ECONIBLib.perfusion.signal import concentration_mM, mean_magnitude
    from ECONIBLib.perfusion.vif.parametric import parker_blood_mM
    from ECONIBLib.pipeline.analyze import analyze, segment
    from ECONIBLib.pipeline.refit import refit


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'ECONIBLib' has no attribute '{name}'")
    return getattr(import_module(f"ECONIBLib.{_MODULE_BY_NAME[name]}"), name)
