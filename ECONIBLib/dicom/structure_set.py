"""Fill the planar contours of an RT Structure Set (PS3.3 C.8.8.6)."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from skimage.draw import polygon

from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.imaging.segments import NamedMask, SegmentSet
from ECONIBLib.imaging.series import check_size

type Structure = tuple[str, list[Array]]  # a name, and contours of LPS positions in mm, each of shape (points, 3)

CLOSED_CONTOUR_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
PLANE_TOLERANCE = 0.1  # slices
SAME_PLANE_MM = 0.1
PIXEL_MM = 0.5  # of the grid for contours that were drawn on none of the study's scans


def read_structure_set(path: Path, dataset: Dataset, study_grids: Sequence[Grid]) -> SegmentSet:
    """Return a mask for each structure, on the one of `study_grids` whose slices hold the contours, if there is one.

    A contour inside another is a hole.
    """
    structures = _list_structures(dataset)
    all_contours_mm = [contour_mm for _, contours_mm in structures for contour_mm in contours_mm]
    if not all_contours_mm:
        raise InputError("{path} holds no closed contour. Give a structure set with the region drawn in it.", path=path)
    grid = next((grid for grid in study_grids if _are_on_slices(all_contours_mm, grid)), None)
    grid = grid or _create_grid(path, all_contours_mm)
    check_size(path, grid.shape)
    masks = []
    for name, contours_mm in structures:
        voxels = np.zeros(grid.shape, bool)
        for indices in map(grid.to_index, contours_mm):
            rows, columns = polygon(indices[:, 1], indices[:, 2], grid.shape[1:])
            voxels[round(indices[:, 0].mean()), rows, columns] ^= True
        masks.append(NamedMask.create(name, Volume(voxels, grid)))
    return SegmentSet(path, grid, masks)


def _list_structures(dataset: Dataset) -> list[Structure]:
    """Return the structures that have closed contours."""
    names = {item.ROINumber: str(item.get("ROIName", "")) for item in dataset.StructureSetROISequence}
    structures = []
    for item in dataset.ROIContourSequence:
        contours_mm = [
            np.array(contour.ContourData, float).reshape(-1, 3)
            for contour in item.get("ContourSequence") or []
            if contour.ContourGeometricType in CLOSED_CONTOUR_TYPES and len(contour.ContourData) >= 9
        ]
        if contours_mm:
            structures.append((names[item.ReferencedROINumber], contours_mm))
    return structures


def _are_on_slices(contours_mm: Sequence[Array], grid: Grid) -> bool:
    """Return whether each contour lies in a slice of `grid`, other than in only every second or third slice."""
    heights = [grid.to_index(contour_mm)[:, 0] for contour_mm in contours_mm]
    slice_indices = np.unique([round(height.mean()) for height in heights])
    return bool(
        all(np.abs(height - round(height.mean())).max() < PLANE_TOLERANCE for height in heights)
        and 0 <= slice_indices[0] <= slice_indices[-1] < grid.shape[0]
        and (len(slice_indices) == 1 or np.diff(slice_indices).min() == 1)
    )


def _create_grid(path: Path, contours_mm: Sequence[Array]) -> Grid:
    """Return a grid whose slices are the planes of the contours."""
    largest_mm = max(contours_mm, key=lambda contour_mm: np.ptp(contour_mm, axis=0).sum())
    axes = np.linalg.svd(largest_mm - largest_mm.mean(axis=0), full_matrices=False)[2]  # the last is the normal
    heights_mm = np.sort([contour_mm.mean(axis=0) @ axes[2] for contour_mm in contours_mm])
    gaps_mm = np.diff(heights_mm)[np.diff(heights_mm) > SAME_PLANE_MM]
    if gaps_mm.size:
        slice_mm = np.ptp(heights_mm) / np.round(gaps_mm / gaps_mm.min()).sum()
        points_mm = np.concatenate(contours_mm) @ axes.T
        spacing_mm = np.array([PIXEL_MM, PIXEL_MM, slice_mm])
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([axes.T * spacing_mm, [*points_mm.min(axis=0)[:2], heights_mm[0]] @ axes])
        grid = Grid(tuple((np.round(np.ptp(points_mm, axis=0) / spacing_mm).astype(int) + 1)[::-1].tolist()), matrix)
        if _are_on_slices(contours_mm, grid):
            return grid
    raise InputError(
        "The contours of {path} lie in the slices of none of this study's scans, and do not form evenly spaced planes "
        "themselves. Export the region as a label map or a DICOM Segmentation.",
        path=path,
    )
