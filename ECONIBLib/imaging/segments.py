"""The meaning of a mask's labels, which comes from their names or from the BraTS convention."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage

from ECONIBLib.core.diagnostics import Identifying
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.regions import CAVITY, REFERENCE, SUBREGION_LABELS, SUBREGIONS, TUMOR, VESSEL, Segment
from ECONIBLib.imaging.grid import Array, Grid, Volume, find_bounding_box
from ECONIBLib.imaging.label_values import find_surface

SUBREGION_NAME_PATTERNS = (
    (1, r"^(?!.*flair).*non.?enhanc|necro|\b(ncr|netc?)\b"),
    (2, r"edema|\b(ed|snfh)\b|non.?enhanc.*flair"),
    (3, r"enhanc|\bet\b"),
)
CORE_NAME_PATTERN = r"core|\btc\b"
VESSEL_NAME_PATTERN = r"\b[av]if\b|vessel|sinus|vein|arter"
CAVITY_NAME_PATTERN = r"cavit|resection|\brc\b"
TUMOR_NAME_PATTERN = r"tumou?r|glio|gbm|lesion|gtv|enhanc|necro|edema|core|\b(wt|tc|et|ed|ncr|netc?|snfh)\b"
NOT_TUMOR_NAME_PATTERN = r"normal|healthy|contralat|biops|white matter|nawm|no(n.?|t )tumou?r"
MIN_CONTACT_FRACTION = 0.3  # of the surface of a lone label 1, for it to be a core inside oedema
MAX_NAME_LENGTH = 60  # DICOM allows a segment label 64 characters


@dataclass(frozen=True, eq=False)
class NamedMask:
    """One segment or label of a user's file."""

    name: str
    voxels: Volume  # boolean, cropped to its bounding box
    key: str = ""  # its ID in Slicer
    label: float | None = None  # its value, if the file is a label map

    @classmethod
    def create(cls, name: str, voxels: Volume, key: str = "") -> NamedMask:
        """Return the mask of the boolean `voxels`, cropped, with `name` on one line."""
        cropped = voxels.crop(find_bounding_box(voxels.array) if voxels.array.any() else np.s_[:1, :1, :1])
        name = " ".join(name.replace("\\", "/").split())[:MAX_NAME_LENGTH] or "unnamed"
        return cls(name, Volume(cropped.array.copy(), cropped.grid), key)

    def matches(self, pattern: str) -> bool:
        """Return whether the name contains the regular expression `pattern`, in any case."""
        return bool(re.search(pattern, self.name.replace("_", " "), re.IGNORECASE))


@dataclass(frozen=True, eq=False)
class SegmentSet:
    """All segments of one file or node."""

    source: Path | Identifying  # for messages
    grid: Grid
    masks: Sequence[NamedMask]

    def merge(self, masks: Sequence[NamedMask], labels: Sequence[int] | None = None) -> Volume:
        """Return `masks` on the whole grid as uint8, each with its entry of `labels`, or with 1."""
        array = np.zeros(self.grid.shape, np.uint8)
        for index, mask in enumerate(masks):
            first = self.grid.to_index(mask.voxels.grid.to_lps((0, 0, 0))).round().astype(int)
            box = tuple(map(slice, first, first + mask.voxels.grid.shape))
            array[box][mask.voxels.array] = labels[index] if labels else 1
        return Volume(array, self.grid)


@dataclass(frozen=True, eq=False)
class TumorSegments:
    """The segments of a tumour mask, sorted by their meaning."""

    labels: Volume  # uint8: 1 for tumour, or the labels of `SUBREGIONS`
    cavity: Volume | None = None
    reference: Volume | None = None  # only ECONIB's own segmentations have it; it may be empty
    rois: Sequence[NamedMask] = field(default_factory=list)
    warning: str = ""  # if the labels were ambiguous


def infer_segments(labels: Array) -> tuple[Segment, ...]:
    """Return the meaning of a result's own labels: the subregions if any is above 1, and otherwise the tumour."""
    return SUBREGIONS if labels.max(initial=0) > 1 else (TUMOR,)


def select_vessel(segments: SegmentSet) -> Volume:
    """Return the vessel among `segments` as a mask of 0 and 1."""
    is_unambiguous = len(segments.masks) < 2 or segments.masks[0].label is not None
    vessels = [mask for mask in segments.masks if is_unambiguous or mask.key == VESSEL.key]
    vessels = vessels or [mask for mask in segments.masks if mask.matches(VESSEL_NAME_PATTERN)]
    if segments.masks and not vessels:
        raise _create_name_error(segments, VESSEL)
    return segments.merge(vessels)


def interpret_tumor_segments(segments: SegmentSet, has_subregions: bool = False) -> TumorSegments:
    """Return the tumour among `segments`, and the others apart from it.

    `has_subregions` says that labels 1 to 3 are known to be subregions, as in an edit of a result that has them.
    """
    if all(mask.label is not None for mask in segments.masks):
        return _interpret_labels(segments, has_subregions)
    labels_by_key = SUBREGION_LABELS | {TUMOR.key: TUMOR.label}
    if tumors := [mask for mask in segments.masks if mask.key in labels_by_key]:  # ECONIB's own: the rest is extra
        labels = [labels_by_key[mask.key] for mask in tumors]
    else:
        excluded_pattern = "|".join([VESSEL_NAME_PATTERN, CAVITY_NAME_PATTERN, NOT_TUMOR_NAME_PATTERN])
        candidates = [mask for mask in segments.masks if not mask.matches(excluded_pattern)]
        is_sole_candidate = all(mask.matches(VESSEL_NAME_PATTERN) for mask in segments.masks if mask not in candidates)
        is_sole_candidate &= len(candidates) == 1
        tumors = [mask for mask in candidates if is_sole_candidate or mask.matches(TUMOR_NAME_PATTERN)]
        tumors = list(segments.masks) if len(segments.masks) == 1 else tumors
        if not tumors:
            raise _create_name_error(segments, TUMOR)
        tumors, labels = _assign_subregion_labels(segments, tumors)
    others = [mask for mask in segments.masks if mask not in tumors and VESSEL.key != mask.key]
    references = [mask for mask in others if mask.key == REFERENCE.key]
    cavities = [
        mask
        for mask in others
        if mask.key == CAVITY.key or (mask.matches(CAVITY_NAME_PATTERN) and not mask.key.startswith("roi_"))
    ]
    return TumorSegments(
        segments.merge(tumors, labels),
        segments.merge(cavities) if cavities else None,
        segments.merge(references) if references else None,
        [mask for mask in others if mask not in references and mask not in cavities],
    )


def _assign_subregion_labels(segments: SegmentSet, tumors: list[NamedMask]) -> tuple[list[NamedMask], list[int]]:
    """Return `tumors` in the order in which to merge them, and their labels.

    They are subregions if the named subregions cover them, or if they are a nested whole tumour, core and enhancing
    tumour.
    """
    labels = {
        mask: next((label for label, pattern in SUBREGION_NAME_PATTERNS if mask.matches(pattern)), 0) for mask in tumors
    }
    subregions = [mask for mask in tumors if labels[mask]]
    cores = [mask for mask in tumors if not labels[mask] and mask.matches(CORE_NAME_PATTERN)]
    wholes = [mask for mask in tumors if mask not in (*subregions, *cores)]
    is_nested = cores and SUBREGION_LABELS["enhancing"] in labels.values()
    if not (is_nested or np.array_equal(segments.merge(subregions).array, segments.merge(tumors).array)):
        return tumors, [TUMOR.label] * len(tumors)
    labels |= dict.fromkeys(wholes, SUBREGION_LABELS["edema"]) | dict.fromkeys(cores, SUBREGION_LABELS["non_enhancing"])
    ordered = [*wholes, *cores, *subregions]
    return ordered, [labels[mask] for mask in ordered]


def _interpret_labels(segments: SegmentSet, has_subregions: bool) -> TumorSegments:
    """One label is a whole tumour, whatever its value. Several are subregions only if they fit BraTS's convention."""
    masks, values = list(segments.masks), [int(mask.label or 0) for mask in segments.masks]
    is_known = has_subregions and set(values) <= {1, 2, 3}
    if len(masks) < 2 and not is_known:
        return TumorSegments(segments.merge(masks))
    if set(values) <= {1, 2, 3, 4}:
        # Label 4 was BraTS's enhancing tumour until 2022. Beside label 3, it is the resection cavity of 2024.
        cavity = segments.merge([masks[-1]]) if {3, 4} <= set(values) else None
        tumors = masks[:-1] if cavity else masks
        labels = segments.merge(tumors, [min(value, 3) for value in values])
        if not is_known and values == [1, 2, 3] and _is_label_1_outermost(labels.array):
            warning = (
                "Label 1 of the tumour mask surrounds the others, so it was read as oedema and label 2 as "
                "non-enhancing core, as in the Medical Segmentation Decathlon."
            )
            return TumorSegments(segments.merge(masks, [2, 1, 3]), warning=warning)
        if is_known or _are_labels_nested(segments.merge(masks, values).array, values):
            return TumorSegments(labels, cavity)
    warning = (
        f"The meaning of the tumour mask's labels ({', '.join(map(str, values))}) is ambiguous: they are not the "
        "nested BraTS subregions (1 non-enhancing core, 2 oedema, 3 enhancing). All were taken as tumour, and each is "
        "also reported by itself. If one is not tumour, remove it from the mask and give it with --roi."
    )
    rois = [NamedMask(f"mask {mask.name}", mask.voxels) for mask in masks]
    return TumorSegments(segments.merge(masks), rois=rois, warning=warning)


def _is_label_1_outermost(labels: Array) -> bool:
    """Return whether label 1 forms most of the tumour's surface, and label 2 nearly none of it."""
    labels = labels[find_bounding_box(labels > 0, 1)]
    counts = np.bincount(labels[find_surface(labels > 0)], minlength=3)
    return bool(counts[1] > 0.7 * counts.sum() and counts[2] < 0.1 * counts[1])


def _are_labels_nested(labels: Array, values: Sequence[int]) -> bool:
    """Return whether each label borders another. Labels 1 and 2 alone could be any two regions, so 1 must lie in 2."""
    labels = labels[find_bounding_box(labels > 0, 1)]
    for value in values:
        inside = labels == value
        neighbors = labels[ndimage.binary_dilation(inside) & ~inside]
        min_fraction = MIN_CONTACT_FRACTION if value == 1 and set(values) == {1, 2} else 0
        if np.count_nonzero(neighbors) <= min_fraction * len(neighbors):
            return False
    return True


def _create_name_error(segments: SegmentSet, expected: Segment) -> InputError:
    return InputError(
        "{source} has the segments {names}, and their names do not say which to use. Name it '{expected}', or remove "
        "the others.",
        source=segments.source,
        names=[Identifying(mask.name) for mask in segments.masks],
        expected=expected.name,
    )
