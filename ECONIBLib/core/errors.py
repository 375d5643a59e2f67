"""The exceptions that users are shown."""

from __future__ import annotations

import re
from pathlib import Path

from ECONIBLib.core.diagnostics import Diagnostic

OUT_OF_MEMORY_MESSAGE = Diagnostic(
    "There is not enough memory for this study. Close other programs, raise the process's memory limit, or crop "
    "the series."
)
# How C++, ITK, onnxruntime, the threading module and the dynamic loader report a failed allocation.
ALLOCATION_FAILURE_PATTERN = (
    r"bad_alloc|[Ff]ailed to allocate|Cannot allocate memory|can't start new thread|failed to map segment"
    r"|pthread_create failed"
)


class InputError(ValueError):
    """Input that cannot be analysed. The arguments are those of `Diagnostic`, and name the cause and the remedy."""

    def __init__(self, message: str | Diagnostic, /, code: str = "", **values: object) -> None:
        self.diagnostic = message if isinstance(message, Diagnostic) else Diagnostic(message, code, **values)
        super().__init__(self.diagnostic)


class StorageError(InputError):
    """The input is valid, but its result cannot be written now."""


def create_open_error(path: Path, error: OSError) -> InputError:
    """Return the user's error for a file or directory that exists but cannot be opened."""
    return InputError("{path} cannot be opened ({cause}). Check its permissions.", path=path, cause=error.strerror)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an error that caused it, is a failed allocation."""
    if error is None:
        return False
    is_allocation_failure = isinstance(error, MemoryError) or re.search(ALLOCATION_FAILURE_PATTERN, str(error))
    return bool(is_allocation_failure) or is_out_of_memory(error.__cause__)
