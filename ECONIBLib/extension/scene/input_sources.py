"""The images that can be inputs: nodes of the scene, and files."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from ECONIBLib.core.diagnostics import Identifying
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.regions import Segment
from ECONIBLib.core.settings import StrPath
from ECONIBLib.dicom.comparison import MAX_ROUNDING_MM
from ECONIBLib.extension.scene.attributes import Node
from ECONIBLib.extension.scene.geometry import get_grid, get_transform_between, measure_acquisition_shift_mm
from ECONIBLib.extension.scene.masks import merge_masks
from ECONIBLib.extension.scene.observers import list_input_candidates
from ECONIBLib.extension.scene.segments import get_common_grid, read_segments
from ECONIBLib.imaging.files import NRRD_TYPES, is_image_file, read_header, write_nrrd
from ECONIBLib.imaging.grid import Array, Grid
from ECONIBLib.imaging.label_maps import write_segmentation
from ECONIBLib.imaging.series import AcquisitionParameters
from ECONIBLib.imaging.sidecars import read_acquisition, write_sidecar
from ECONIBLib.inputs.scene_override import SceneFrame


@dataclass(eq=False)
class InputSource:
    """A volume, a multi-volume, a sequence or a segmentation; or, with no node, a file."""

    node: Node | None
    path: Path | None = None

    @classmethod
    def create(cls, node_or_path: Node | StrPath) -> InputSource:
        """Return the source for a file or a node. A proxy volume stands for its sequence."""
        if isinstance(node_or_path, str | os.PathLike):
            return cls(None, Path(node_or_path).resolve())
        browser = slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(node_or_path)
        node = browser.GetSequenceNode(node_or_path) if browser else node_or_path
        storage = node.GetStorageNode()
        return cls(node, Path(storage.GetFileName()) if storage and storage.GetFileName() else None)

    @property
    def key(self) -> str:
        """The node's ID, or the file's path."""
        return str(self.node.GetID() if self.node else self.path)

    @property
    def name(self) -> str:
        """The node's or the file's name."""
        return str(self.node.GetName() if self.node else self.path and self.path.name)

    @property
    def is_mask(self) -> bool:
        """Whether this is a segmentation or a label map node."""
        return bool(self.node and any(map(self.node.IsA, ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode"))))

    @property
    def volume_nodes(self) -> list[Node]:
        """The items of a sequence, or the volume node itself; none for a file or a segmentation."""
        node = self.node
        if node and node.IsA("vtkMRMLSequenceNode"):
            return [node.GetNthDataNode(index) for index in range(node.GetNumberOfDataNodes())]
        return [node] if node and node.IsA("vtkMRMLVolumeNode") else []

    @property
    def displayed_node(self) -> Node | None:
        """The node that views show and that transforms apply to: for a sequence, its proxy."""
        if self.node and self.node.IsA("vtkMRMLSequenceNode"):
            browser = slicer.modules.sequences.logic().GetFirstBrowserNodeForSequenceNode(self.node)
            return browser and browser.GetProxyNode(self.node)
        return self.node

    @property
    def frame_count(self) -> int:
        """The number of 3D frames."""
        if not self.node:
            return self._file_header[1]
        return sum(int(volume.GetImageData().GetNumberOfScalarComponents()) for volume in self.volume_nodes)

    def get_world_transform(self, max_acquisition_shift_mm: float = MAX_ROUNDING_MM) -> Array:
        """Return the 4 x 4 transform of LPS positions, less an acquisition transform within that limit."""
        if not (node := self.displayed_node):
            return np.eye(4)
        shift_mm = measure_acquisition_shift_mm(node)
        is_skipped = shift_mm is not None and shift_mm <= max_acquisition_shift_mm
        return get_transform_between(node.GetParentTransformNode() if is_skipped else node)

    def find_dicom_files(self, find_instance_file: Callable[[str], str]) -> list[str]:
        """Return the DICOM files that the node was loaded from, or none unless all of them exist."""
        if not self.node or self.is_mask:
            return []
        uids = [
            uid for volume in self.volume_nodes for uid in (volume.GetAttribute("DICOM.instanceUIDs") or "").split()
        ]
        listed_paths = (self.node.GetAttribute("MultiVolume.FrameFileList") or "").split(",")
        for paths in (list(map(find_instance_file, uids)), [path.replace("%2C", ",") for path in listed_paths]):
            if paths and all(Path(path).is_file() for path in paths):
                return list(dict.fromkeys(paths))
        return []

    def read_acquisition(self) -> tuple[AcquisitionParameters, Array | None, str]:
        """Return the parameters, the frame times in s and their source. A file's header overrides node attributes."""
        header, file_frame_count = self._file_header
        matches_file = file_frame_count == self.frame_count
        node = self.node
        if matches_file or not node:
            from_file = read_acquisition(self.path, header, file_frame_count)
            if from_file[1] is not None or not node or "pixdim[4]" in header:
                return from_file
        fields = {
            name: node.GetAttribute(name) for name in node.GetAttributeNames() or () if name.startswith("MultiVolume.")
        }
        if node.IsA("vtkMRMLSequenceNode"):
            values = " ".join(map(node.GetNthIndexValue, range(node.GetNumberOfDataNodes())))
            index_fields = {"values": values, "unit": node.GetIndexUnit(), "name": node.GetIndexName()}
            fields |= {f"axis 3 index {name}": value or "" for name, value in index_fields.items()}
        return read_acquisition(self.path if matches_file else None, fields, self.frame_count)

    def export(self, path: Path, header_only: bool = False) -> Path:
        """Return a file for the worker: the source's own, or the node written to `path` in world coordinates.

        With `header_only`, each frame has one voxel, which suffices for an inspection.
        """
        if not self.node:
            assert self.path
            return self.path
        if header_only:
            array, grid = np.zeros((max(self.frame_count, 1), 1, 1, 1), np.uint8), Grid((1, 1, 1), np.eye(4))
        elif not self.volume_nodes:
            return self._export_segments(self.node, path)
        else:
            array, grid = self._read_frames()
            grid = grid.apply_transform(self.get_world_transform())
        array = array if array.dtype.name in NRRD_TYPES else array.astype(np.float32)
        write_nrrd(path, array if len(array) > 1 else array[0], grid, packed=False)
        if not self.is_mask:
            write_sidecar(path, *self.read_acquisition())
        return path

    def export_frames(self, files: list[str], directory: Path) -> list[dict[str, Any]]:
        """Write each frame of a node from DICOM `files` into `directory`. Return their `SceneFrame` fields."""
        node = self.displayed_node
        shift_mm = (measure_acquisition_shift_mm(node) if node else None) or 0.0
        # The files state the geometry that an acquisition transform restores, so that transform is always skipped.
        transform = self.get_world_transform(np.inf).tolist()
        files_per_frame, remainder = divmod(len(files), self.frame_count)
        frames: list[dict[str, Any]] = []
        for volume in self.volume_nodes:
            grid = get_grid(volume)
            for array in np.moveaxis(slicer.util.arrayFromVolume(volume).reshape(*grid.shape, -1), -1, 0):
                path, start = directory / f"{self.key}-{len(frames)}.npy", len(frames) * files_per_frame
                np.save(path, np.ascontiguousarray(array))
                frame_files = files if remainder else files[start : start + files_per_frame]
                frames.append(
                    asdict(SceneFrame(str(path), grid.index_to_lps_mm.tolist(), transform, frame_files, shift_mm))
                )
        return frames

    def _export_segments(self, node: Node, path: Path) -> Path:
        """Write a .seg.nrrd with the segments' IDs and names, from which the pipeline reads their meaning."""
        if not ((grid := get_common_grid(node)) and (masks := read_segments(node, grid))):
            raise InputError(
                "The segmentation {name} is empty. Paint it, or choose another.", name=Identifying(self.name)
            )
        layers: dict[tuple[Segment, ...], Array] = {
            (Segment(mask.key, mask.name, 1, (1, 1, 1)),): merge_masks([replace(mask, key="")], grid).array
            for mask in masks
        }
        write_segmentation(path.with_suffix(".seg.nrrd"), grid.apply_transform(self.get_world_transform()), layers)
        return path.with_suffix(".seg.nrrd")

    def _read_frames(self) -> tuple[Array, Grid]:
        volumes = self.volume_nodes
        grid = get_grid(volumes[0])
        if not all(get_grid(volume).matches(grid) for volume in volumes):
            raise InputError(
                "The frames of {name} lie on different grids. Resample them to one.", name=Identifying(self.name)
            )
        arrays = [slicer.util.arrayFromVolume(volume).reshape(*grid.shape, -1) for volume in volumes]
        return np.moveaxis(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1), -1, 0), grid

    @cached_property
    def _file_header(self) -> tuple[dict[str, str], int]:
        return read_header(self.path) if self.path and is_image_file(self.path) else ({}, 0)


def list_scene_sources() -> list[InputSource]:
    """Return each image and mask of the scene once, without ECONIB's own results."""

    def is_usable(source: InputSource) -> bool:
        volumes = source.volume_nodes
        return (
            all(node.IsA("vtkMRMLVolumeNode") and node.GetImageData() for node in volumes)
            if volumes
            else source.is_mask
        )

    sources = {source.key: source for source in map(InputSource.create, list_input_candidates())}
    return list(filter(is_usable, sources.values()))
