"""A fast path for indexing classic little-endian files: locate the elements, and convert only those that are read.

pydicom builds an object for every element, which takes most of the time of indexing. Any file that this module does
not fully understand is left to pydicom.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from ECONIBLib.dicom.tags import Tags, ValueCache, get_tag

type Elements = dict[int, bytes]  # each top-level element, with its tag and length, by tag

PREAMBLE_SIZE = 132
BLOCK_SIZE = 8192
MAX_HEADER_SIZE = 2**20
UNDEFINED_LENGTH = 0xFFFFFFFF
DELIMITER_GROUP, ITEM_ELEMENT = 0xFFFE, 0xE000
TRANSFER_SYNTAX, CHARACTER_SET, PIXEL_DATA = 0x00020010, 0x00080005, 0x7FE00010
FUNCTIONAL_GROUP = 0x5200
# Single ASCII values that differ from image to image, and so are never in the cache. They are returned as text.
PLAIN_TEXT_TAGS = frozenset(map(get_tag, ("SOPInstanceUID", "InstanceNumber", "AcquisitionTime", "TriggerTime")))
HAS_LONG_LENGTH = {vr.encode(): vr in EXPLICIT_VR_LENGTH_32 for vr in STANDARD_VR}
UNSUPPORTED_SYNTAXES = (uid.ExplicitVRBigEndian.encode(), uid.DeflatedExplicitVRLittleEndian.encode())

_unpack_explicit, _unpack_length = struct.Struct("<HH2sH").unpack_from, struct.Struct("<I").unpack_from


class ScannedTags(Tags):
    """The tags of a classic image, converted from its bytes on demand."""

    def __init__(self, elements: Elements, is_implicit: bool, header_size: int, value_cache: ValueCache) -> None:
        super().__init__([elements], value_cache)  # type: ignore[list-item]
        self.elements, self.is_implicit, self.header_size = elements, is_implicit, header_size
        self._character_set = elements.get(CHARACTER_SET)
        self._read_tags: dict[int, None] = {}

    def get(self, *keywords: str) -> Any:
        for keyword in keywords:
            if (value := self._read_value(None, get_tag(keyword))) is not None:
                return value
        return None

    def memoize[T](self, function: Callable[[Tags], T]) -> T:
        """The result depends only on the elements that `function` read, so it holds wherever those are equal."""
        results_by_tags = self.value_cache.setdefault((function, self.is_implicit, self._character_set), {})
        for tags, results in results_by_tags.items():
            if (key := tuple(map(self.elements.get, tags))) in results:
                return results[key]  # type: ignore[no-any-return]
        self._read_tags = {}
        result = function(self)
        tags = tuple(self._read_tags)
        results_by_tags.setdefault(tags, {})[tuple(map(self.elements.get, tags))] = result
        return result

    def _read_value(self, layer: Any, tag: int) -> Any:
        self._read_tags[tag] = None
        if (element := self.elements.get(tag)) is None:
            return None
        if tag in PLAIN_TEXT_TAGS and element[4:6] != b"UN":
            return element[8:].strip(b"\0 ").decode("latin-1") or None
        creator_tag = tag & 0xFFFF0000 | tag >> 8 & 0xFF if tag & 0x10000 else 0  # it gives a private element's VR
        key = (element, self._character_set, self.elements.get(creator_tag))
        if key not in self.value_cache:
            tags = [BaseTag(other) for other in (CHARACTER_SET, creator_tag, tag) if other in self.elements]
            dataset = Dataset({other: self._create_raw_element(other) for other in tags})
            self.value_cache[key] = Tags([dataset], {})._read_value(dataset, tag)
        return self.value_cache[key]

    def _create_raw_element(self, tag: BaseTag) -> RawDataElement:
        element, is_implicit = self.elements[int(tag)], self.is_implicit and tag.group != 2
        vr = None if is_implicit else element[4:6].decode()
        value = element[12 if vr in EXPLICIT_VR_LENGTH_32 else 8 :]
        return RawDataElement(tag, vr, len(value), value, 0, is_implicit, True)


def scan_header(stream: BinaryIO, value_cache: ValueCache) -> ScannedTags | None:
    """Return the tags of a classic little-endian image, with `stream` at its pixel data; None for other files."""
    stream.seek(0)
    buffer = stream.read(BLOCK_SIZE)
    while buffer[PREAMBLE_SIZE - 4 : PREAMBLE_SIZE] == b"DICM":
        with suppress(struct.error):  # the buffer ends inside the header
            scanned = _scan_buffer(buffer, value_cache)
            stream.seek(scanned.header_size if scanned else 0)
            return scanned
        if len(buffer) >= MAX_HEADER_SIZE or not (block := stream.read(15 * len(buffer))):
            break
        buffer += block
    return None


def _scan_buffer(buffer: bytes, value_cache: ValueCache) -> ScannedTags | None:
    elements: Elements = {}
    offset = _scan_elements(buffer, PREAMBLE_SIZE, False, 0x00030000, elements)
    syntax = elements.get(TRANSFER_SYNTAX, b"")[8:].rstrip(b"\0 ")
    if offset is None or not syntax or syntax in UNSUPPORTED_SYNTAXES:
        return None
    is_implicit = syntax == uid.ImplicitVRLittleEndian.encode()
    offset = _scan_elements(buffer, offset, is_implicit, FUNCTIONAL_GROUP << 16, elements)
    if offset is None or _unpack_explicit(buffer, offset)[0] == FUNCTIONAL_GROUP:
        return None
    offset = _scan_elements(buffer, offset, is_implicit, PIXEL_DATA, elements)
    if offset is None or struct.unpack_from("<HH", buffer, offset) != divmod(PIXEL_DATA, 0x10000):
        return None
    return ScannedTags(elements, is_implicit, offset, value_cache)


def _scan_elements(buffer: bytes, offset: int, is_implicit: bool, end_tag: int, elements: Elements) -> int | None:
    """Add the top-level elements before `end_tag` to `elements`, and return the next offset; None if malformed."""
    depth, start, tag = 0, offset, -1  # `depth` counts the open sequences and items of undefined length
    while True:
        group, element, vr, length = _unpack_explicit(buffer, offset)
        if not depth:
            previous_tag, tag, start = tag, group << 16 | element, offset
            if tag >= end_tag or tag <= previous_tag:
                return offset if tag >= end_tag else None
        if is_implicit or group == DELIMITER_GROUP:
            (length,) = _unpack_length(buffer, offset + 4)
        elif has_long_length := HAS_LONG_LENGTH.get(vr):
            offset += 4
            (length,) = _unpack_length(buffer, offset + 4)
            if length == UNDEFINED_LENGTH and vr != b"SQ":  # its content has another encoding
                return None
        elif has_long_length is None:
            return None
        offset += 8
        if length == UNDEFINED_LENGTH:
            depth += 1
            continue
        offset += length
        if group == DELIMITER_GROUP and element != ITEM_ELEMENT:
            depth -= 1
        if not depth:
            elements[tag] = buffer[start:offset]
