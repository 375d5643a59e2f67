"""The files of a directory or a zip. A zip is read in place, so nothing in it is ever written out."""

from __future__ import annotations

import io
import os
import stat
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NoReturn

from ECONIBLib.core.errors import InputError, create_open_error
from ECONIBLib.core.settings import StrPath

MAX_FILES = 200_000
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_MEMBER_BYTES = 4 * 2**30
MAX_BUFFERED_BYTES = 2**24
READ_BUFFER_BYTES = 8192  # the default would read most pixels with the header


@dataclass(frozen=True)
class DicomFile:
    """A file or zip member that may be DICOM."""

    name: str  # relative to the study, or as the user gave it
    size: int  # bytes
    location: StrPath | zipfile.ZipInfo
    archive: zipfile.ZipFile | None = None

    def open(self) -> BinaryIO:
        """Return a seekable stream of its content."""
        if not isinstance(self.location, zipfile.ZipInfo):
            return open(self.location, "rb", buffering=READ_BUFFER_BYTES)  # noqa: PTH123
        assert self.archive
        member = self.archive.open(self.location)
        # Parsers seek backwards, which restarts a compressed stream.
        return io.BytesIO(member.read()) if self.size < MAX_BUFFERED_BYTES else member  # type: ignore[return-value]


def list_dicom_files(path: Path) -> list[DicomFile]:
    """Return every file of a directory, DICOMDIR or zip, sorted by name; or the one file at `path`."""
    if not path.exists():
        raise InputError("{path} does not exist. Check the path.", path=path)
    if path.is_file() and path.name.upper() == "DICOMDIR":
        path = path.parent
    files = list(islice(_iter_files(path), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(
            "{path} holds more than {limit:,} files. Give one study's directory.", path=path, limit=MAX_FILES
        )
    member_sizes = [file.size for file in files if file.archive]
    if sum(member_sizes) > MAX_UNPACKED_BYTES or max(member_sizes, default=0) > MAX_MEMBER_BYTES:
        raise InputError(
            "{path} unpacks to more than the limit of {total_gb} GB, or {member_gb} GB for one file. Give a zip of "
            "one study.",
            path=path,
            total_gb=MAX_UNPACKED_BYTES >> 30,
            member_gb=MAX_MEMBER_BYTES >> 30,
        )
    return sorted(files, key=lambda file: file.name)


def create_dicom_file(path: StrPath, name: str) -> DicomFile:
    """Return the file at `path`. A broken link or a special file has the size 0."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each file takes a tenth of the time of indexing
    except OSError as error:
        if isinstance(error, PermissionError):
            raise create_open_error(Path(path), error) from error
        return DicomFile(name, 0, path)
    return DicomFile(name, status.st_size if stat.S_ISREG(status.st_mode) else 0, path)


def _iter_files(root: Path) -> Iterator[DicomFile]:
    if root.is_file():
        yield from _iter_members(root) if root.suffix.lower() == ".zip" else [create_dicom_file(root, root.name)]
        return
    visited = set()

    def raise_open_error(error: OSError) -> NoReturn:
        raise create_open_error(Path(error.filename), error)

    for directory, subdirectories, names in os.walk(root, onerror=raise_open_error, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        prefix = "".join(part + os.sep for part in Path(directory).relative_to(root).parts)
        yield from (create_dicom_file(directory + os.sep + name, prefix + name) for name in names)


def _iter_members(path: Path) -> Iterator[DicomFile]:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError("{path} is damaged or not a zip ({error}). Copy it again.", path=path, error=error) from error
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise InputError("{path} has a password. Unpack it, and give the directory.", path=path)
        if not member.is_dir():
            yield DicomFile(member.filename, member.file_size, member, archive)
