"""Which files of a result directory are ECONIB's, and which of them the user has modified since."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from ECONIBLib.analysis.summary_schema import FORMAT, FORMAT_VERSION, Summary
from ECONIBLib.core.atomic import link_or_copy
from ECONIBLib.core.errors import InputError

# Users may save an edit over these, so the result keeps its own copies. The values are the options they stand for.
EDITABLE_FILES = {
    "tumor.nrrd": "tumor_mask",
    "segmentation.seg.nrrd": "tumor_mask",
    "vif.nrrd": "vif_mask",
    "reference.nrrd": "reference_mask",
}
IGNORED_FILE_NAMES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def read_summary(directory: Path) -> Summary | None:
    """Return the content of summary.json, or None if `directory` is no ECONIB result."""
    try:
        summary = dict(json.loads((directory / "summary.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    if summary.get("format") != FORMAT:
        return None
    if summary.get("format_version") != FORMAT_VERSION:
        raise InputError(
            "{directory} is in result format {version}, from a later ECONIB. Update ECONIB.",
            directory=directory,
            version=summary.get("format_version"),
        )
    return cast(Summary, summary)


def require_summary(directory: Path) -> Summary:
    """Return the content of summary.json, or raise InputError."""
    if not (summary := read_summary(directory)):
        raise InputError(
            "{directory} is not an ECONIB result: it has no summary.json of ours. Give the directory that `analyze` "
            "wrote.",
            directory=directory,
        )
    return summary


def is_empty_directory(directory: Path) -> bool:
    """Return whether `directory` holds nothing but a file manager's metadata."""
    return directory.is_dir() and set(os.listdir(directory)) <= IGNORED_FILE_NAMES


def compute_checksums(directory: Path, names: Iterable[str] = EDITABLE_FILES) -> dict[str, str]:
    """Return the SHA-256 of each named file that exists."""
    paths = {name: directory / name for name in names}
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in paths.items() if path.is_file()}


def find_modified_files(directory: Path, summary: Summary, names: Iterable[str] = EDITABLE_FILES) -> list[str]:
    """Return those of `names` whose content differs from what ECONIB wrote."""
    checksums = summary["checksums"]
    return [name for name, value in compute_checksums(directory, names).items() if value != checksums.get(name, value)]


def carry_over_user_files(old: Path, new: Path, handled_checksums: Mapping[str, str] | None) -> None:
    """Keep the user's own files and directories, and any mask that was saved after `handled_checksums` were taken."""
    summary = read_summary(old)
    if not summary:
        if not is_empty_directory(old):
            raise InputError(
                "Other files have appeared in {old}, which is left as it is. Choose a new directory.", old=old
            )
        return
    own_names = {*summary["files"], "summary.json"}
    if handled_checksums is not None:
        for name, checksum in compute_checksums(old).items():
            if checksum not in (handled_checksums.get(name), summary["checksums"].get(name, checksum)):
                (new / name).unlink(missing_ok=True)
                link_or_copy(old / name, new / name)
    own_directories = {parent.as_posix() for name in own_names for parent in Path(name).parents}
    new_names = set(require_summary(new)["files"])
    for path in old.rglob("*"):
        name = path.relative_to(old).as_posix()
        if name in own_names or name in own_directories:
            continue
        if name in new_names:
            raise InputError("{path} is not ECONIB's file, and the result needs its name. Move it away.", path=path)
        target = new / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            target.mkdir(exist_ok=True)
        elif not os.path.lexists(target):
            shutil.copy2(path, target, follow_symlinks=False) if path.is_symlink() else link_or_copy(path, target)
        elif path.lstat().st_mtime_ns > target.lstat().st_mtime_ns:  # saved again during the swap
            path.replace(target)
