"""A labelled case, and the split of cases by patient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import ANATOMY_ROLES
from ECONIBLib.imaging.files import read_volume
from ECONIBLib.imaging.grid import Array, Volume
from ECONIBLib.imaging.intensity import restore_magnitude
from training.config import Config

# Without a skull; with one; with one and no tumour; the same with T1 only, as a skull donor; not stated.
CASE_TYPES = ("stripped", "head", "clean", "clean_t1", "")
TUMOR_FREE_CASE_TYPES = ("clean", "clean_t1")
LABEL_SOURCES = ("raters", "model", "simulation")  # only the first may be validated or tested on
SUBSETS = ("train", "validation", "test")
Split = dict[str, list["Case"]]


@dataclass(frozen=True, eq=False)
class Case:
    """The files of one examination."""

    name: str
    patient: str
    files: dict[str, Path]  # by channel, and `seg` and `brain`
    case_type: str = ""
    subset: str = ""  # one of `SUBSETS`, if the user gave it
    has_whole_tumor_only: bool = False  # its one label is the entire tumour
    label_mapping: Mapping[int, int] = field(default_factory=dict)  # from the file's numbers to ECONIB's
    label_source: str = "raters"

    def read_scans(self, channels: list[str]) -> dict[str, Volume]:
        """Return the scans of `channels` that it has, in the order in which inference takes them."""
        names = [name for name in dict.fromkeys([*ANATOMY_ROLES, *channels]) if name in channels and name in self.files]
        scans = {name: read_volume(self.files[name]) for name in names}
        for name, scan in scans.items():
            self._check_grid(name, scan, scans[names[0]])
        return {name: restore_magnitude(scan) if name in ANATOMY_ROLES else scan for name, scan in scans.items()}

    def read_labels(self, scan: Volume, classes: Mapping[str, int]) -> Array:
        """Return the labels on the grid of `scan`, (k, j, i): those of `classes`, or of the subregions."""
        if "seg" not in self.files:
            return np.zeros(scan.grid.shape, np.uint8)
        labels = read_volume(self.files["seg"])
        self._check_grid("seg", labels, scan)
        label_mapping = {0: 0} | (dict(self.label_mapping) or {value: value for value in classes.values() or (1, 2, 3)})
        values = np.unique(labels.array[labels.array != 0]).tolist()
        if unknown := [
            value for value in values if label_mapping.get(value) not in (*(classes.values() or (1, 2, 3)),)
        ]:
            raise InputError(
                "{files} has the label {unknown:g}, which is none of the classes ({names}). Relabel it, or name it.",
                files=self.files["seg"],
                unknown=unknown[0],
                names=", ".join(classes or ("non-enhancing core", "oedema", "enhancing")),
            )
        lookup_table = np.array(
            [label_mapping.get(value, 0) for value in range(int(max(values, default=0)) + 1)], np.uint8
        )
        return lookup_table[labels.array.astype(np.intp, copy=False)]

    def split_regions(self, labels: Array, classes: Mapping[str, int]) -> dict[str, Array]:
        """Return, by name, the boolean masks that its `labels` define."""
        return {"whole": labels > 0} if self.has_whole_tumor_only else split_regions(labels, classes)

    def _check_grid(self, name: str, volume: Volume, first: Volume) -> None:
        if not volume.grid.matches(first.grid):
            raise InputError(
                "{files} is not on the grid of the case's other images. Resample it to that.", files=self.files[name]
            )


def split_regions(labels: Array, classes: Mapping[str, int]) -> dict[str, Array]:
    """Return, by name, the boolean mask of the whole tumour and of each class or nested subregion."""
    if classes:
        return {"whole": labels > 0} | {name: labels == value for name, value in classes.items()}
    return {"whole": labels > 0, "core": (labels == 1) | (labels == 3), "enhancing": labels == 3}


def split_by_patient(cases: list[Case], config: Config) -> list[Split]:
    """Return one split, or one for each fold. Patients without a given subset are stratified by case type."""
    given_subsets = _collect_given_subsets(cases)
    if given_subsets and config.folds:
        raise InputError("cases.csv gives each case a split, and folds would reassign them. Omit one of the two.")
    for case in (case for case in cases if case.label_source != "raters"):
        if given_subsets.get(case.patient, "train") != "train":
            raise InputError(
                "{name} has labelled_by={label_source} and split={subset}. Only raters' labels can validate or test: "
                "set its split to train.",
                name=case.name,
                label_source=case.label_source,
                subset=given_subsets[case.patient],
            )
    training_only = {case.patient: "train" for case in cases if case.label_source != "raters"}
    assignments = [given_subsets | training_only for _ in range(config.folds or 1)]
    random = np.random.default_rng(config.seed)
    for case_type in CASE_TYPES:
        unassigned = {case.patient for case in cases if case.case_type == case_type} - set(assignments[0])
        patients = random.permutation(sorted(unassigned)).tolist()
        held_out_count = (
            0 if case_type in TUMOR_FREE_CASE_TYPES or given_subsets else len(patients)
        )  # tumour-free heads are too few to hold out
        for fold, assignment in enumerate(assignments):
            test = (
                patients[fold : held_out_count : config.folds]
                if config.folds
                else patients[: _count_patients(held_out_count, config.test_share)]
            )
            remaining = [patient for patient in patients if patient not in test]
            assignment |= dict.fromkeys(remaining, "train") | dict.fromkeys(test, "test")
            assignment |= dict.fromkeys(
                remaining[: _count_patients(held_out_count, config.validation_share)], "validation"
            )
    return [
        {name: [case for case in cases if assignment[case.patient] == name] for name in SUBSETS}
        for assignment in assignments
    ]


def _count_patients(count: int, fraction: float) -> int:
    return max(round(count * fraction), int(count > 2))


def _collect_given_subsets(cases: list[Case]) -> dict[str, str]:
    assignments = defaultdict(set)
    for case in (case for case in cases if case.subset):
        if case.subset not in SUBSETS:
            raise InputError(
                "The split of {name} is '{subset}'. Choose from {names}.",
                name=case.name,
                subset=case.subset,
                names=", ".join(SUBSETS),
            )
        assignments[case.patient].add(case.subset)
    for patient, names in assignments.items():
        if len(names) > 1:
            raise InputError(
                "Patient {patient} is in {names}, which would inflate the scores. Put all of a patient's cases in one "
                "subset.",
                patient=patient,
                names=" and in ".join(sorted(names)),
            )
    return {patient: names.pop() for patient, names in assignments.items()}
