"""Read and write the segments of segmentation nodes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from ECONIBLib.core.regions import Segment
from ECONIBLib.extension.scene.attributes import Node
from ECONIBLib.extension.scene.geometry import LPS_TO_RAS, create_ijk_to_ras
from ECONIBLib.imaging.grid import Grid, Volume, find_bounding_box
from ECONIBLib.imaging.resample import resample_volume
from ECONIBLib.imaging.segments import NamedMask

CONVERTER = slicer.vtkSegmentationConverter
TRANSLUCENT_OPACITIES_3D = {"tumor": 0.25, "edema": 0.25, "reference": 0.0}  # by segment ID; others are opaque


def configure_display(node: Node) -> None:
    """Show the segments of a new node as thin outlines, so that they hide no rim of the map."""
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetVisibility2DFill(False)
    display.SetPreferredDisplayRepresentationName2D(CONVERTER.GetBinaryLabelmapRepresentationName())


def set_surfaces_enabled(node: Node, is_enabled: bool) -> None:
    """Create or remove the surfaces that 3D views show. While they exist, Slicer rebuilds them after each stroke."""
    if not is_enabled:
        node.RemoveClosedSurfaceRepresentation()
        return
    segmentation = node.GetSegmentation()
    segmentation.SetConversionParameter("Conversion method", "1")  # surface nets, several times faster
    segmentation.SetConversionParameter("SurfaceNets smoothing", "1")
    node.CreateClosedSurfaceRepresentation()
    for key in segmentation.GetSegmentIDs() if node.GetDisplayNode() else ():
        node.GetDisplayNode().SetSegmentOpacity3D(key, TRANSLUCENT_OPACITIES_3D.get(key, 1.0))


def reset_segments(node: Node, grid: Grid, retained_keys: Collection[str]) -> None:
    """Make `grid` the one that Segment Editor paints on, and remove all segments but `retained_keys`."""
    segmentation = node.GetSegmentation()
    node.SetSourceRepresentationToBinaryLabelmap()
    extent = [end for size in grid.shape[::-1] for end in (0, size - 1)]
    geometry = CONVERTER.SerializeImageGeometry(create_ijk_to_ras(grid), extent)
    segmentation.SetConversionParameter(CONVERTER.GetReferenceImageGeometryParameterName(), geometry)
    for key in set(segmentation.GetSegmentIDs()) - set(retained_keys):
        segmentation.RemoveSegment(key)


def write_segment(node: Node, segment: Segment, voxels: Volume, grid: Grid) -> None:
    """Create or replace one segment. The boolean `voxels` lie on a crop of `grid`, or on an extension of it."""
    segmentation, logic = node.GetSegmentation(), slicer.vtkSlicerSegmentationsModuleLogic
    if not segmentation.GetSegment(segment.key):
        segmentation.AddEmptySegment(segment.key, segment.name, segment.color)
    segmentation.GetSegment(segment.key).SetName(segment.name)
    segmentation.SeparateSegmentLabelmap(segment.key)  # in a shared layer it would overwrite segments that it overlaps
    voxels = crop_to_mask(voxels)
    first_index = grid.to_index(voxels.grid.to_lps((0, 0, 0))).round().astype(int)
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(create_ijk_to_ras(grid))
    if not voxels.array.any():  # ClearSegment would leave a labelmap of doubles, which the surface conversion rejects
        image.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
        labelmap = segmentation.GetSegment(segment.key).GetRepresentation(
            CONVERTER.GetBinaryLabelmapRepresentationName()
        )
        labelmap.DeepCopy(image)
        labelmap.Modified()
        return
    image.SetExtent(np.column_stack([first_index, first_index + voxels.grid.shape - 1])[::-1].ravel().tolist())
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.array.astype(np.uint8).ravel(), deep=True))
    logic.SetBinaryLabelmapToSegment(image, node, segment.key, logic.MODE_REPLACE)


def write_segments(node: Node, labels: Volume, segments: Sequence[Segment]) -> None:
    """Replace the content of `node` by one segment for each label of `labels`."""
    reset_segments(node, labels.grid, [segment.key for segment in segments])
    cropped = crop_to_mask(labels)
    for segment in segments:
        write_segment(node, segment, Volume(cropped.array == segment.label, cropped.grid), labels.grid)


def read_segments(node: Node, lattice: Grid) -> list[NamedMask]:
    """Return the segments that are not empty, each cropped from an extension of `lattice`, in the node's own space."""
    node.CreateBinaryLabelmapRepresentation()
    segmentation, masks = node.GetSegmentation(), []
    for key in segmentation.GetSegmentIDs():
        segment = segmentation.GetSegment(key)
        image = segment.GetRepresentation(CONVERTER.GetBinaryLabelmapRepresentationName())
        if image and (grid := _get_image_grid(image)) and (scalars := image.GetPointData().GetScalars()):
            voxels = crop_to_mask(Volume(vtk_to_numpy(scalars).reshape(grid.shape) == segment.GetLabelValue(), grid))
            masks.append(NamedMask.create(segment.GetName() or "", resample_to_lattice(voxels, lattice), key))
    return [mask for mask in masks if mask.voxels.array.any()]


def get_common_grid(node: Node) -> Grid | None:
    """Return a grid on the first segment's lattice that holds all segments of `node`, or None if they are empty."""
    node.CreateBinaryLabelmapRepresentation()
    segmentation, name = node.GetSegmentation(), CONVERTER.GetBinaryLabelmapRepresentationName()
    images = [segmentation.GetSegment(key).GetRepresentation(name) for key in segmentation.GetSegmentIDs()]
    if not (grids := [grid for image in images if image and (grid := _get_image_grid(image))]):
        return None
    corner_indices = grids[0].to_index(np.vstack([grid.list_corners_mm(0.499) for grid in grids]))
    first_index, last_index = corner_indices.min(axis=0).round(), corner_indices.max(axis=0).round()
    return grids[0].derive((last_index - first_index + 1).astype(int), first_index)


def crop_to_mask(mask: Volume) -> Volume:
    """Return a view of the bounding box of the non-zero voxels; one voxel if there are none."""
    return mask.crop(find_bounding_box(mask.array) if mask.array.any() else np.s_[:1, :1, :1])


def resample_to_lattice(mask: Volume, lattice: Grid) -> Volume:
    """Return `mask` as booleans on the part of an unbounded extension of `lattice` that covers it."""
    corner_indices = lattice.to_index(mask.grid.list_corners_mm(0.499))
    first_index, last_index = corner_indices.min(axis=0).round(), corner_indices.max(axis=0).round()
    grid = lattice.derive((last_index - first_index + 1).astype(int), first_index)
    return Volume((mask.array if grid.matches(mask.grid) else resample_volume(mask, grid, "nearest").array) > 0, grid)


def _get_image_grid(image: Node) -> Grid | None:
    if image.IsEmpty():
        return None
    matrix, shape = vtk.vtkMatrix4x4(), image.GetDimensions()[::-1]
    image.GetImageToWorldMatrix(matrix)
    return Grid(shape, LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(matrix)).derive(shape, image.GetExtent()[4::-2])
