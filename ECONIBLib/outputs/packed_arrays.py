"""A lossless file format for image arrays that is quick to write, and to read with only NumPy and zlib.

A file is a zip archive of `header.json` and one member for each byte of each chunk of the flattened array. A chunk of
float32 values is stored as 16-bit codes where that is exact. The low bytes of a scan are noise, so a member is deflated
only if a sample of it shrinks to under half.
"""

from __future__ import annotations

import json
import zipfile
import zlib
from itertools import batched
from pathlib import Path

import numpy as np

from ECONIBLib.core.parallel import map_in_threads, split_into_blocks
from ECONIBLib.imaging.grid import Array
from ECONIBLib.imaging.quantization import dequantize, quantize_exactly

MAX_CHUNK_SIZE = 300_000  # voxels; its temporary arrays fit in the processor's cache
BATCH_CHUNK_COUNT = 32  # that are packed in parallel and held in memory
SAMPLE_SIZE = 16_384  # bytes
MAX_COMPRESSED_FRACTION = 0.5


def write_packed_array(path: Path, array: Array) -> None:
    """Write `array`, shape (k, j, i) or (t, k, j, i)."""
    chunk_headers: list[dict[str, object]] = []
    frames = map(np.ravel, array.reshape(-1, *array.shape[-3:]))
    chunks = (frame[block] for frame in frames for block in split_into_blocks(len(frame), MAX_CHUNK_SIZE))
    with zipfile.ZipFile(path, "w") as archive:
        for batch in batched(chunks, BATCH_CHUNK_COUNT):
            for chunk_header, members in map_in_threads(_pack_chunk, batch):
                for byte_index, data in enumerate(members):
                    archive.writestr(f"{len(chunk_headers)}.{byte_index}", data)
                chunk_headers.append(chunk_header)
        header = {"shape": array.shape, "dtype": array.dtype.str, "chunks": chunk_headers}
        archive.writestr("header.json", json.dumps(header))


def read_packed_array(path: Path) -> Array:
    """Read what `write_packed_array` wrote. A damaged file raises ValueError or KeyError."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            array, chunks = np.empty(header["shape"], header["dtype"]), header["chunks"]
            outputs = np.split(array.ravel(), np.cumsum([chunk["size"] for chunk in chunks[:-1]], dtype=int))

            def read_chunk(index: int) -> None:
                members = (
                    archive.read(f"{index}.{byte_index}") for byte_index in range(len(chunks[index]["deflated"]))
                )
                planes = [
                    np.frombuffer(zlib.decompress(data, -zlib.MAX_WBITS) if is_deflated else data, np.uint8)
                    for data, is_deflated in zip(members, chunks[index]["deflated"], strict=True)
                ]
                if step := chunks[index]["step"]:
                    dequantize(planes[1] * np.uint16(256) | planes[0], np.float32(step), outputs[index])
                else:
                    np.stack(planes, axis=1, out=outputs[index].view(np.uint8).reshape(-1, len(planes)))

            map_in_threads(read_chunk, range(len(chunks)))
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path.name}: {error}") from error
    return array


def _pack_chunk(chunk: Array) -> tuple[dict[str, object], list[bytes | memoryview]]:
    """Return the header of the flat `chunk`, and a member for each byte of its values."""
    values, step = (quantize_exactly(chunk) if chunk.dtype == np.float32 else None) or (chunk, None)
    is_deflated, members = [], []
    for plane in values.view(np.uint8).reshape(len(values), -1).T:
        data = np.ascontiguousarray(plane).data
        sample = data[len(data) // 2 :][:SAMPLE_SIZE]
        is_deflated.append(len(_deflate(sample)) < MAX_COMPRESSED_FRACTION * len(sample))
        members.append(_deflate(data) if is_deflated[-1] else data)
    return {"size": len(values), "step": step and float(step), "deflated": is_deflated}, members


def _deflate(data: memoryview) -> bytes:
    from isal import isal_zlib  # four times as fast as zlib; Slicer's process lacks it, and only reads these files

    return isal_zlib.compress(data, 1, wbits=-zlib.MAX_WBITS)
