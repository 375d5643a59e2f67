"""Copy result directories into the workspace, and refit them: on a copy, or in place for a case of a cohort."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ECONIBLib.core.atomic import link_or_copy
from ECONIBLib.core.errors import InputError
from ECONIBLib.extension.jobs import Job, Workspace
from ECONIBLib.extension.scene.analysis import Analysis
from ECONIBLib.extension.scene.edits import Edits
from ECONIBLib.extension.scene.masks import read_scene_masks
from ECONIBLib.extension.scene.result_nodes import update_nodes
from ECONIBLib.outputs.locking import read_consistently
from ECONIBLib.outputs.manifest import find_modified_files, read_summary, require_summary


def copy_result(source: Path, target: Path) -> None:
    """Copy the files of a result that exist. Only those that no program modifies in place are hard-linked."""

    def copy_files() -> None:
        shutil.rmtree(target, ignore_errors=True)
        for name in (*require_summary(source)["files"], "summary.json"):
            # The names come from a file, so they must not lead out of either directory.
            if (source / name).is_file() and (target / name).resolve().is_relative_to(target.resolve()):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (link_or_copy if name.startswith("refit/") else shutil.copyfile)(source / name, target / name)

    read_consistently(source, copy_files)


def create_refit_job(
    workspace: Workspace, analysis: Analysis, settings: Mapping[str, Any], restore_mask: bool, dicom: bool
) -> Job:
    """Return the job that stores the scene's edits. If it fails or is cancelled, the analysis is unchanged."""
    edits, case_directory = Edits.read(analysis), analysis.case_directory
    if restore_mask:
        edits = replace(edits, groups=edits.groups - {"tumor"})
    if case_directory:
        check_case_unchanged(analysis, allow_modified_files=not edits.groups)

    def create_arguments(directory: Path) -> dict[str, Any]:
        if not case_directory:
            shutil.copytree(analysis.directory, directory / "result", copy_function=link_or_copy)
        return edits.write_refit_inputs(directory) | {
            "folder": case_directory or directory / "result",
            "is_case": bool(case_directory),
            "previous_settings": analysis.settings,
            "settings": dict(settings),
            "restore_mask": restore_mask,
            "dicom": dicom,
        }

    def load_result(messages: list[str], directory: Path) -> Analysis:
        if case_directory:
            copy_result(case_directory, directory / "result")
        current = read_scene_masks(analysis)
        painted_meanwhile = current.list_differences(edits.current)
        analysis.store_result(directory / "result", settings, is_refit=True)
        if edits.groups:
            analysis.parameter_node.SetParameter("edited", "yes")
        # A mask that equals the stored one is not rewritten, since that would add a step to Segment Editor's history.
        update_nodes(analysis, current.list_differences(analysis.stored_masks) - painted_meanwhile, is_refit=True)
        return analysis

    return workspace.create_job("refit", create_arguments, load_result)


def is_case_changed(analysis: Analysis, allow_modified_files: bool = False) -> bool:
    """Return whether another program has refitted the case, or saved a mask into it, since the scene copied it."""
    directory, summary = analysis.case_directory, analysis.result.summary
    assert directory
    return read_summary(directory) != summary or bool(
        not allow_modified_files and find_modified_files(directory, summary)
    )


def check_case_unchanged(analysis: Analysis, allow_modified_files: bool = False) -> None:
    """Raise InputError if `is_case_changed`."""
    if is_case_changed(analysis, allow_modified_files):
        raise InputError(
            "{directory} was changed by another program after it was opened here, so it is not overwritten. Open the "
            "cohort again to review its present state.",
            directory=analysis.case_directory,
        )
