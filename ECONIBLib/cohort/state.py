"""What a cohort directory remembers: patient/cases.json, and a signature of each case's inputs."""

from __future__ import annotations

import glob
import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ECONIBLib.core.atomic import stage_file
from ECONIBLib.imaging.file_names import list_sidecars, split_image_name

COMPANION_SUFFIXES = (".json", ".xtr", ".hdr", ".img", ".img.gz", ".raw", ".raw.gz", ".zraw")


@dataclass(frozen=True)
class CaseRecord:
    """The outcome of one case. `source` and `error` may identify a patient."""

    case: str  # the name of its result directory
    source: str
    signature: str = ""
    error: str = ""


def read_records(path: Path) -> dict[str, CaseRecord]:
    """Return the records of cases.json by source; none if the file is absent."""
    entries = json.loads(path.read_bytes()) if path.exists() else []
    return {
        entry["source"]: CaseRecord(entry["case"], entry["source"], entry["signature"], entry["error"])
        for entry in entries
    }


def write_records(path: Path, records: Iterable[CaseRecord]) -> None:
    """Replace cases.json atomically."""
    entries = [
        {"case": record.case, "source": record.source, "signature": record.signature, "error": record.error}
        for record in records
    ]
    with stage_file(path) as staged_path:
        staged_path.write_text(json.dumps(entries, indent=1))


def compute_signature(arguments: Mapping[str, Any], with_companions: bool = True) -> str:
    """Return a digest that changes with a setting, and with any file of an input."""
    digest = hashlib.sha256(json.dumps(arguments, sort_keys=True).encode())
    for path in (*_list_paths(arguments), *(_list_companions(arguments) if with_companions else ())):
        with suppress(OSError):  # the analysis names what is wrong with it
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                if file.is_file() and not file.name.startswith("."):
                    digest.update(repr((file.name, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()


def is_current(record: CaseRecord, signature: str, arguments: Mapping[str, Any], result_directory: Path) -> bool:
    """Return whether the case's stored result was made from today's files and settings."""
    if record.error or not (result_directory / "summary.json").exists():
        return False
    if record.signature == signature:
        return True
    # Version 0.1.0 signed no companion file. Its result holds unless one is newer than the analysis.
    analysis_path = result_directory / "refit/study/study.json"
    if record.signature != compute_signature(arguments, with_companions=False) or not analysis_path.exists():
        return False
    return all(path.stat().st_mtime_ns < analysis_path.stat().st_mtime_ns for path in _list_companions(arguments))


def _list_paths(arguments: Mapping[str, Any]) -> list[Path]:
    values = [item for value in arguments.values() for item in (value if isinstance(value, list) else [value])]
    return [Path(value) for value in values if isinstance(value, str) and Path(value).is_absolute()]


def _list_companions(arguments: Mapping[str, Any]) -> list[Path]:
    """Return the files that are read without being an argument: named files, sidecars and detached voxel data."""
    texts = [*arguments.get("channel", []), *arguments.get("roi", [])]
    named_files = [path for text in texts if (path := Path(text.partition("=")[2]).absolute()).is_file()]
    companions = set(named_files)
    for path in (*_list_paths(arguments), *named_files):
        if path.is_file():
            siblings = path.parent.glob(glob.escape(split_image_name(path)[0]) + ".*", case_sensitive=False)
            companions.update(other for other in siblings if other.name.lower().endswith(COMPANION_SUFFIXES))
            companions.update(list_sidecars(path))
            companions -= {path}.difference(named_files)
        elif path.name.startswith(("sub-", "ses-")):  # BIDS inherits sidecars from above a session
            inherited = (sidecar for image in path.rglob("sub-*.nii*") for sidecar in list_sidecars(image))
            companions.update(sidecar for sidecar in inherited if not sidecar.is_relative_to(path))
    return sorted(companions)
