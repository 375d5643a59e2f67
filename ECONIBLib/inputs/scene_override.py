"""Apply to a DICOM series what was done to it in Slicer's scene: a transform, or a change of its voxels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ECONIBLib.core.diagnostics import Diagnostic
from ECONIBLib.core.errors import InputError
from ECONIBLib.dicom.comparison import MAX_ROUNDING_MM, SeriesComparison, crop_to_grid
from ECONIBLib.dicom.stacks import Stack
from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.imaging.series import Series


@dataclass(frozen=True)
class SceneFrame:
    """One volume of a node that Slicer loaded from DICOM files."""

    array_path: str  # .npy, shape (k, j, i)
    index_to_lps_mm: list[list[float]]  # without parent transforms
    transform: list[list[float]]  # 4 x 4, of LPS positions to the world
    files: list[str]  # in the order of the node's DICOM.instanceUIDs
    acquisition_shift_mm: float  # the largest displacement by Slicer's acquisition transform, which `transform` omits

    def read_volume(self) -> Volume:
        """Return its voxels, without the parent transforms."""
        array = np.load(Path(self.array_path))
        return Volume(array, Grid(array.shape, np.array(self.index_to_lps_mm)))


@dataclass(frozen=True)
class SceneOverride:
    """The scene's version of a series. The files always give the times, the protocol and the scaling."""

    frames: Sequence[Mapping[str, Any]]  # the fields of each `SceneFrame`; those of other series are ignored

    def apply(self, series: Series, stack: Stack, is_map: bool) -> Series:
        """Return `series` in world coordinates, with the scene's voxels if they differ from the files'."""
        frames = self._select_frames(stack)
        transform = _get_common_transform(frames, stack)
        comparison, time_ordered = SeriesComparison(series, stack, is_map), _order_frames(frames, stack)
        if not _is_unmodified(frames, time_ordered, comparison):
            if time_ordered:
                series = _read_scene_voxels(series, stack, time_ordered, comparison)
                template = "The scene's node of {name} differs from its files. The node's voxels are used."
            else:
                template = (
                    "The scene's node of {name} differs from its files, but does not hold the series with one "
                    "volume for each frame. The files are used, without the node's changes."
                )
            series = replace(series, warnings=(*series.warnings, Diagnostic(template, name=stack.name)))
        if np.allclose(transform, np.eye(4)):
            return series
        return replace(series, grid=replace(series.grid.apply_transform(transform), frame_of_reference_uid=""))

    def is_resampled(self, series: Series, stack: Stack) -> bool:
        """Return whether `series`, a result of `apply`, has left the grid of the files other than by a transform."""
        transform = _get_common_transform(self._select_frames(stack), stack)
        return not series.grid.matches(stack.layout.grid.apply_transform(transform))

    def _select_frames(self, stack: Stack) -> list[SceneFrame]:
        files = {header.source.name for header in stack.images}
        return [SceneFrame(**fields) for fields in self.frames if not files.isdisjoint(fields["files"])]


def _get_common_transform(frames: Sequence[SceneFrame], stack: Stack) -> Array:
    if not all(np.allclose(frame.transform, frames[0].transform) for frame in frames):
        raise InputError(
            "The frames of {name} are under different transforms. Put them all under one.", name=stack.name
        )
    return np.array(frames[0].transform)


def _order_frames(frames: Sequence[SceneFrame], stack: Stack) -> list[SceneFrame]:
    """Return one scene frame for each time point of `stack`, or none if Slicer did not split the series that way."""
    time_points = stack.layout.frames
    image_counts = Counter(header.source.name for part in (stack, *stack.siblings) for header in part.images)
    whole_frames = [frame for frame in frames if sum(image_counts[file] for file in frame.files) == len(time_points[0])]
    by_files = {frozenset(frame.files): frame for frame in reversed(whole_frames)}
    ordered = [by_files.get(frozenset(header.source.name for header in headers)) for headers in time_points]
    return list(filter(None, ordered)) if all(ordered) else []


def _is_unmodified(
    frames: Sequence[SceneFrame], time_ordered: Sequence[SceneFrame], comparison: SeriesComparison
) -> bool:
    def find_unmodified_slices(frame: SceneFrame) -> set[tuple[int, int]]:
        return comparison.find_unmodified_slices(frame.read_volume(), frame.files)

    if time_ordered:
        return all(
            comparison.equals_frame(frame.read_volume(), index) or find_unmodified_slices(frame)
            for index, frame in enumerate(time_ordered)
        )
    return len(set().union(*map(find_unmodified_slices, frames))) == comparison.scales.size


def _read_scene_voxels(
    series: Series, stack: Stack, frames: Sequence[SceneFrame], comparison: SeriesComparison
) -> Series:
    if max(frame.acquisition_shift_mm for frame in frames) > MAX_ROUNDING_MM:
        raise InputError(
            "The scene's node of {name} was modified under its acquisition transform. Harden that transform in the "
            "Data module.",
            name=stack.name,
        )
    if np.ptp(comparison.scales, axis=1).any() or not comparison.is_itk_rescale_standard(0):
        raise InputError(
            "The scene's node of {name} was modified, but Slicer's values cannot be converted to the scale of its "
            "files. Load the series again to analyse its files, or give the modified image as an NRRD file.",
            name=stack.name,
        )
    first_volume = frames[0].read_volume()
    is_on_file_grid = crop_to_grid(first_volume, series.grid) is not None
    grid = series.grid if is_on_file_grid else first_volume.grid
    array = np.empty((len(frames), *grid.shape), np.float32)
    for index, frame in enumerate(frames):
        volume = crop_to_grid(frame.read_volume(), grid)
        if volume is None:
            raise InputError(
                "The frames of {name} lie on different grids in the scene. Resample them to one.", name=stack.name
            )
        array[index] = volume.array / comparison.scales[index, 0]
    return replace(series, array=array, grid=grid)
