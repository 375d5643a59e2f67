"""Replace a file or a directory so that it is always either complete or unchanged."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ECONIBLib.core.errors import StorageError

RENAME_RETRY_DELAYS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
STAGING_PATTERN = ".*.new-" + "[0-9a-f]" * 8
type CarryOver = Callable[[Path, Path], None]


def get_backup_path(directory: Path) -> Path:
    """Return the path that `directory` has between the two renames of a swap."""
    return directory.with_name(f".{directory.name}.previous")


def restore_backup(directory: Path) -> None:
    """Undo a swap that was killed between its two renames."""
    backup = get_backup_path(directory)
    if backup.exists() and not directory.exists():
        rename_with_retries(backup, directory)


@contextmanager
def stage_directory(directory: Path, carry_over: CarryOver = lambda old, new: None) -> Iterator[Path]:
    """Yield an empty directory, which replaces `directory` if the block raises nothing.

    `carry_over(old, new)` runs before the swap, and again after it for files that were saved in between.
    """
    directory = directory.resolve()
    staging = directory.with_name(f".{directory.name}.new-{secrets.token_hex(4)}")
    try:
        restore_backup(directory)
        staging.mkdir(parents=True)
        yield staging
        if not directory.exists():
            rename_with_retries(staging, directory)
            return
        shutil.copymode(directory, staging)
        is_working_directory = directory.samefile(os.curdir)
        _swap(staging, directory, carry_over)
        if is_working_directory:  # the user's shell holds the old inode, so fill that and swap back
            for path in staging.iterdir():
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            shutil.copytree(directory, staging, symlinks=True, copy_function=link_or_copy, dirs_exist_ok=True)
            _swap(staging, directory, carry_over)
    except OSError as error:
        raise describe_write_error(directory, error) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a path with the same name to write to, which replaces `path` if the block raises nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        yield Path(directory, path.name)
        Path(directory, path.name).replace(path)


def describe_write_error(directory: Path, error: OSError) -> StorageError:
    """Return the user's error for a failed write to `directory`."""
    return StorageError(
        "The result cannot be written to {directory} ({value}). Free some disk space, close programs that have its "
        "files open, or choose another directory.",
        directory=directory,
        value=error.strerror or error,
    )


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Share a file that does not change. Some file systems have no hard links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def rename_with_retries(source: Path, target: Path) -> None:
    """Rename `source`. On Windows a virus scanner's open handle denies that for a moment."""
    for delay_s in RENAME_RETRY_DELAYS_S:
        try:
            source.rename(target)
            return
        except PermissionError:
            time.sleep(delay_s)
    source.rename(target)


def _swap(staging: Path, directory: Path, carry_over: CarryOver) -> None:
    """Exchange the two directories."""
    backup = get_backup_path(directory)
    shutil.rmtree(backup, ignore_errors=True)
    carry_over(directory, staging)
    rename_with_retries(directory, backup)
    try:
        rename_with_retries(staging, directory)
    finally:
        restore_backup(directory)
    carry_over(backup, directory)
    rename_with_retries(backup, staging)
