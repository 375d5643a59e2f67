"""One writer at a time for a result directory, and a consistent view for its readers."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ECONIBLib.core.atomic import STAGING_PATTERN, describe_write_error, get_backup_path, restore_backup
from ECONIBLib.core.errors import InputError, StorageError

LOCK_TIMEOUT_S = 600.0


@contextmanager
def lock_directory(directory: Path, timeout_s: float = LOCK_TIMEOUT_S) -> Iterator[None]:
    """Hold the exclusive right to replace `directory`, and first clean up after a writer that was killed.

    The lock file lies beside the directory, since the directory itself is swapped. The operating system releases
    the lock of a process that dies.
    """
    from filelock import FileLock, Timeout  # Slicer's own Python lacks it, and only reads

    directory = directory.resolve()
    lock_path = directory.with_name(f".{directory.name}.lock")
    try:
        lock = FileLock(lock_path).acquire(timeout=timeout_s)
    except Timeout as error:
        raise StorageError(
            "Another process has been writing to {directory} for over {timeout_s:g} s. Wait for it, or stop it.",
            directory=directory,
            timeout_s=timeout_s,
        ) from error
    except OSError as error:
        raise describe_write_error(directory, error) from error
    with lock:
        try:
            restore_backup(directory)
            leftovers = [path for path in directory.parent.glob(STAGING_PATTERN) if _get_target(path) == directory]
            for path in (get_backup_path(directory), *leftovers):
                shutil.rmtree(path, ignore_errors=True)
            yield
        finally:
            with suppress(OSError):  # filelock's waiters detect the unlinked inode; Windows removes it on release
                lock_path.unlink()


def recover_directory(directory: Path) -> None:
    """Finish cleaning up after a killed writer, if no other is at work. During a swap, wait for its end."""
    directory = directory.resolve()
    is_swapping = not directory.exists() and get_backup_path(directory).exists()
    if is_swapping:
        with lock_directory(directory):
            return
    if directory.with_name(f".{directory.name}.lock").exists():
        with suppress(StorageError), lock_directory(directory, timeout_s=0):
            return


def read_consistently[Value](directory: Path, read: Callable[[], Value]) -> Value:
    """Return `read()`, repeated if `directory` was replaced meanwhile. This needs no write permission."""
    while True:
        recover_directory(directory)
        version = _get_version(directory)
        try:
            value = read()
        except InputError:
            is_swapping = version is None and get_backup_path(directory).exists()
            if _get_version(directory) == version and not is_swapping:
                raise
        else:
            if _get_version(directory) == version:
                return value


def _get_target(staging: Path) -> Path:
    return staging.with_name(staging.name[1:].rpartition(".new-")[0])


def _get_version(directory: Path) -> tuple[int, int] | None:
    try:
        status = (directory / "summary.json").stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
