"""Edits that take one click: accept a focus, reject a lesion, and add or remove a ROI."""

from __future__ import annotations

import secrets
from dataclasses import replace
from itertools import count

import numpy as np

from ECONIBLib.analysis.lesions import Lesion
from ECONIBLib.analysis.masks import create_mask
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.regions import ENHANCING, SUBREGION_LABELS, TUMOR, Segment, create_roi_segment
from ECONIBLib.extension.scene.analysis import Analysis
from ECONIBLib.extension.scene.attributes import REGIONS_ROLE, TUMOR_ROLE
from ECONIBLib.extension.scene.edits import Edits
from ECONIBLib.extension.scene.geometry import get_transform_between
from ECONIBLib.extension.scene.masks import get_tumor_grid, read_scene_masks
from ECONIBLib.extension.scene.segments import write_segment
from ECONIBLib.imaging.grid import Array, Volume


def accept_focus(edits: Edits, focus: Lesion) -> Volume:
    """Return the tumour's labels with `focus` added, in the space of the maps."""
    result, labels = edits.result, edits.tumor_labels
    focus_labels = focus.whole.voxels * np.uint8(TUMOR.label)
    if result.tumor.has_subregions:
        focus_labels = focus.whole.voxels * np.uint8(SUBREGION_LABELS["non_enhancing"])
        focus_labels[focus.enhancing.voxels] = ENHANCING.label
    mask = create_mask(Volume(focus_labels, result.aligned.dce.grid), (), "edited", "dce", result.aligned)
    added_labels = mask.resample_to(labels.grid)
    if not added_labels.any():
        raise InputError("The focus lies outside the scan that the tumour is drawn on. Add a region for it instead.")
    return Volume(np.where(labels.array > 0, labels.array, added_labels), labels.grid)


def reject_lesion(edits: Edits, lesion: Lesion) -> Volume:
    """Return the tumour's labels without `lesion`, in the space of the maps."""
    lesion_ids, labels = edits.measurements.lesion_ids, edits.tumor_labels
    return Volume(labels.array * (lesion_ids.resample_to(labels.grid) != lesion.id), labels.grid)


def add_roi(analysis: Analysis, base_name: str, center_lps_mm: Array | None = None, diameter_mm: float = 0) -> Segment:
    """Add a numbered ROI, and return its segment. It is a sphere around a position of the maps' space, or empty."""
    node, grid = analysis.node(REGIONS_ROLE), get_tumor_grid(analysis.result)
    assert node
    segmentation = node.GetSegmentation()
    names = {mask.name for mask in read_scene_masks(analysis).rois}
    names |= {segmentation.GetSegment(key).GetName() for key in segmentation.GetSegmentIDs()}
    name = next(name for number in count(1) if (name := f"{base_name} {number}") not in names)
    segment = replace(create_roi_segment(name, len(names) - 1), key=f"roi_{secrets.token_hex(4)}")
    voxels = Volume(np.zeros((1, 1, 1), bool), grid.derive((1, 1, 1), (0, 0, 0)))
    if center_lps_mm is not None:
        radii = np.ceil(diameter_mm / 2 / grid.spacing_mm).astype(int) + 1
        box_grid = grid.derive(2 * radii + 1, grid.to_index(center_lps_mm).round() - radii)
        positions_mm = box_grid.to_lps(np.moveaxis(np.indices(box_grid.shape), 0, -1))
        voxels = Volume(np.linalg.norm(positions_mm - center_lps_mm, axis=-1) <= diameter_mm / 2, box_grid)
        voxels.array[tuple(radii)] = True  # in thick slices, a small sphere may contain no voxel's centre
    to_node = np.linalg.inv(get_transform_between(node, analysis.node("Ktrans")))
    write_segment(
        node, segment, Volume(voxels.array, voxels.grid.apply_transform(to_node)), grid.apply_transform(to_node)
    )
    return segment


def remove_roi(analysis: Analysis, name: str) -> None:
    """Remove the segment of the ROI `name`."""
    key = next((mask.key for mask in read_scene_masks(analysis).rois if mask.name == name), "")
    for node in filter(None, map(analysis.node, (REGIONS_ROLE, TUMOR_ROLE))):
        if key in node.GetSegmentation().GetSegmentIDs():
            node.GetSegmentation().RemoveSegment(key)
            return
