"""ASCII aliases of image paths.

On Windows, SimpleITK passes a path's UTF-8 bytes to functions that decode them in the process's ANSI code page, so it
cannot open a path with other characters. The user's temporary directory is such a path if the user name is.
On every platform, ITK aborts the process on a name that is not valid UTF-8, and needs lower-case extensions.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.file_names import find_companion, split_image_name

DATA_FILE_FIELD = re.compile(rb"(?im)^(data ?file:|ElementDataFile *=) *(.*?)\r?$")  # of .nhdr and .mhd headers
ANALYZE_SUFFIXES = (".hdr", ".hdr.gz", ".img", ".img.gz")


def is_itk_compatible(path: Path) -> bool:
    """Return whether SimpleITK can open `path` on this platform."""
    text = str(path.absolute())
    return text.isascii() if platform.system() == "Windows" else not re.search(r"[\ud800-\udfff]", text)


@contextmanager
def create_itk_directory() -> Iterator[Path]:
    """Yield a private temporary directory whose files SimpleITK can open."""
    parent_directory = None if is_itk_compatible(Path(tempfile.gettempdir())) else os.environ.get("PROGRAMDATA")
    with tempfile.TemporaryDirectory(prefix="econib-", dir=parent_directory, ignore_cleanup_errors=True) as directory:
        yield Path(directory)


@contextmanager
def alias_for_itk(path: Path) -> Iterator[str]:
    """Yield a path at which SimpleITK can read the image at `path`, including its detached data file."""
    suffix = split_image_name(path)[1]
    if is_itk_compatible(path) and (path.name.endswith(suffix) or not suffix.isascii()):
        yield str(path)
        return
    with create_itk_directory() as directory:
        alias = directory / f"image{suffix if suffix.isascii() else ''}"
        if suffix in (".nhdr", ".mhd"):
            _alias_detached_header(path, alias)
        else:
            _link_or_copy(path, alias)
        if suffix in ANALYZE_SUFFIXES:
            for other_suffix in set(ANALYZE_SUFFIXES) - {suffix}:
                if companion := find_companion(path, [other_suffix]):
                    _link_or_copy(companion, directory / f"image{other_suffix}")
        yield str(alias)


def _alias_detached_header(path: Path, alias: Path) -> None:
    def alias_data_file(field: re.Match[bytes]) -> bytes:
        data_path = path.parent / field[2].decode(errors="surrogateescape").strip()
        if not data_path.is_file():
            raise InputError(
                "The data file of {path} is missing, or is a list of files. On Windows, a header with several data "
                "files must have a path of ASCII characters only.",
                path=path,
            )
        _link_or_copy(data_path, alias.with_name("voxels"))
        return field[1] + b" voxels"

    alias.write_bytes(DATA_FILE_FIELD.sub(alias_data_file, path.read_bytes(), count=1))


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:  # another volume, or a file system without hard links
        shutil.copyfile(source, target)
