"""Read a DICOM Segmentation or RT Structure Set as named masks."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import RTStructureSetStorage

from ECONIBLib.core.errors import InputError, create_open_error
from ECONIBLib.dicom.itk_decoder import register_decoder
from ECONIBLib.dicom.structure_set import read_structure_set
from ECONIBLib.imaging.grid import Grid, Volume
from ECONIBLib.imaging.segments import NamedMask, SegmentSet
from ECONIBLib.imaging.series import check_size

DERIVED_SEGMENT_PATTERN = r"enhancing_dce|lesion_\d+"  # tracking IDs of what ECONIB derives from the tumour's segment


def read_segmentation(path: Path, study_grids: Sequence[Grid] = ()) -> tuple[SegmentSet, str]:
    """Return the segments of the file `path`, and its PatientID. Contours may be drawn on any of `study_grids`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pydicom's warnings quote header values
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            is_structure_set = header.get("SOPClassUID") == RTStructureSetStorage
            segments = read_structure_set(path, header, study_grids) if is_structure_set else _read_seg(path)
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise create_open_error(path, error) from error
    except Exception as error:  # highdicom and pydicom raise many types for a file of another format
        raise InputError(
            "{path} is not a readable DICOM Segmentation or RT Structure Set ({error}). Give one, a label map or a "
            ".seg.nrrd.",
            path=path,
            error=error,
        ) from error
    return segments, str(header.get("PatientID", ""))


def _read_seg(path: Path) -> SegmentSet:
    import highdicom  # slow to import

    register_decoder()
    segmentation = highdicom.seg.segread(path)
    geometry = segmentation.get_volume_geometry()
    check_size(path, (*(geometry.spatial_shape if geometry else ()), segmentation.number_of_segments))
    volume = segmentation.get_volume()
    grid = Grid(volume.spatial_shape, volume.affine[:, [2, 1, 0, 3]], volume.frame_of_reference_uid or "")
    descriptions = map(segmentation.get_segment_description, segmentation.segment_numbers)
    masks = []
    for description, layer in zip(descriptions, np.moveaxis(volume.array, -1, 0), strict=True):
        key = str(description.tracking_id or "") if segmentation.get("Manufacturer") == "ECONIB" else ""
        if not re.fullmatch(DERIVED_SEGMENT_PATTERN, key):
            masks.append(NamedMask.create(description.segment_label, Volume(layer >= 0.5, grid), key))
    return SegmentSet(path, grid, masks)
