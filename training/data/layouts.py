"""Find the cases in a directory of BraTS's layout, nnU-Net's, or one subdirectory for each case."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

import numpy as np

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parsing import Rows, read_table
from ECONIBLib.core.regions import SUBREGION_LABELS
from ECONIBLib.imaging.files import is_image_file
from ECONIBLib.imaging.segments import SUBREGION_NAME_PATTERNS
from training.data.cases import CASE_TYPES, LABEL_SOURCES, TUMOR_FREE_CASE_TYPES, Case

CHANNEL_ALIASES = {"t1ce": "t1c", "t1gd": "t1c", "t1n": "t1", "t1w": "t1", "t2w": "t2", "t2f": "flair", "segm": "seg"}
STANDARD_NAMES = ("t1", "t1c", "t2", "flair", "seg", "brain")
BRATS_LABELS = {1: 1, 2: 2, 3: 3, 4: 3}  # enhancing tumour was 4 until 2021
PATIENT_COLUMN_PATTERN = re.compile(r"^(patient|subject|participant)[ _-]?(id)?$")
VISIT_PATTERN = re.compile(r"(?i)^(BraTS-[A-Z]+-\d+)-\d{3}$|^(UPENN-GBM-\d+)_\d\d$")


def find_cases(root: Path, classes: dict[str, int] | None = None) -> list[Case]:
    """Return the cases in `root`. An optional cases.csv describes them; see docs/training.md."""
    has_custom_classes = bool(classes) and classes != SUBREGION_LABELS
    cases = (
        _find_nnunet_cases(root, has_custom_classes)
        if (root / "dataset.json").is_file()
        else _find_case_directories(root, has_custom_classes)
    )
    if not cases:
        raise InputError("{root} holds no cases. Give a directory in BraTS's or nnU-Net's layout.", root=root)
    if (root / "cases.csv").is_file():
        cases = _apply_case_table(root / "cases.csv", cases)
    if unlabeled := [
        case.name for case in cases if "seg" not in case.files and case.case_type not in TUMOR_FREE_CASE_TYPES
    ]:
        raise InputError(
            "{bare} has no label map. Add it, or give its kind as 'clean' in cases.csv.", bare=unlabeled[0]
        )
    return cases


def _normalize_channel_name(text: str) -> str:
    name = CHANNEL_ALIASES.get(text.lower(), text.lower())
    return name if name in STANDARD_NAMES else text


def _get_patient_name(case: str) -> str:
    return VISIT_PATTERN.sub(r"\1\2", case)


def _find_case_directories(root: Path, has_custom_classes: bool) -> list[Case]:
    files: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in sorted(root.rglob("[!.]*")):
        if is_image_file(path) and path.is_file():
            name = _normalize_channel_name(re.split("[-_]", re.sub(r"\.\w+(\.gz)?$", "", path.name))[-1])
            if files[path.parent].setdefault(name, path) != path:
                raise InputError(
                    "{parent} holds two images named {name}. Give each case a directory of its own.",
                    parent=path.parent,
                    name=name,
                )
    names = [directory.name for directory in files]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError("{root} holds two cases named {twice}. Remove or rename one.", root=root, twice=duplicates[0])
    label_mapping = {} if has_custom_classes else BRATS_LABELS
    return [
        Case(directory.name, _get_patient_name(directory.name), case_files, label_mapping=label_mapping)
        for directory, case_files in files.items()
    ]


def _find_nnunet_cases(root: Path, has_custom_classes: bool) -> list[Case]:
    try:
        dataset = json.loads((root / "dataset.json").read_bytes())
        channels = {
            int(number): _normalize_channel_name(name.strip()) for number, name in dataset["channel_names"].items()
        }
        all_labels = {name: set(map(int, np.ravel(values))) - {0} for name, values in dataset["labels"].items()}
        ending, labels_by_name = dataset["file_ending"], {name: values for name, values in all_labels.items() if values}
        label_mapping = {} if has_custom_classes else _map_labels_to_subregions(labels_by_name)
    except (ValueError, KeyError, OverflowError, TypeError, AttributeError) as error:
        raise InputError(
            "{value} is not usable as nnU-Net v2's ({error}). Correct it.", value=root / "dataset.json", error=error
        ) from error
    cases = []
    for labels in sorted((root / "labelsTr").glob(f"[!.]*{ending}")):
        name = labels.name.removesuffix(ending)
        files = {channel: root / "imagesTr" / f"{name}_{number:04}{ending}" for number, channel in channels.items()}
        has_whole_tumor_only = len(label_mapping) == 1
        cases.append(
            Case(
                name,
                _get_patient_name(name),
                files | {"seg": labels},
                has_whole_tumor_only=has_whole_tumor_only,
                label_mapping=label_mapping,
            )
        )
    return cases


def _map_labels_to_subregions(labels_by_name: dict[str, set[int]]) -> dict[int, int]:
    """From the labels' names, since data sets number them differently."""
    sets = sorted(labels_by_name.values(), key=len, reverse=True)
    if len(sets) == 1:
        return dict.fromkeys(sets[0], 1)
    if len(sets) == 3 and sets[0] > sets[1] > sets[2]:  # whole, core and enhancing
        return {value: label for members, label in zip(sets, (2, 1, 3), strict=True) for value in members}
    label_mapping = {}
    for name, values in labels_by_name.items():
        label = next((label for label, pattern in SUBREGION_NAME_PATTERNS if re.search(pattern, name.lower())), None)
        if not label or len(values) > 1:
            raise ValueError(f"the label '{name}' is not necrosis, oedema or enhancing tumour")
        label_mapping[min(values)] = label
    return label_mapping


def _skip_titles(rows: Rows) -> list[list[str]]:
    """Return the rows from the header on, which has the column `case`."""
    return list(dropwhile(lambda cells: "case" not in map(str.lower, cells), rows.values()))


def _apply_case_table(table: Path, cases: list[Case]) -> list[Case]:
    header, *rows = _skip_titles(read_table(table, lambda rows: bool(_skip_titles(rows)), errors="replace")) or [[]]
    if not header:
        raise InputError(
            "{table} has no column 'case'. Name its columns: case, patient, split, kind, regions.", table=table
        )
    columns = [PATIENT_COLUMN_PATTERN.sub("patient", cell.lower()) for cell in header]
    by_name = {case.name: case for case in cases}
    for row in (dict(zip(columns, cells, strict=False)) for cells in rows):
        case, case_type = by_name.get(row.get("case", "")), row.get("kind", "").lower()
        if not case or case_type not in CASE_TYPES:
            raise InputError(
                "{table} lists '{value}', which has no images or an unknown kind. Correct it.",
                table=table,
                value=row.get("case"),
            )
        patient, subset = row.get("patient") or case.patient, row.get("split", "").lower()
        has_whole_tumor_only = case.has_whole_tumor_only or row.get("regions", "").lower() == "whole"
        label_source = row.get("labelled_by", "").lower() or case.label_source
        if label_source not in LABEL_SOURCES:
            raise InputError(
                "{table} has labelled_by='{label_source}'. Choose from {value}.",
                table=table,
                label_source=label_source,
                value=", ".join(LABEL_SOURCES),
            )
        # Taken out and put back, so that the table's order is the cases'.
        by_name[case.name] = replace(
            by_name.pop(case.name),
            patient=patient,
            subset=subset,
            case_type=case_type,
            has_whole_tumor_only=has_whole_tumor_only,
            label_source=label_source,
        )
    return list(by_name.values())
