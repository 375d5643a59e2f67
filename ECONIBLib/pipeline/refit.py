"""The public call `refit`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ECONIBLib.analysis.acquisition import resolve_acquisition
from ECONIBLib.analysis.annotations import Annotations, update_annotations
from ECONIBLib.analysis.masks import Mask, align_tumor_mask, align_vessel_mask, create_tumor_mask
from ECONIBLib.analysis.result import Result
from ECONIBLib.analysis.summary import build_summary
from ECONIBLib.core.diagnostics import Option, ProgressCallback, Step, ignore_progress
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.patient import require_dicom
from ECONIBLib.core.settings import (
    INPUT_SPECS,
    OPTION_SPECS,
    SETTING_SPECS,
    VIF_SOURCES,
    VIF_TABLE_OPTIONS,
    ImageFormat,
    Settings,
    StrPath,
    is_nifti_format,
    update_settings,
    validate_options,
)
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.inputs.masks import read_user_masks
from ECONIBLib.inputs.vif_table import read_selected_vif_table
from ECONIBLib.outputs.directory import read_result
from ECONIBLib.outputs.locking import lock_directory, read_consistently
from ECONIBLib.outputs.manifest import EDITABLE_FILES, compute_checksums, find_modified_files, require_summary
from ECONIBLib.outputs.nifti_copies import check_copies_unedited, has_nifti_copies
from ECONIBLib.outputs.overwrite import list_refit_options
from ECONIBLib.perfusion.vif.curves import VifTable
from ECONIBLib.pipeline.dce import fit_study, update_maps
from ECONIBLib.pipeline.publish import publish_result


@dataclass(frozen=True, eq=False)
class RefitPlan:
    """The inputs of a refit, and the options in which they differ from the stored result's."""

    tumor: Mask
    user_vessel: Mask | None
    table: VifTable | None
    settings: Settings
    changed_options: frozenset[str]  # if empty, only the tumour may differ, and the VIF is kept


def refit(
    folder: StrPath,
    *,
    dicom: bool = False,
    format: ImageFormat | None = None,
    restore_mask: bool = False,
    clear_tumor: bool = False,
    reset_options: Collection[str] = (),
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Result:
    """Update the result directory `folder` after an edit, or with other settings.

    A change to the tumour mask alone keeps the input function, so untouched voxels keep their values. Masks that were
    saved over the directory's own are used. `reset_options` names settings that return to their defaults.
    `clear_tumor` is for a reviewer who has rejected every lesion; an empty mask file is refused as a mistake.
    """
    progress(Step.READ_RESULT)
    directory = Path(folder).resolve()
    read_consistently(directory, partial(require_summary, directory))  # before a lock file is made beside it
    with lock_directory(directory):
        previous, handled_checksums = read_result(directory), compute_checksums(directory)
        if dicom:
            require_dicom(previous.patient)
        check_copies_unedited(directory, previous.summary, options.values())
        with_nifti = is_nifti_format(format) or has_nifti_copies(previous.summary)
        plan, annotations = _read_request(directory, previous, options, restore_mask, reset_options)
        if clear_tumor:
            no_labels = Volume(previous.tumor.array * 0, previous.tumor.grid)
            plan = replace(plan, tumor=create_tumor_mask(no_labels, "edited", previous.aligned))
        result = replace(_execute_plan(previous, plan, progress), annotations=annotations)

        progress(Step.WRITE)
        changed_masks = annotations.list_changed_options(previous.annotations)
        refit_options = sorted(plan.changed_options.union(changed_masks, list_refit_options(previous.summary)))
        summary = build_summary(result, previous.summary.get("input_digests"), refit_options)
        # Existing DICOM objects are written again, since they would show the old numbers.
        dicom = dicom or bool(previous.patient and "dicom/report.dcm" in previous.summary["files"])
        result = publish_result(
            result.replace_records(summary=summary), directory, previous, dicom, with_nifti, handled_checksums
        )
        pending_edits = [
            f"{name} was saved during the refit. It is kept, but not fitted yet: run `econib refit` again."
            for name in find_modified_files(directory, result.summary)
        ]
        return result.replace_records(messages=[*summary["warnings"], *pending_edits])


def derive_refit_options(previous: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments of `refit` that replace the complete given settings `previous` by `current`.

    An unchanged VIF table is omitted, since the result holds its values and the file may be gone.
    """
    before, after = Settings.from_validated(previous), Settings.from_validated(current)
    fixed_names = [name for name, spec in SETTING_SPECS.items() if not spec.refit]
    if changed := [Option(name) for name in fixed_names if getattr(before, name) != getattr(after, name)]:
        raise InputError("A refit cannot change {options}. Set it back, or analyse again.", options=changed)
    vif_names = ["vif", *VIF_TABLE_OPTIONS]
    is_vif_unchanged = all(previous.get(name) == current.get(name) for name in vif_names)
    omitted_names = fixed_names + vif_names * is_vif_unchanged
    options = {name: value for name, value in current.items() if name not in omitted_names}
    return options | {"reset_options": sorted(previous.keys() - current.keys())}


def plan_refit(
    previous: Result,
    settings: Settings,
    table: VifTable | None,
    tumor_labels: Volume | None,
    vessel_labels: Volume | None,
    is_vessel_cleared: bool,
) -> RefitPlan:
    """Return the plan for these inputs; labels that are None stay as in `previous`. This reads no file."""
    study, estimate, original = previous.aligned, previous.vif_estimate, previous.original_tumor
    resolve_acquisition(study.headers, settings)
    tumor = previous.tumor
    if tumor_labels:
        is_original = tumor_labels is original
        tumor = original if is_original else align_tumor_mask(tumor_labels, "edited", study)
        tumor = original if original.has_same_voxels(tumor) else tumor
    changed_options = {name for name in SETTING_SPECS if getattr(settings, name) != getattr(previous.settings, name)}
    if table is not estimate.table:
        changed_options.add("vif")
    user_vessel = estimate.vessel if estimate.vessel_source == "user" else None
    vessel = align_vessel_mask(vessel_labels, study) if vessel_labels else None
    if (vessel and not vessel.has_same_voxels(estimate.vessel)) or (is_vessel_cleared and user_vessel):
        user_vessel = vessel
        changed_options.add("vif_mask")
    return RefitPlan(tumor, user_vessel, table, settings, frozenset(changed_options))


def _read_request(
    directory: Path, previous: Result, options: Mapping[str, Any], restore_mask: bool, reset_options: Collection[str]
) -> tuple[RefitPlan, Annotations]:
    changes = validate_options(options, {name: spec for name, spec in OPTION_SPECS.items() if spec.refit})
    if restore_mask and "tumor_mask" in changes:
        raise InputError("{--restore-mask} and {--tumor-mask} each give the tumour. Give only one of them.")
    for file_name in find_modified_files(directory, previous.summary):
        option_name = EDITABLE_FILES[file_name]
        if options.get(option_name) is None:
            if option_name in changes:
                raise InputError(
                    "Both tumor.nrrd and segmentation.seg.nrrd were edited. Select one with {--tumor-mask}."
                )
            changes[option_name] = str(directory / file_name)
    mask_options = {name: changes.pop(name) for name in INPUT_SPECS if name in changes}
    grids = [scan.grid for scan in (previous.aligned.anatomy, previous.aligned.dce) if scan]
    masks = read_user_masks(mask_options, previous.patient, previous.tumor.has_subregions, grids)
    current_reference = previous.region_masks.reference if masks.tumor and masks.tumor.reference else None
    annotations = update_annotations(previous.annotations, masks, previous.aligned, current_reference)
    settings = update_settings(previous.settings, changes, reset_options)
    keeps_table = "vif" not in changes and settings.vif not in VIF_SOURCES
    plan = plan_refit(
        previous,
        settings,
        previous.vif_estimate.table if keeps_table else read_selected_vif_table(settings),
        previous.original_tumor if restore_mask else masks.tumor.labels if masks.tumor else None,
        masks.vessel,
        is_vessel_cleared="vif_mask" in masks.cleared_options,
    )
    return plan, annotations


def _execute_plan(previous: Result, plan: RefitPlan, progress: ProgressCallback) -> Result:
    if not plan.changed_options:
        progress(Step.FIT_ADDED_VOXELS)
        return update_maps(replace(previous, tumor=plan.tumor, settings=plan.settings))
    # An earlier vessel edit is unused without a measured VIF, and is kept for a return to one.
    is_vessel_unused = not plan.settings.is_vif_measured and "vif_mask" not in plan.changed_options
    vessel = None if is_vessel_unused else plan.user_vessel
    result = fit_study(previous.aligned, plan.tumor, vessel, plan.table, plan.settings, previous.patient, progress)
    if is_vessel_unused and plan.user_vessel:
        result = replace(result, vif_estimate=replace(result.vif_estimate, vessel=plan.user_vessel))
    return replace(result, original_tumor=previous.original_tumor)
