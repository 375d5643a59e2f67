"""Write segmentation.seg.nrrd: every editable mask of a result as a named segment."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from ECONIBLib.analysis.masks import Mask
from ECONIBLib.analysis.result import Result
from ECONIBLib.core.regions import CAVITY, REFERENCE, VESSEL, Segment, create_roi_segment
from ECONIBLib.imaging.grid import Array
from ECONIBLib.imaging.label_maps import write_segmentation

MARGIN_VOXELS = 6


def list_further_segments(result: Result) -> list[tuple[Segment, Mask]]:
    """Return the reference region, any cavity and each ROI, with the segment that shows it."""
    cavity, rois = result.annotations.cavity, result.annotations.rois
    return [
        (REFERENCE, result.region_masks.reference),
        *([(CAVITY, cavity)] if cavity else []),
        *((create_roi_segment(name, index), mask) for index, (name, mask) in enumerate(rois.items())),
    ]


def write_segmentation_file(path: Path, result: Result) -> None:
    """Write the masks on the tumour's grid, cropped to their bounding box as Slicer does."""
    tumor = result.tumor
    segments = [(VESSEL, result.vif_mask)] * bool(result.vif_mask.array.any()) + list_further_segments(result)
    segments = [(segment, mask.crop_to_labels()) for segment, mask in segments]
    maps_grid, indices = tumor.transform_to_dce_space().grid, [np.zeros((1, 3))]
    for mask in (tumor.crop_to_labels(), *(mask for _, mask in segments)):
        if mask.array.any():
            indices.append(maps_grid.to_index(mask.transform_to_dce_space().grid.list_corners_mm(0.5)))
    cropped = tumor.crop_around(np.vstack(indices[1:] or indices), MARGIN_VOXELS)
    maps_grid = cropped.grid.apply_transform(np.linalg.inv(tumor.dce_to_mask))
    layers: list[tuple[list[Segment], Array]] = []
    for segment, mask in segments:
        voxels = mask.resample_to(maps_grid) > 0
        # Segments that do not overlap share a layer, so that an atlas takes little space. The vessel has its own.
        free_layers = (layer for layer in layers if layer[0][0].key != VESSEL.key and not layer[1][voxels].any())
        if not (layer := next(free_layers, None)) or len(layer[0]) == np.iinfo(np.uint8).max:
            layers.append(layer := ([], np.zeros(maps_grid.shape, np.uint8)))
        layer[0].append(replace(segment, label=len(layer[0]) + 1))
        layer[1][voxels] = len(layer[0])
    further_layers = {tuple(layer_segments): labels for layer_segments, labels in layers}
    write_segmentation(path, cropped.grid, {tumor.segments: cropped.array} | further_layers)
