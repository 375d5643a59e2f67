"""Look up a value wherever a classic or an enhanced object keeps it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

type ValueCache = dict[tuple[Any, ...], Any]

# Functional groups whose items describe other images or other units.
EXCLUDED_GROUPS = ("ReferencedImageSequence", "DerivationImageSequence", "RealWorldValueMappingSequence")
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")


@cache
def get_tag(keyword: str) -> int:
    """Return the tag of a DICOM keyword."""
    return tag_for_keyword(keyword) or 0


class Tags:
    """The values of one frame: the first of `layers` that has a tag gives it.

    Converting a value costs more than parsing the file, and a series repeats nearly all values. So `value_cache`
    keeps each conversion by the bytes that it came from.
    """

    def __init__(self, layers: Sequence[Dataset], value_cache: ValueCache) -> None:
        self.layers, self.value_cache = layers, value_cache

    def get(self, *keywords: str) -> Any:
        """Return the value of the first of `keywords` that has one, or None. Several values are a tuple."""
        for keyword in keywords:
            for layer in self.layers:
                if (value := self._read_value(layer, get_tag(keyword))) is not None:
                    return value
        return None

    def get_private(self, group: int, creator: str, element: int, default_block: int | None = None) -> Any:
        """Return a private value through its upper-case `creator`, or from `default_block` if creators were removed."""
        for layer in self.layers:
            for block in range(0x10, 0x17):
                owner = self._read_value(layer, group << 16 | block)
                if owner is None and block != default_block:
                    continue
                if owner is None or str(owner).upper() == creator:
                    value = self._read_value(layer, group << 16 | block << 8 | element)
                    if value is not None:
                        return value
        return None

    def get_text(self, *keywords: str) -> str:
        """Return `get_strings`, joined with spaces."""
        return " ".join(self.get_strings(*keywords))

    def get_strings(self, *keywords: str) -> tuple[str, ...]:
        """Return the values of `get` as text."""
        return convert_to_strings(self.get(*keywords))

    def get_last_strings(self, keyword: str) -> tuple[str, ...]:
        """Return the values of `keyword` in the last layer that has it, which is a vendor's private one if any."""
        return Tags(self.layers[::-1], self.value_cache).get_strings(keyword)

    def memoize[T](self, function: Callable[[Tags], T]) -> T:
        """Return `function(self)`. A subclass may reuse the result for other images of the series."""
        return function(self)

    def _read_value(self, layer: Dataset, tag: int) -> Any:
        if tag not in layer.keys():  # noqa: SIM118 - `in layer` converts the tag first, slowly
            return None
        raw = layer.get_item(tag)
        key = None
        if isinstance(raw, RawDataElement):
            key = (tag, raw.VR, raw.value, raw.is_little_endian, str(layer.original_character_set))
            if key in self.value_cache:
                return self.value_cache[key]
        try:
            element = layer[tag]
            value = None if element.is_empty else element.value
        except Exception:  # pydicom raises many exception types for a malformed value, which is then unknown
            value = None
        value = tuple(value) if isinstance(value, MultiValue | list) else value
        if key:
            self.value_cache[key] = value
        return value


def convert_to_strings(value: Any) -> tuple[str, ...]:
    """Return an element's values as text without control characters. An unknown private element arrives as bytes."""
    if value is None:
        return ()
    if isinstance(value, str):
        return (CONTROL_CHARACTERS.sub(" ", value).strip(),)
    values = value.decode("latin-1").split("\\") if isinstance(value, bytes) else value
    return tuple(
        CONTROL_CHARACTERS.sub(" ", str(item)).strip()
        for item in (values if isinstance(values, tuple | list) else (values,))
    )


def list_frame_tags(dataset: Dataset, value_cache: ValueCache) -> list[Tags]:
    """Return one `Tags` for each frame of an object."""
    per_frame_groups = dataset.get("PerFrameFunctionalGroupsSequence")
    if not per_frame_groups:
        return [Tags([dataset], value_cache)]
    shared_groups = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    shared_public, shared_private = _list_group_items(shared_groups)
    frame_tags = []
    for groups in per_frame_groups:
        public, private = _list_group_items(groups)
        layers = [*public, *shared_public, dataset, groups, shared_groups, *private, *shared_private]
        frame_tags.append(Tags(layers, value_cache))
    return frame_tags


def _list_group_items(groups: Dataset) -> tuple[list[Dataset], list[Dataset]]:
    """Return the first item of each public, and of each private, functional group."""
    elements = [item for item in groups if item.VR == "SQ" and item.value and item.keyword not in EXCLUDED_GROUPS]
    return (
        [element.value[0] for element in elements if not element.is_private],
        [element.value[0] for element in elements if element.is_private],
    )
