"""The editable masks of an analysis, as its result stores them and as its segmentation nodes hold them now."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from ECONIBLib.analysis.result import Result
from ECONIBLib.core.regions import CAVITY, REFERENCE, SUBREGIONS, TUMOR, VESSEL, create_roi_segment
from ECONIBLib.extension.scene import segments
from ECONIBLib.extension.scene.attributes import REGIONS_ROLE, TUMOR_ROLE, VESSEL_ROLE
from ECONIBLib.extension.scene.geometry import get_transform_between
from ECONIBLib.imaging.grid import Grid, Volume
from ECONIBLib.imaging.segments import NamedMask
from ECONIBLib.outputs.segmentation_file import list_further_segments

if TYPE_CHECKING:
    from ECONIBLib.extension.scene.analysis import Analysis

type MaskGroup = Literal["tumor", "vessel", "reference", "cavity", "rois"]

MASK_GROUPS: tuple[MaskGroup, ...] = ("tumor", "vessel", "reference", "cavity", "rois")
TUMOR_LABELS = {segment.key: segment.label for segment in (TUMOR, *SUBREGIONS)}


@dataclass(frozen=True, eq=False)
class SceneMasks:
    """Non-empty segments in the space of the maps: the vessel on the DCE's lattice, all others on the tumour's."""

    tumor: Sequence[NamedMask]  # one for each label
    vessel: Sequence[NamedMask]
    reference: Sequence[NamedMask]
    cavity: Sequence[NamedMask]
    rois: Sequence[NamedMask]

    def list_differences(self, other: SceneMasks) -> set[MaskGroup]:
        """Return the groups whose voxels differ; for ROIs, also their names. The order of segments is ignored."""

        def sort_masks(masks: Sequence[NamedMask], group: MaskGroup) -> list[tuple[str, Volume]]:
            pairs = [(mask.name if group == "rois" else mask.key, mask.voxels) for mask in masks]
            return sorted(pairs, key=lambda pair: pair[0])

        def is_equal(group: MaskGroup) -> bool:
            first, second = (sort_masks(getattr(masks, group), group) for masks in (self, other))
            return len(first) == len(second) and all(
                name == other_name and has_same_voxels(voxels, other_voxels)
                for (name, voxels), (other_name, other_voxels) in zip(first, second, strict=True)
            )

        return {group for group in MASK_GROUPS if not is_equal(group)}


def has_same_voxels(first: Volume, second: Volume) -> bool:
    """Return whether two cropped masks are equal."""
    return first.grid.matches(second.grid) and np.array_equal(first.array, second.array)


def get_tumor_grid(result: Result) -> Grid:
    """Return the grid of the tumour mask, in the space of the maps."""
    return result.tumor.transform_to_dce_space().grid


def convert_stored_masks(result: Result) -> SceneMasks:
    """Return the masks of `result` as the scene shows them."""
    grid, tumor = get_tumor_grid(result), result.tumor.crop_to_labels().transform_to_dce_space()
    tumor_masks = [
        NamedMask.create(segment.name, Volume(tumor.array == segment.label, tumor.grid), segment.key)
        for segment in result.tumor.segments
    ]
    further_masks = [
        NamedMask.create(
            segment.name,
            segments.resample_to_lattice(mask.crop_to_labels().transform_to_dce_space(), grid),
            segment.key,
        )
        for segment, mask in list_further_segments(result)
    ]
    vessel = NamedMask.create(VESSEL.name, Volume(result.vif_mask.array > 0, result.vif_mask.grid), VESSEL.key)
    return _group_masks(tumor_masks, [vessel], further_masks)


def read_scene_masks(analysis: Analysis) -> SceneMasks:
    """Return the masks as they are now. A node that was deleted counts as unchanged.

    A segment that the user added beside the tumour's, or beside the reference region, is a ROI.
    """
    stored, tumor_grid = analysis.stored_masks, get_tumor_grid(analysis.result)

    def read_node(role: str, grid: Grid, stored_masks: Sequence[NamedMask]) -> list[NamedMask]:
        if not (node := analysis.node(role)):
            return list(stored_masks)
        to_maps = get_transform_between(node, analysis.node("Ktrans"))
        masks = segments.read_segments(node, grid.apply_transform(np.linalg.inv(to_maps)))
        return [
            replace(mask, voxels=Volume(mask.voxels.array, mask.voxels.grid.apply_transform(to_maps))) for mask in masks
        ]

    tumor_node_masks = read_node(TUMOR_ROLE, tumor_grid, stored.tumor)
    further_masks = read_node(REGIONS_ROLE, tumor_grid, [*stored.reference, *stored.cavity, *stored.rois])
    return _group_masks(
        [mask for mask in tumor_node_masks if mask.key in TUMOR_LABELS],
        read_node(VESSEL_ROLE, analysis.result.aligned.dce.grid, stored.vessel),
        [*further_masks, *(mask for mask in tumor_node_masks if mask.key not in TUMOR_LABELS)],
    )


def write_stored_masks(analysis: Analysis, groups: Collection[MaskGroup]) -> None:
    """Replace these `groups` in the scene by the stored ones. A node that does not exist is created with all of its."""
    result, stored, grid = analysis.result, analysis.stored_masks, get_tumor_grid(analysis.result)
    groups = set(groups)
    for role, node_groups in (
        (TUMOR_ROLE, {"tumor"}),
        (VESSEL_ROLE, {"vessel"}),
        (REGIONS_ROLE, {"reference", "cavity", "rois"}),
    ):
        if not analysis.node(role):
            segments.configure_display(analysis.ensure_node(role, "vtkMRMLSegmentationNode"))
            groups |= node_groups  # type: ignore[arg-type]
    tumor_node, regions_node = analysis.node(TUMOR_ROLE), analysis.node(REGIONS_ROLE)
    assert tumor_node and regions_node
    if "vessel" in groups:
        segments.write_segments(analysis.node(VESSEL_ROLE), result.vif_mask, (VESSEL,))
    if "tumor" in groups:
        write_tumor(analysis, result.tumor.transform_to_dce_space())
    for node in (tumor_node, regions_node) if "rois" in groups else ():
        segments.reset_segments(node, grid, [*TUMOR_LABELS, REFERENCE.key, CAVITY.key])
    empty = Volume(np.zeros((1, 1, 1), bool), grid.derive((1, 1, 1), (0, 0, 0)))
    if "reference" in groups:
        segments.write_segment(regions_node, REFERENCE, stored.reference[0].voxels if stored.reference else empty, grid)
    if "cavity" in groups and (stored.cavity or regions_node.GetSegmentation().GetSegment(CAVITY.key)):
        segments.write_segment(regions_node, CAVITY, stored.cavity[0].voxels if stored.cavity else empty, grid)
    for index, mask in enumerate(stored.rois if "rois" in groups else ()):
        segments.write_segment(regions_node, create_roi_segment(mask.name, index), mask.voxels, grid)


def write_tumor(analysis: Analysis, labels: Volume) -> None:
    """Replace the tumour's segments by `labels`, which are in the space of the maps. Other segments remain."""
    node, tumor_segments = analysis.node(TUMOR_ROLE), analysis.result.tumor.segments
    assert node
    other_keys = set(node.GetSegmentation().GetSegmentIDs()) - TUMOR_LABELS.keys()
    grid = labels.grid.apply_transform(np.linalg.inv(get_transform_between(node, analysis.node("Ktrans"))))
    segments.reset_segments(node, grid, other_keys | {segment.key for segment in tumor_segments})
    cropped = segments.crop_to_mask(Volume(labels.array, grid))
    for segment in tumor_segments:
        segments.write_segment(node, segment, Volume(cropped.array == segment.label, cropped.grid), grid)


def merge_fitted_segments(analysis: Analysis) -> None:
    """Move into the tumour's segment each further one that version 0.1.0 had fitted as a part of the tumour."""
    node, result, masks = analysis.node(TUMOR_ROLE), analysis.result, read_scene_masks(analysis)
    if not node or result.tumor.has_subregions:
        return
    grid = get_tumor_grid(result)
    fitted_rois = [roi for roi in masks.rois if result.tumor.array[merge_masks([roi], grid).array > 0].all()]
    for roi in fitted_rois:
        node.GetSegmentation().RemoveSegment(roi.key)
    if fitted_rois:
        write_tumor(analysis, merge_masks([*masks.tumor, *fitted_rois], grid))


def merge_masks(masks: Sequence[NamedMask], grid: Grid) -> Volume:
    """Return uint8 labels on `grid`, on whose lattice `masks` lie: a tumour segment's own label, and otherwise 1."""
    labels = Volume(np.zeros(grid.shape, np.uint8), grid)
    for mask in sorted(masks, key=lambda mask: TUMOR_LABELS.get(mask.key, 1)):
        offset = grid.to_index(mask.voxels.grid.to_lps((0, 0, 0))).round().astype(int)
        start, stop = offset.clip(0, grid.shape), (offset + mask.voxels.grid.shape).clip(0, grid.shape)
        if (stop > start).all():
            inside = mask.voxels.array[tuple(map(slice, start - offset, stop - offset))]
            np.putmask(labels.array[tuple(map(slice, start, stop))], inside, TUMOR_LABELS.get(mask.key, 1))
    return labels


def _group_masks(tumor: list[NamedMask], vessel: list[NamedMask], further: list[NamedMask]) -> SceneMasks:
    tumor, vessel, further = ([mask for mask in masks if mask.voxels.array.any()] for masks in (tumor, vessel, further))
    return SceneMasks(
        tumor,
        vessel,
        [mask for mask in further if mask.key == REFERENCE.key],
        [mask for mask in further if mask.key == CAVITY.key],
        [mask for mask in further if mask.key not in (REFERENCE.key, CAVITY.key)],
    )
