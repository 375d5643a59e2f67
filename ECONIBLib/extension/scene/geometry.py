"""Convert between Slicer's RAS nodes and ECONIB's LPS grids."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike

from ECONIBLib.core.diagnostics import Identifying
from ECONIBLib.core.errors import InputError
from ECONIBLib.extension.scene.attributes import Node
from ECONIBLib.imaging.grid import Array, Grid, Volume

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])  # its own inverse


def get_grid(volume_node: Node) -> Grid:
    """Return the grid of a volume node, without its parent transforms."""
    matrix = vtk.vtkMatrix4x4()
    volume_node.GetIJKToRASMatrix(matrix)
    return Grid(volume_node.GetImageData().GetDimensions()[::-1], LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(matrix))


def create_ijk_to_ras(grid: Grid) -> Any:
    """Return the vtkMatrix4x4 from the (i, j, k) indices of `grid` to RAS in mm."""
    return slicer.util.vtkMatrixFromArray(LPS_TO_RAS @ grid.index_to_lps_mm)


def get_transform_between(node: Node, target: Node | None = None) -> Array:
    """Return the 4 x 4 transform from LPS positions of `node` to those of `target`, or of the world."""
    matrix, parents = vtk.vtkMatrix4x4(), [child and child.GetParentTransformNode() for child in (node, target)]
    if parents[0] is not parents[1]:
        if not all(parent.IsTransformToWorldLinear() for parent in parents if parent):
            raise InputError(
                "The node {name} is under a transform that is not linear. Harden it in the Data module.",
                name=Identifying(node.GetName()),
            )
        slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(*parents, matrix)
    return np.asarray(LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(matrix) @ LPS_TO_RAS)


def convert_to_world_ras(node: Node | None, position_lps_mm: ArrayLike) -> Array:
    """Return the world RAS coordinates, shape (3,), of a position in the space of `node`."""
    return np.asarray(LPS_TO_RAS @ get_transform_between(node) @ np.append(position_lps_mm, 1))[:3]


def convert_from_world_ras(node: Node | None, position_ras_mm: ArrayLike) -> Array:
    """Return the LPS coordinates in the space of `node`, shape (3,), of a world position."""
    return np.linalg.solve(LPS_TO_RAS @ get_transform_between(node), np.append(position_ras_mm, 1))[:3]


def find_central_position(mask: Volume) -> Array | None:
    """Return the LPS position in mm of the mask's voxel nearest to its median; the median itself may lie outside it."""
    indices = np.argwhere(mask.array)
    if not len(indices):
        return None
    distances_mm = np.linalg.norm((indices - np.median(indices, axis=0)) * mask.grid.spacing_mm, axis=1)
    return mask.grid.to_lps(indices[distances_mm.argmin()])


def measure_acquisition_shift_mm(node: Node) -> float | None:
    """Return the largest displacement by the acquisition transform of `node`, or None if it has none.

    DICOMScalarVolumePlugin.py adds that grid transform if a slice's corner is 0.001 mm off its header's position.
    """
    parent = node.GetParentTransformNode()
    if (
        parent
        and parent.IsA("vtkMRMLGridTransformNode")
        and re.search(r" acquisition transform(_\d+)?$", parent.GetName())
    ):
        return float(np.abs(slicer.util.arrayFromGridTransform(parent)).max())
    return None


def set_volume(node: Node, volume: Volume) -> None:
    """Copy the voxels and the geometry of `volume` into a volume node."""
    with slicer.util.NodeModify(node):
        node.SetIJKToRASMatrix(create_ijk_to_ras(volume.grid))
        slicer.util.updateVolumeFromArray(node, volume.array)
