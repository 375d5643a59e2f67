"""A pydicom decoding plugin for JPEG Lossless and JPEG-LS, on the GDCM that SimpleITK links statically.

The python-gdcm package is no alternative: its shared libraries bind to those of Slicer's ITK, and the process then
crashes at exit.
"""

from __future__ import annotations

import io
from functools import cache
from pathlib import Path

import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

from ECONIBLib.imaging.ascii_paths import alias_for_itk, create_itk_directory
from ECONIBLib.imaging.grid import Array

TRANSFER_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGLSNearLossless)
PIXEL_DATA_START = b"\xe0\x7f\x10\x00OB\x00\x00\xff\xff\xff\xff"  # (7FE0,0010) with undefined length; PS3.5 A.4
SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0\x00\x00\x00\x00"


@cache
def register_decoder() -> None:
    """Add this plugin to pydicom's decoders of `TRANSFER_SYNTAXES`, after those that are installed."""
    for transfer_syntax in TRANSFER_SYNTAXES:
        get_decoder(transfer_syntax).add_plugin("simpleitk", (__name__, decode_frame.__name__))


def is_available(transfer_syntax: str) -> bool:
    """Return whether the plugin decodes `transfer_syntax`. pydicom calls this function by name."""
    return transfer_syntax in TRANSFER_SYNTAXES


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    """Return the stored values of one compressed frame as little-endian bytes.

    SimpleITK reads only files, so `codestream` is wrapped in a temporary one. That file has no patient, rescale or
    MONOCHROME1 element, so ITK leaves the values as they are stored.
    """
    if runner.samples_per_pixel != 1:
        raise ValueError(f"SamplesPerPixel must be 1, but is {runner.samples_per_pixel}")
    header = _encode_header(
        runner.transfer_syntax,
        (runner.rows, runner.columns),
        runner.bits_allocated,
        runner.bits_stored,
        runner.pixel_representation,
    )
    with create_itk_directory() as directory:
        path = directory / "frame.dcm"
        path.write_bytes(header + PIXEL_DATA_START + encapsulate([codestream]) + SEQUENCE_DELIMITER)
        stored = read_itk_pixels(path)
    return stored.astype(runner.pixel_dtype, copy=False).tobytes()


def read_itk_pixels(path: Path) -> Array:
    """Return a DICOM file's values as ITK's GDCM reader rescales them, shape (frames, rows, columns)."""
    with alias_for_itk(path) as alias:
        values: Array = sitk.GetArrayFromImage(sitk.ReadImage(alias, imageIO="GDCMImageIO"))
    return values


@cache  # encoding takes as long as the decoding of a small frame
def _encode_header(
    transfer_syntax: str, shape: tuple[int, int], bits_allocated: int, bits_stored: int, pixel_representation: int
) -> bytes:
    dataset, buffer = Dataset(), io.BytesIO()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.UID(transfer_syntax)
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.UID("2.25.1")
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.Rows, dataset.Columns = shape
    dataset.BitsAllocated, dataset.BitsStored = bits_allocated, bits_stored
    dataset.HighBit, dataset.PixelRepresentation = bits_stored - 1, pixel_representation
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
