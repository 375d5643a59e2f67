"""Export a result's images alone, all in the space of the maps."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

import numpy as np

from ECONIBLib.analysis.result import Result
from ECONIBLib.core.atomic import stage_directory
from ECONIBLib.imaging.files import write_nrrd
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.outputs.statistics_csv import write_statistics


def list_dce_masks(result: Result) -> dict[str, Volume]:
    """Return every mask on the maps' grid as uint8, by file stem. The stems are safe on any file system."""
    measurements, grid = result.measurements, result.aligned.dce.grid
    focus_ids = np.zeros(grid.shape, np.uint8)
    for focus in measurements.foci:
        focus_ids[focus.whole.voxels] = focus.id
    arrays = {key: region.voxels for key, region in measurements.regions.items()}
    arrays |= {"tumor": result.tumor.dce_labels * arrays["tumor"], "lesions": measurements.lesion_ids.dce_labels}
    arrays |= {"foci": focus_ids, "vif": result.vif_mask.array}
    for number, (name, region) in enumerate(measurements.rois.items(), 1):
        arrays[f"roi_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)}".strip("_")] = region.voxels
    return {stem: Volume(array.astype(np.uint8), grid) for stem, array in arrays.items()}


def export_images(result: Result, directory: Path) -> Path:
    """Write the maps, scans and masks as NRRD files whose headers hold geometry only, and return `directory`."""
    assert result.folder
    scans = {"anatomy": result.aligned.get_background()} | result.aligned.get_scans()
    masks = {"tumor": result.tumor.transform_to_dce_space(), "vif": result.vif_mask}
    masks |= {f"{stem}_dce": volume for stem, volume in list_dce_masks(result).items()}
    with stage_directory(directory) as staging:
        for name in result.maps:
            shutil.copyfile(result.folder / f"{name}.nrrd", staging / f"{name}.nrrd")
        for name, volume in (scans | masks).items():
            stem = "t1_weighted" if name == "t1" else name  # t1.nrrd is T1.nrrd on Windows and macOS
            write_nrrd(staging / f"{stem}.nrrd", volume.array, volume.grid, packed=name in masks)
        write_statistics(staging / "statistics.csv", result.measurements.findings)
    return directory
