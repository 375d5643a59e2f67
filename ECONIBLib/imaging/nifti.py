"""Read and write NIfTI by nibabel's rules, which are the field's.

ITK ignores an sform unless its code is "scanner", and refuses shear and NIfTI-2. Slicer's own Python lacks nibabel,
so only the worker may import this module.
"""

from __future__ import annotations

import gzip
import logging
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array, Grid

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
MM_PER_SPACE_CODE = {1: 1000.0, 3: 0.001}  # metres and micrometres
GZIP_MAGIC = b"\x1f\x8b"
MAX_QFORM_SHEAR = 1e-5

logging.getLogger("nibabel.global").disabled = True  # it prints each header field that it corrects


def read_nifti_header(path: Path) -> Any:
    """Return the header of a NIfTI-1 or NIfTI-2 file, or None if `path` has neither signature."""
    with _open_stream(path) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for header_class in (nibabel.Nifti2Header, nibabel.Nifti1Header):
        if header_class.may_contain_header(block):
            try:
                return header_class(block[: header_class.sizeof_hdr])
            except (HeaderDataError, WrapStructError) as error:
                raise EOFError(f"its header is invalid: {error}") from error
    return None


def get_geometry(header: Any, path: Path) -> tuple[Grid, int]:
    """Return the grid, from the sform if it is set and else from the qform, and the number of frames."""
    shape = header.get_data_shape()
    if header.get_data_dtype().kind not in "iuf" or sum(size > 1 for size in shape[3:]) > 1:
        raise InputError(
            "{path} holds complex, colour or 5D data. Export the magnitude as 3D or 4D.", "unsupported_image", path=path
        )
    try:
        matrix = RAS_TO_LPS @ header.get_best_affine()
    except (HeaderDataError, ValueError) as error:
        raise EOFError(f"its qform is invalid: {error}") from error
    matrix[:3] *= MM_PER_SPACE_CODE.get(int(header["xyzt_units"]) & 0x07, 1.0)
    if len(shape) < 3 or (shape[2] == 1 and not matrix[:3, 2].any()):
        normal = np.cross(matrix[:3, 0], matrix[:3, 1])
        matrix[:3, 2] = matrix[:3, 2] if matrix[:3, 2].any() else normal / (np.linalg.norm(normal) or 1)
    return Grid((*shape, 1, 1)[2::-1], matrix), math.prod(shape[3:])


def read_nifti_voxels(header: Any, data_path: Path) -> Array:
    """Return the scaled voxels as a flat array in file order. Raise EOFError if the file is too short."""
    stored = np.empty(math.prod(header.get_data_shape()), header.get_data_dtype())
    is_single_file = header["magic"].item().startswith(b"n+")
    with _open_stream(data_path) as stream:
        stream.seek(max(header.get_data_offset(), header.single_vox_offset * is_single_file))
        if stream.readinto(stored.view(np.uint8)) < stored.nbytes:
            raise EOFError("it ends before its last voxel")
    slope, intercept = float(header["scl_slope"]), np.nan_to_num(float(header["scl_inter"]))
    if slope == 0 or not math.isfinite(slope) or (slope, intercept) == (1, 0):
        return stored.astype(stored.dtype.newbyteorder("="), copy=False)
    scaled = stored.astype(np.float32)
    scaled *= slope
    scaled += intercept
    return scaled


def write_nifti(path: Path, array: Array, grid: Grid) -> None:
    """Write `array`, shape (k, j, i), as .nii or .nii.gz. A qform cannot hold shear, so it is then left unset."""
    affine = RAS_TO_LPS @ grid.index_to_lps_mm
    directions = grid.steps_mm / grid.spacing_mm[::-1]
    image = nibabel.Nifti1Image((array.view(np.uint8) if array.dtype == bool else array).T, affine)
    image.set_sform(affine, "scanner")
    if np.allclose(directions.T @ directions, np.eye(3), atol=MAX_QFORM_SHEAR):
        image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    content = image.to_bytes()
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix.lower() == ".gz" else content)


def _open_stream(path: Path) -> Any:
    with path.open("rb") as stream:
        is_compressed = path.suffix.lower() != ".img" and stream.read(2) == GZIP_MAGIC
    return gzip.open(path) if is_compressed else path.open("rb")
