"""Write a study's scans for display, without analysing them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ECONIBLib.core.settings import split_options
from ECONIBLib.imaging.files import write_nrrd
from ECONIBLib.inputs.catalogs import StudySource, index_study
from ECONIBLib.inputs.selection import select_inputs


def write_previews(directory: Path, study: StudySource | None, **inputs: Any) -> dict[str, Path]:
    """Write the last frame of each of `inputs` as uncompressed NRRD, and return the paths by role."""
    selection = select_inputs(None if study is None else index_study(study), *split_options(inputs), roles=list(inputs))
    paths = {}
    for role, (source, *_) in selection.series.items():
        series, paths[role] = source.read_pixels(), directory / f"{role}.nrrd"
        write_nrrd(paths[role], np.nan_to_num(series.array[-1]), series.grid, packed=False)
    return paths
