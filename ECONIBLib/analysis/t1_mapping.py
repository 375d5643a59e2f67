"""The tissue's T1 before contrast."""

from __future__ import annotations

import numpy as np

from ECONIBLib.analysis.acquisition import Acquisition
from ECONIBLib.analysis.study import AlignedStudy
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.relaxometry import fit_t1_map_ms


def compute_native_t1_ms(study: AlignedStudy, acquisition: Acquisition, mask: Array) -> Array:
    """Return T1 on the DCE grid, shape (k, j, i). Flip angles are fitted only inside the boolean `mask`."""
    if acquisition.tissue_t1_ms:
        return np.full(mask.shape, acquisition.tissue_t1_ms.value, np.float32)
    if study.vfa is None:
        return np.array(study.t1_map_ms, np.float32)
    assert acquisition.vfa_flip_angle_deg and acquisition.vfa_tr_ms
    return fit_t1_map_ms(study.vfa, acquisition.vfa_flip_angle_deg.value, acquisition.vfa_tr_ms.value, study.b1, mask)
