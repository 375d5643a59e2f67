"""Read NRRD, NIfTI, Analyze and MetaImage files; write NRRD and masks."""

from __future__ import annotations

import gzip
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk

from ECONIBLib.core.atomic import stage_file
from ECONIBLib.core.errors import InputError, create_open_error, is_out_of_memory
from ECONIBLib.imaging.ascii_paths import alias_for_itk
from ECONIBLib.imaging.file_names import find_companion, split_image_name
from ECONIBLib.imaging.grid import Array, Grid, Volume
from ECONIBLib.imaging.series import check_size

NIFTI_SUFFIXES = (".nii", ".nii.gz")
PAIR_HEADER_SUFFIXES, PAIR_DATA_SUFFIXES = (".hdr", ".hdr.gz"), (".img", ".img.gz")
HEADER_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd", *NIFTI_SUFFIXES, *PAIR_HEADER_SUFFIXES)
NRRD_TYPES = {"uint8": "unsigned char", "int16": "short", "uint16": "unsigned short", "float32": "float"}
GZIP_WBITS = 16 + zlib.MAX_WBITS
MAX_LABEL_COUNT = 32  # with more values, a file is taken to be an image

sitk.ProcessObject.SetGlobalWarningDisplay(False)  # it would print file paths to the console


class ImageHeader(NamedTuple):
    """An image file without its voxels."""

    grid: Grid
    frame_count: int
    fields: dict[str, str]  # named as ITK names them


def is_image_file(path: Path) -> bool:
    """Return whether `path` is named as an image other than DICOM. Some DICOM files end in .img, with no .hdr."""
    suffix = split_image_name(path)[1]
    return suffix in HEADER_SUFFIXES or (
        suffix in PAIR_DATA_SUFFIXES and bool(find_companion(path, PAIR_HEADER_SUFFIXES))
    )


def read_image_header(path: Path) -> ImageHeader:
    """Return the header of the image at `path`, or raise InputError."""
    with _translate_errors(path):
        if (header := _read_nifti_header(path)) is not None:
            return _describe_nifti(header, path)
        with _open_with_itk(path) as reader:
            return _describe_itk_image(reader, path)


def read_image(path: Path) -> tuple[Array, Grid, dict[str, str]]:
    """Return a file's voxels, shape (t, k, j, i), its grid and its header fields."""
    grid, frame_count, fields = read_image_header(path)
    check_size(path, (frame_count, *grid.shape))
    with _translate_errors(path):
        if (header := _read_nifti_header(path)) is not None:
            from ECONIBLib.imaging.nifti import read_nifti_voxels

            array = read_nifti_voxels(header, _get_data_path(path))
        else:
            _check_analyze_length(path, fields, frame_count * math.prod(grid.shape))
            with _open_with_itk(path) as reader:
                array = sitk.GetArrayFromImage(reader.Execute())
                # NRRD keeps frames as the components of each voxel.
                array = np.moveaxis(array, -1, 0) if reader.GetNumberOfComponents() > 1 else array
    return array.reshape(frame_count, *grid.shape), grid, fields


def read_header(path: Path) -> tuple[dict[str, str], int]:
    """Return a file's header fields and frame count through ITK, for Slicer's process; ({}, 0) if that fails."""
    try:
        with _open_with_itk(path) as reader:
            header = _describe_itk_image(reader, path)
    except (RuntimeError, OSError, InputError):
        return {}, 0
    return header.fields, header.frame_count


def read_volume(path: Path) -> Volume:
    """Return the one volume of the image at `path`, in its stored data type."""
    array, grid, _ = read_image(path)
    if len(array) > 1:
        raise InputError("{path} holds {frame_count} volumes. Give a file with one.", path=path, frame_count=len(array))
    return Volume(array[0], grid)


def write_nrrd(
    path: Path, array: Array, grid: Grid, fields: Mapping[str, str] | None = None, packed: bool = True
) -> None:
    """Write `array`, shape (k, j, i) or (t, k, j, i), with its geometry and no other field than `fields`.

    SimpleITK can neither choose zlib's strategy, which makes masks several times quicker, nor mark layers as the
    `list` axis that a .seg.nrrd needs.
    """

    def format_vector(values: Array) -> str:
        return "(" + ",".join(repr(float(value)) for value in values) + ")"

    has_layers = array.ndim == 4
    voxels = np.ascontiguousarray(np.moveaxis(array, 0, -1) if has_layers else array)
    lines = [
        "NRRD0004",
        f"type: {NRRD_TYPES[array.dtype.name]}",
        f"dimension: {array.ndim}",
        "space: left-posterior-superior",
        "sizes: " + " ".join(map(str, voxels.shape[::-1])),
        "space directions: " + "none " * has_layers + " ".join(map(format_vector, grid.steps_mm.T)),
        "kinds: " + "list " * has_layers + "domain domain domain",
        "endian: little",
        f"encoding: {'gzip' if packed else 'raw'}",
        "space origin: " + format_vector(grid.index_to_lps_mm[:3, 3]),
        *(f"{key}:={value}" for key, value in (fields or {}).items()),
    ]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        file.write(_compress_voxels(voxels) if packed else voxels.data)


def _compress_voxels(voxels: Array) -> bytes:
    """Return contiguous `voxels` in the gzip format."""
    if voxels.dtype.kind == "f":
        from isal import isal_zlib  # six times as fast; Slicer's process lacks it, and compresses only masks

        return isal_zlib.compress(voxels.data, 1, wbits=GZIP_WBITS)
    compressor = zlib.compressobj(1, wbits=GZIP_WBITS, strategy=zlib.Z_RLE if voxels.itemsize == 1 else 0)
    return compressor.compress(voxels.data) + compressor.flush()


def check_mask_path(path: Path) -> None:
    """Refuse a path that `write_mask` cannot use, or that holds something other than a mask."""
    if split_image_name(path)[1] not in (".nrrd", *NIFTI_SUFFIXES):
        raise InputError("{path} is not the name of an image. End it in .nrrd, .nii or .nii.gz.", path=path)
    if path.exists() and not np.isin(read_volume(path).array, range(MAX_LABEL_COUNT)).all():
        raise InputError("{path} exists and is not a mask, so it is left as it is. Choose another name.", path=path)


def write_mask(path: Path, mask: Volume) -> None:
    """Replace `path` atomically with `mask`, as NRRD or NIfTI according to its suffix."""
    with stage_file(path) as staged_path:
        if path.suffix.lower() == ".nrrd":
            write_nrrd(staged_path, mask.array, mask.grid)
        else:
            from ECONIBLib.imaging.nifti import write_nifti

            write_nifti(staged_path, mask.array, mask.grid)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Turn the readers' errors into InputError. Only a file that can be opened is called damaged."""
    try:
        path.open("rb").close()  # ITK reports every failure to open as a missing file
        yield
    except FileNotFoundError as error:
        raise InputError("{path} does not exist. Check the path.", path=Path(error.filename)) from error
    except (PermissionError, IsADirectoryError) as error:
        raise create_open_error(Path(error.filename), error) from error
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            "{path} is damaged, truncated or not an image ({cause}). Copy or export it again.",
            "damaged_file",
            path=path,
            cause=RuntimeError(str(error).strip().rpartition("\n")[2]),  # as an exception, since it may quote the path
        ) from error


@contextmanager
def _open_with_itk(path: Path) -> Iterator[sitk.ImageFileReader]:
    reader = sitk.ImageFileReader()
    with alias_for_itk(path) as alias:
        reader.SetFileName(alias)
        reader.ReadImageInformation()
        yield reader


def _describe_itk_image(reader: sitk.ImageFileReader, path: Path) -> ImageHeader:
    dimension, component_count = reader.GetDimension(), reader.GetNumberOfComponents()
    is_complex = reader.GetPixelID() in (sitk.sitkComplexFloat32, sitk.sitkComplexFloat64)
    if is_complex or dimension > 4 or (dimension == 4 and component_count > 1):
        raise InputError(
            "{path} holds complex or 5D data. Export the magnitude as 3D or 4D.", "unsupported_image", path=path
        )
    axis_count, matrix = min(dimension, 3), np.eye(4)
    steps_mm = np.reshape(reader.GetDirection(), (dimension, dimension)) * reader.GetSpacing()
    matrix[:axis_count, :axis_count] = steps_mm[:axis_count, :axis_count]
    matrix[:axis_count, 3] = reader.GetOrigin()[:axis_count]
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    frame_count = math.prod(reader.GetSize()[3:]) * component_count
    return ImageHeader(Grid((*reader.GetSize(), 1)[2::-1], matrix), frame_count, fields)


def _read_nifti_header(path: Path) -> Any:
    """Return nibabel's header, or None for another format, such as an Analyze pair."""
    if split_image_name(path)[1] not in (*NIFTI_SUFFIXES, *PAIR_HEADER_SUFFIXES, *PAIR_DATA_SUFFIXES):
        return None
    from ECONIBLib.imaging.nifti import read_nifti_header

    is_data_file = split_image_name(path)[1] in PAIR_DATA_SUFFIXES
    return read_nifti_header((is_data_file and find_companion(path, PAIR_HEADER_SUFFIXES)) or path)


def _describe_nifti(header: Any, path: Path) -> ImageHeader:
    from ECONIBLib.imaging.nifti import get_geometry

    fields = {"pixdim[4]": str(header["pixdim"][4]), "xyzt_units": str(header["xyzt_units"])}
    fields["descrip"] = header["descrip"].item().decode("latin-1")
    return ImageHeader(*get_geometry(header, path), fields)


def _get_data_path(path: Path) -> Path:
    if split_image_name(path)[1] not in PAIR_HEADER_SUFFIXES:
        return path
    return find_companion(path, PAIR_DATA_SUFFIXES) or path.with_suffix(".img")


def _check_analyze_length(path: Path, fields: Mapping[str, str], voxel_count: int) -> None:
    """ITK fills a truncated Analyze image with zeros and reports nothing."""
    if "bitpix" not in fields:
        return
    data_path = _get_data_path(path)
    with gzip.open(data_path) if data_path.suffix.lower() == ".gz" else data_path.open("rb") as file:
        file.seek(int(float(fields["vox_offset"])) + voxel_count * int(fields["bitpix"]) // 8 - 1)
        if not file.read(1):
            raise EOFError("it ends before its last voxel")
