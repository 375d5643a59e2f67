"""The edits that the scene holds beyond the stored result: their statistics, and their files for a refit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ECONIBLib.analysis.annotations import UserMasks, update_annotations
from ECONIBLib.analysis.measurements import Measurements, compute_measurements
from ECONIBLib.analysis.result import Result
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.regions import create_roi_segment
from ECONIBLib.core.settings import EMPTY_ROLE
from ECONIBLib.extension.scene.masks import (
    MaskGroup,
    SceneMasks,
    get_tumor_grid,
    has_same_voxels,
    merge_masks,
    read_scene_masks,
)
from ECONIBLib.imaging.files import write_nrrd
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.label_maps import write_segmentation
from ECONIBLib.imaging.segments import NamedMask, infer_segments

if TYPE_CHECKING:
    from ECONIBLib.extension.scene.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Edits:
    """A snapshot of the scene's masks, and the groups in which they differ from the stored result's."""

    result: Result
    stored: SceneMasks
    current: SceneMasks
    groups: set[MaskGroup]

    @classmethod
    def read(cls, analysis: Analysis) -> Edits:
        """Return the present state of `analysis`."""
        current = read_scene_masks(analysis)
        return cls(analysis.result, analysis.stored_masks, current, current.list_differences(analysis.stored_masks))

    @cached_property
    def tumor_labels(self) -> Volume:
        """The tumour's labels on its whole grid, in the space of the maps."""
        return merge_masks(self.current.tumor, get_tumor_grid(self.result))

    @cached_property
    def measurements(self) -> Measurements:
        """The statistics of the stored maps in the current masks, by the code that a refit uses."""
        result = self.result
        if not self.groups - {"vessel"}:
            return result.measurements
        tumor, labels = result.tumor, self.tumor_labels.array
        if "tumor" in self.groups:
            tumor = replace(tumor, array=labels, segments=infer_segments(labels), origin="edited")
        annotations = update_annotations(result.annotations, self._further_masks, result.aligned)
        reference = annotations.reference or result.region_masks.reference
        masks = replace(result.region_masks, tumor=tumor, reference=reference, annotations=annotations)
        return compute_measurements(result.measured_maps, masks)

    def count_unfitted_voxels(self) -> int:
        """Return how many DCE voxels of the current regions lie outside the region that was fitted."""
        measurements = self.measurements
        regions = [*measurements.regions.values(), *measurements.rois.values()] if self.groups - {"vessel"} else []
        is_measured = np.logical_or.reduce([region.voxels for region in regions]) if regions else False
        return int(np.count_nonzero(is_measured & (self.result.measured_maps["status"].array == 0)))

    def write_refit_inputs(self, directory: Path) -> dict[str, Any]:
        """Write the edited masks into `directory`, and return the keyword arguments of `refit` that apply them."""
        options: dict[str, Any] = dict.fromkeys(self._further_masks.cleared_options, EMPTY_ROLE)
        if "tumor" in self.groups and not self.tumor_labels.array.any():
            options["clear_tumor"] = True
        elif "tumor" in self.groups:
            tumor, options["tumor_mask"] = self.result.tumor, directory / "tumor.seg.nrrd"
            write_segmentation(options["tumor_mask"], tumor.grid, {tumor.segments: self.tumor_labels.array})
        masks = {"reference_mask": self._further_masks.reference, "cavity_mask": self._further_masks.cavity}
        if "vessel" in self.groups:
            masks["vif_mask"] = vessel = merge_masks(self.current.vessel, self.result.aligned.dce.grid)
            if not vessel.array.any():
                raise InputError("The edited vessel mask is empty. Paint it, or undo the edit.")
        for name, mask in masks.items():
            if mask:
                options[name] = directory / f"{name}.nrrd"
                write_nrrd(options[name], mask.array.astype(np.uint8), mask.grid)
        if "rois" in self.groups:
            options["roi"] = [EMPTY_ROLE]
            for index, roi in enumerate(self._further_masks.rois):
                options["roi"].append(path := directory / f"roi-{index}.seg.nrrd")
                layers = {(create_roi_segment(roi.name, index),): roi.voxels.array.astype(np.uint8)}
                write_segmentation(path, roi.voxels.grid, layers)  # type: ignore[arg-type]
        return options

    @cached_property
    def _further_masks(self) -> UserMasks:
        """The edited reference region, cavity and ROIs, as a user would give them: in the tumour mask's space."""

        def convert_group(group: MaskGroup) -> Volume | None:
            masks = getattr(self.current, group)
            return self._to_tumor_space(masks[0].voxels) if masks and group in self.groups else None

        is_cleared = {
            "reference_mask": "reference" in self.groups and not self.current.reference,
            "cavity_mask": "cavity" in self.groups and not self.current.cavity,
            "roi": "rois" in self.groups,
        }
        rois = self._list_rois() if "rois" in self.groups else []
        cleared_options = frozenset(name for name in is_cleared if is_cleared[name])
        return UserMasks(None, None, convert_group("reference"), convert_group("cavity"), rois, cleared_options)

    def _list_rois(self) -> Sequence[NamedMask]:
        """A ROI that was not edited keeps its stored voxels, which may be on a finer grid than the scene shows."""
        originals = {
            name: NamedMask(name, Volume(mask.array > 0, mask.grid))
            for name, mask in self.result.annotations.rois.items()
        }
        shown = {mask.name: mask.voxels for mask in self.stored.rois}
        rois = [original for name, original in originals.items() if name not in shown]
        for mask in self.current.rois:
            is_unchanged = mask.name in shown and has_same_voxels(mask.voxels, shown[mask.name])
            rois.append(
                originals[mask.name] if is_unchanged else NamedMask(mask.name, self._to_tumor_space(mask.voxels))
            )
        return rois

    def _to_tumor_space(self, voxels: Volume) -> Volume:
        return Volume(voxels.array, voxels.grid.apply_transform(self.result.tumor.dce_to_mask))
