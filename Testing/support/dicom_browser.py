"""Load DICOM into the scene with Slicer's real reader, in the steps of its DICOM plugins.

The steps follow DICOMScalarVolumePlugin.py and MultiVolumeImporterPlugin.py, which slicer-core does not include.
"""

from collections import defaultdict
from itertools import product

import numpy as np
import slicer
import vtk
from slicer import util

MAX_CORNER_ERROR_MM = 1e-3  # above it, Slicer adds an acquisition transform
LPS_TO_RAS = np.array([-1, -1, 1])


def load_study(database, directory, as_sequence=True):
    """Load every series of `directory`, and enter its files in `database`. Return the nodes by series number.

    With `as_sequence`, classic images described as "dynamic" become one sequence, whose proxy is returned.
    """
    groups = defaultdict(list)
    for header in database.import_directory(directory):
        is_dynamic = as_sequence and "dynamic" in header.SeriesDescription and "NumberOfFrames" not in header
        groups["dynamic" if is_dynamic else header.SeriesNumber].append(header)
    nodes = {}
    for key, headers in groups.items():
        headers.sort(key=lambda header: (header.SeriesNumber, header.InstanceNumber))
        name = f"{headers[0].SeriesNumber}: {headers[0].SeriesDescription}"
        frames = split_into_frames(headers) if key == "dynamic" else [headers]
        nodes[headers[0].SeriesNumber] = load_sequence(name, frames) if len(frames) > 1 else load_volume(name, headers)
    return nodes


def split_into_frames(headers):
    by_position = defaultdict(list)
    for header in headers:
        by_position[tuple(header.ImagePositionPatient)].append(header)
    return [list(frame) for frame in zip(*by_position.values(), strict=True)]


def load_volume(name, headers):
    """Load the files of `headers` as one scalar volume. A multi-frame file becomes one stack of all its frames."""
    is_classic = "ImagePositionPatient" in headers[0]
    if is_classic:
        normal = np.cross(*np.reshape(headers[0].ImageOrientationPatient, (2, 3)).astype(float))
        headers = sorted(headers, key=lambda header: normal @ np.array(header.ImagePositionPatient, float))
    reader = slicer.vtkITKArchetypeImageSeriesScalarReader()
    reader.SetArchetype(headers[0].filename)
    for header in headers:
        reader.AddFileName(header.filename)
    reader.SetSingleFile(0)
    reader.SetOutputScalarTypeToNative()
    reader.SetDesiredCoordinateOrientationToNative()
    reader.SetUseNativeOriginOn()
    reader.SetDICOMImageIOApproachToGDCM()
    reader.Update()
    assert reader.GetErrorCode() == 0
    image, ijk_to_ras = vtk.vtkImageData(), vtk.vtkMatrix4x4()
    image.DeepCopy(reader.GetOutput())
    image.SetSpacing(1, 1, 1)
    image.SetOrigin(0, 0, 0)
    vtk.vtkMatrix4x4.Invert(reader.GetRasToIjkMatrix(), ijk_to_ras)
    if not slicer.vtkMRMLVolumeNode.IsIJKCoordinateSystemRightHanded(ijk_to_ras):
        slicer.vtkMRMLVolumeNode.ReverseSliceOrder(image, ijk_to_ras)
        headers = headers[::-1]
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
    node.SetAndObserveImageData(image)
    node.SetIJKToRASMatrix(ijk_to_ras)
    node.SetAttribute("DICOM.instanceUIDs", " ".join(header.SOPInstanceUID for header in headers))
    if is_classic and len(headers) == image.GetDimensions()[2]:
        add_acquisition_transform(node, headers, util.arrayFromVTKMatrix(ijk_to_ras))
    return node


def add_acquisition_transform(node, headers, ijk_to_ras):
    """Put `node` under a grid transform that moves its slices' corners to those of `headers`, if they differ."""
    column_count, row_count, slice_count = node.GetImageData().GetDimensions()
    displacements = np.zeros((slice_count, 2, 2, 3))
    for (k, header), j, i in product(enumerate(headers), (0, 1), (0, 1)):
        steps_mm = np.reshape(header.ImageOrientationPatient, (2, 3)).T * np.array(header.PixelSpacing)[::-1]
        corner = np.array([i * column_count, j * row_count])
        header_ras = LPS_TO_RAS * (np.array(header.ImagePositionPatient) + steps_mm @ corner)
        displacements[k, j, i] = header_ras - (ijk_to_ras @ [*corner, k, 1])[:3]
    if np.abs(displacements).max() <= MAX_CORNER_ERROR_MM:
        return
    grid = vtk.vtkImageData(origin=node.GetOrigin(), dimensions=(2, 2, slice_count))
    grid.SetSpacing(np.multiply(node.GetSpacing(), (column_count, row_count, 1)))
    grid.AllocateScalars(vtk.VTK_DOUBLE, 3)
    directions, transform = vtk.vtkMatrix4x4(), slicer.vtkOrientedGridTransform()
    node.GetIJKToRASDirectionMatrix(directions)
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(grid)
    name = slicer.mrmlScene.GenerateUniqueName(f"{node.GetName()} acquisition transform")
    transform_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", name)
    transform_node.SetAndObserveTransformToParent(transform)
    util.arrayFromGridTransform(transform_node)[:] = displacements
    node.SetAndObserveTransformNodeID(transform_node.GetID())


def load_sequence(name, frames):
    """Load a list of headers for each frame as a sequence, and return its proxy. Frames' transforms are hardened."""
    scene = slicer.mrmlScene
    sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
    sequence.SetIndexName("")
    sequence.SetIndexUnit("")
    paths = [header.filename for headers in frames for header in headers]
    sequence.SetAttribute("MultiVolume.FrameFileList", ",".join(paths))
    for index, headers in enumerate(frames):
        volume = load_volume(name, headers)
        if transform_node := volume.GetParentTransformNode():
            volume.HardenTransform()
            scene.RemoveNode(transform_node)
        sequence.SetDataNodeAtValue(volume, str(index))
        scene.RemoveNode(volume)
    browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    browser.SetSaveChanges(sequence, True)
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    return browser.GetProxyNode(sequence)
