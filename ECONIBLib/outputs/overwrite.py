"""Decide whether a new analysis may replace what a directory holds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ECONIBLib.analysis.annotations import UserMasks
from ECONIBLib.analysis.study import Study
from ECONIBLib.analysis.summary_schema import Summary
from ECONIBLib.core.diagnostics import Diagnostic, Option
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parallel import map_in_threads
from ECONIBLib.core.patient import PatientRecord
from ECONIBLib.core.settings import OPTION_SPECS
from ECONIBLib.imaging.grid import Array
from ECONIBLib.outputs.manifest import find_modified_files, is_empty_directory, read_summary
from ECONIBLib.outputs.patient_files import read_patient
from ECONIBLib.perfusion.vif.curves import VifTable

REMEDY = Diagnostic("Choose another directory, or give {--overwrite}.")


def compute_input_digests(study: Study, masks: UserMasks, table: VifTable | None) -> dict[str, str]:
    """Return a SHA-256 of each input's voxels and geometry by option name, which is the same under any file name."""
    tumor = masks.tumor
    single: dict[str, Any] = {"dce": study.dce, "t1_map": study.t1_map_ms, "b1_map": study.b1}
    single |= {"tumor_mask": tumor and tumor.labels, "vif_mask": masks.vessel}
    single |= {"reference_mask": masks.reference or (tumor and tumor.reference)}
    single |= {"cavity_mask": masks.cavity or (tumor and tumor.cavity)}
    rois = [roi.voxels for roi in (*masks.rois, *(tumor.rois if tumor else ()))]
    images: dict[str, list[Any]] = {name: [image] for name, image in (study.scans | single).items() if image}
    images |= {"vfa": study.vfa, "roi": rois}
    arrays = {
        name: [array for image in group for array in (image.array, image.grid.index_to_lps_mm)]
        for name, group in images.items()
        if group
    }
    arrays |= {"vif": [table.times_s, table.values_mM]} if table else {}
    return dict(zip(arrays, map_in_threads(_hash_arrays, arrays.values()), strict=True))


def check_output_directory(directory: Path, overwrite: bool) -> Summary | None:
    """Refuse a directory that is not ECONIB's, or that holds an edit. Return the summary of the result in it."""
    directory = directory.resolve()
    parent = next(path for path in directory.parents if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK) or os.path.ismount(directory):
        raise InputError(
            "{directory} cannot be made or replaced in {parent}. Choose a new directory inside one that you can write "
            "to.",
            directory=directory,
            parent=parent,
        )
    if not directory.exists() or is_empty_directory(directory):
        return None
    summary = read_summary(directory)
    if not summary:
        raise InputError(
            "{directory} holds files that are not an ECONIB result, and is left as it is. Choose a new or empty "
            "directory.",
            directory=directory,
        )
    if not overwrite and (edits := _list_edits(directory, summary)):
        raise InputError(
            "{directory} holds {edits}. Keep that with `econib refit`. {remedy}",
            directory=directory,
            edits=Diagnostic.join(" and ", edits),
            remedy=REMEDY,
        )
    return summary


def check_same_inputs(
    directory: Path, summary: Summary, input_digests: Mapping[str, str], patient: PatientRecord | None
) -> None:
    """Refuse to replace a result that was made from other inputs. `input_digests` is by option name."""
    stored = read_patient(directory / "patient")
    if stored and not (patient and (stored.key, stored.study_date) == (patient.key, patient.study_date)):
        difference = "another patient or visit" if patient else "a DICOM study, and these inputs are not DICOM"
        raise InputError(
            "{directory} holds the result of {difference}. {remedy}",
            directory=directory,
            difference=difference,
            remedy=REMEDY,
        )
    stored_digests = summary.get("input_digests")
    if stored_digests is None:
        raise InputError(
            "{directory} holds a result that does not record its inputs, so they may differ. {remedy}",
            directory=directory,
            remedy=REMEDY,
        )
    names = [
        name for name in {**stored_digests, **input_digests} if stored_digests.get(name) != input_digests.get(name)
    ]
    if names:
        options = [Option(name) if name in OPTION_SPECS else f"the channel {name}" for name in names]
        raise InputError(
            "{directory} holds the result of other inputs: they differ in {options}. {remedy}",
            directory=directory,
            options=options,
            remedy=REMEDY,
        )


def list_refit_options(summary: Summary) -> list[str]:
    """Return the options that refits have changed. Where a result does not record them, its vessel may be an edit."""
    return list(summary.get("refit_options", ["vif_mask"] * (summary["vif"]["mask"] == "user")))


def _list_edits(directory: Path, summary: Summary) -> list[object]:
    refit_options = list_refit_options(summary)
    edits: list[object] = ["an edited mask"] * summary["segmentation"]["edited"]
    edits += [Diagnostic("a refit with {options}", options=list(map(Option, refit_options)))] if refit_options else []
    return edits + [f"an edit of {name}" for name in find_modified_files(directory, summary, summary["checksums"])]


def _hash_arrays(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
