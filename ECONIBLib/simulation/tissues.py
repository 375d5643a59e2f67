"""The labels of a simulated head, and their properties at 3 T."""

from __future__ import annotations

from itertools import product

import numpy as np

from ECONIBLib.imaging.grid import Array

AIR, FLUID, GRAY, WHITE, BONE, MARROW, MUSCLE, FAT, SINUS, EDEMA, NECROSIS, NUCLEUS = range(12)
ARTERY = NUCLEUS + 1 + np.arange(6)  # from the bottom of the slab upwards
INFLOW = np.array([0.3, 0.22, 0.15, 0.1, 0.07, 0.05])  # the fraction of unsaturated spins
KTRANS_LEVELS, VE_LEVELS = np.linspace(0.05, 0.25, 21), np.linspace(0.2, 0.45, 6)
ENHANCING = ARTERY[-1] + 1 + np.arange(len(KTRANS_LEVELS) * len(VE_LEVELS)).reshape(len(KTRANS_LEVELS), -1)
WHITE_LEVELS = ENHANCING.max() + 1 + np.arange(17)  # white matter of differing T1; see `draw_subject`
BRAIN = np.array([GRAY, WHITE, NUCLEUS, EDEMA, NECROSIS, *ENHANCING.flat, *WHITE_LEVELS])
WHITE_T1_MS = 950

COLUMNS = ("t1_ms", "m0", "t2", "flair", "Ktrans", "ve", "vp")  # t2 and flair: brightness, with brain near 1
_BLOOD = (1650, 0.9, 0.25, 0.2, 0, 1, 0)
_WHITE = (WHITE_T1_MS, 0.7, 0.8, 0.9, 0, 1, 0.01)
_ROWS = [
    (1000, 0, 0, 0, 0, 1, 0),
    (4000, 1, 2.9, 0.25, 0, 1, 0),
    (1500, 0.82, 1.2, 1.12, 0, 1, 0.022),
    _WHITE,
    (400, 0.05, 0.08, 0.06, 0, 1, 0),
    (550, 0.5, 0.7, 0.7, 0.02, 0.2, 0.01),
    (1300, 0.7, 0.45, 0.55, 0.04, 0.12, 0.01),
    (380, 1, 1.9, 1.7, 0.003, 0.05, 0.002),
    _BLOOD,
    (1600, 0.85, 1.95, 1.8, 0.002, 0.3, 0.008),
    (2500, 0.95, 2.6, 1.45, 0.006, 0.7, 0.002),
    (1500, 0.82, 1.2, 1.12, 0, 1, 0.022),
    *[_BLOOD] * len(ARTERY),
    *[(1700, 0.85, 1.6, 1.5, rate, ve, 0.01 + 0.15 * rate) for rate, ve in product(KTRANS_LEVELS, VE_LEVELS)],
    *[_WHITE] * len(WHITE_LEVELS),
]


def create_tissue_table() -> dict[str, Array]:
    """Return a new table with one array for each of `COLUMNS`, indexed by label."""
    return dict(zip(COLUMNS, np.array(_ROWS, float).T, strict=True))
