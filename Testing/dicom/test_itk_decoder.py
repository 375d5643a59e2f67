"""JPEG Lossless through SimpleITK, on codestreams from an encoder that follows ITU-T T.81, annex H."""

import struct

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1

from ECONIBLib.dicom.itk_decoder import register_decoder
from Testing.support.small_series import create_instances, make_series
from Testing.support.vendors import set_elements


def encode_jpeg_lossless(plane, precision):
    """Return the codestream of `plane`, with predictor 1 and a 5-bit Huffman code for each difference category."""
    samples = plane.astype(int) % 2**precision
    predictions = np.column_stack([[2 ** (precision - 1), *samples[:-1, 0]], samples[:, :-1]])
    bits = ""
    for difference in ((samples - predictions + 32767) % 65536 - 32767).ravel().tolist():
        category = abs(difference).bit_length()
        bits += f"{category:05b}"
        if 0 < category < 16:
            bits += f"{(difference - (difference < 0)) % 2**category:0{category}b}"
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00")
    frame_header = b"\xff\xc3" + struct.pack(">HBHH4B", 11, precision, *plane.shape, 1, 1, 0x11, 0)
    huffman_table = b"\xff\xc4" + bytes([0, 36, 0, 0, 0, 0, 0, 17, *[0] * 11, *range(17)])
    scan_header = b"\xff\xda" + bytes([0, 8, 1, 1, 0, 1, 0, 0])
    return b"\xff\xd8" + frame_header + huffman_table + scan_header + scan + b"\xff\xd9"


def decode_codestreams(codestreams, **elements):
    dataset = set_elements(create_instances(make_series(1, 1))[0], NumberOfFrames=len(codestreams), **elements)
    dataset.file_meta.TransferSyntaxUID = JPEGLosslessSV1
    dataset.add_new("PixelData", "OB", encapsulate(codestreams))
    register_decoder()
    return pydicom.pixel_array(dataset, decoding_plugin="simpleitk")


@given(st.sampled_from([8, 10, 12, 16]), st.booleans(), st.sampled_from(["MONOCHROME1", "MONOCHROME2"]), st.integers(0))
def test_stored_values_are_decoded_exactly(bits_stored, is_signed, interpretation, seed):
    stored = np.random.default_rng(seed).integers(0, 2**bits_stored, (2, 5, 6)) - is_signed * 2 ** (bits_stored - 1)
    decoded = decode_codestreams(
        [encode_jpeg_lossless(plane, bits_stored) for plane in stored],
        BitsAllocated=8 if bits_stored == 8 else 16,
        BitsStored=bits_stored,
        HighBit=bits_stored - 1,
        PixelRepresentation=int(is_signed),
        PhotometricInterpretation=interpretation,
        RescaleSlope=2.5,
    )
    np.testing.assert_array_equal(decoded, stored)


def test_codestream_without_header_is_an_error():
    with pytest.raises(RuntimeError, match="simpleitk"):
        decode_codestreams([bytes(20) + encode_jpeg_lossless(np.ones((5, 6)), 16)[20:]])
