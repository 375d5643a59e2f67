"""Read and write label maps and Slicer's .seg.nrrd files. `segments.py` interprets their labels and names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.regions import Segment
from ECONIBLib.imaging.files import MAX_LABEL_COUNT, read_image, write_nrrd
from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.imaging.label_values import convert_to_labels
from ECONIBLib.imaging.segments import NamedMask, SegmentSet

MAX_ATLAS_LABEL_COUNT = 128


def read_segment_set(path: Path, max_label_count: int = MAX_LABEL_COUNT) -> SegmentSet:
    """Return the segments of a .seg.nrrd, or one segment for each positive value of a label map."""
    layers, grid, header = read_image(path)
    if prefixes := [match[1] for key in header if (match := re.fullmatch(r"(Segment\d+)_ID", key))]:
        masks = []
        for prefix in sorted(prefixes, key=lambda prefix: int(prefix.removeprefix("Segment"))):
            voxels = layers[int(header.get(f"{prefix}_Layer", 0))] == int(header.get(f"{prefix}_LabelValue", 1))
            name = header.get(f"{prefix}_Name", "")
            masks.append(NamedMask.create(name, Volume(voxels, grid), header[f"{prefix}_ID"]))
        return SegmentSet(path, grid, masks)
    if len(layers) > 1:
        raise InputError("{path} holds {count} volumes. Give a mask with one.", path=path, count=len(layers))
    array = convert_to_labels(path, layers[0], max_label_count)
    is_labeled = array > 0
    values, ranks = np.unique(array[is_labeled], return_inverse=True)
    labels = Volume(np.zeros(grid.shape, np.uint8), grid)
    labels.array[is_labeled] = ranks + 1
    crops = map(labels.crop, ndimage.find_objects(labels.array))
    masks = [
        NamedMask(f"label {value:.0f}", Volume(crop.array == rank, crop.grid), label=round(value))
        for rank, (value, crop) in enumerate(zip(values, crops, strict=True), 1)
    ]
    return SegmentSet(path, grid, masks)


def write_segmentation(path: Path, grid: Grid, layers: Mapping[tuple[Segment, ...], Array]) -> None:
    """Write label maps, each of shape (k, j, i), as the layers of a .seg.nrrd, so that their segments may overlap."""
    extent = " ".join(f"0 {size - 1}" for size in grid.shape[::-1])
    fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    layered_segments = [(layer, segment) for layer, segments in enumerate(layers) for segment in segments]
    for index, (layer, segment) in enumerate(layered_segments):
        segment_fields = {
            "ID": segment.key,
            "Name": segment.name,
            "Color": " ".join(map(str, segment.color)),
            "LabelValue": str(segment.label),
            "Layer": str(layer),
            "Extent": extent,
        }
        fields |= {f"Segment{index}_{key}": value for key, value in segment_fields.items()}
    arrays = list(layers.values())
    write_nrrd(path, np.stack(arrays) if len(arrays) > 1 else arrays[0], grid, fields)
