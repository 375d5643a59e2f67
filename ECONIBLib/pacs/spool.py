"""The listener's queue. All of its state is on disk, so it may be killed at any moment."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

SCRATCH_DIRECTORY_NAME = "partial"


def hash_to_file_name(*received_values: object) -> str:
    """Return a file name that no sender can choose."""
    return hashlib.sha256(repr(tuple(map(str, received_values))).encode()).hexdigest()[:24]


def write_durably(path: Path, content: bytes, scratch_directory: Path) -> None:
    """Replace `path` so that the whole file survives a power cut. Unlike `stage_file`, it stages outside the study."""
    staged_path = scratch_directory / secrets.token_hex(8)
    try:
        with staged_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(path)
    finally:
        staged_path.unlink(missing_ok=True)
    for directory in path.parents[:3] if os.name == "posix" else ():  # Windows cannot open a directory
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class StudyState:
    """The content of state.json."""

    status: Literal["new", "failed", "analysed", "done"] = "new"
    reason: str = ""
    image_count: int = 0  # when the study was last processed
    used_image_counts: Mapping[str, int] = field(default_factory=dict)  # of the result's series, by one image's key
    result_name: str = ""  # of its directory
    is_send_attempted: bool = False  # whether any object may have reached the PACS
    deliveries: Mapping[str, str] = field(default_factory=dict)  # the final state of each object, by file name
    crash_count: int = 0
    send_failure_count: int = 0  # of attempts that ended in a failure that was not transient


@dataclass(frozen=True)
class SpoolEntry:
    """One study: `images/`, `other/` for what is not MR, `state.json` and a result directory."""

    directory: Path

    @property
    def image_directory(self) -> Path:
        """The directory of its MR images."""
        return self.directory / "images"

    @property
    def state_path(self) -> Path:
        """The path of its state.json."""
        return self.directory / "state.json"

    def count_images(self) -> int:
        """Return the number of its MR files."""
        return len(os.listdir(self.image_directory)) if self.image_directory.exists() else 0

    def list_transfer_markers(self) -> list[Path]:
        """Return a file for each association that stored here and was not released."""
        return list(self.directory.glob("receiving-*"))

    def read_state(self) -> StudyState:
        """Return its state; that of a new study if none is stored."""
        if not self.state_path.exists():
            return StudyState()
        content = json.loads(self.state_path.read_bytes())
        return StudyState(
            status=content["status"],
            reason=content["reason"],
            image_count=content["images"],
            used_image_counts=content["used"],
            result_name=content["result"],
            is_send_attempted=content["offered"],
            deliveries=content["deliveries"],
            crash_count=content["crashes"],
            send_failure_count=content.get("send_failures", 0),
        )

    def write_state(self, state: StudyState) -> None:
        """Replace state.json durably."""
        content = {
            "status": state.status,
            "reason": state.reason,
            "images": state.image_count,
            "used": state.used_image_counts,
            "result": state.result_name,
            "offered": state.is_send_attempted,
            "deliveries": state.deliveries,
            "crashes": state.crash_count,
            "send_failures": state.send_failure_count,
        }
        scratch_directory = self.directory.parents[1] / SCRATCH_DIRECTORY_NAME
        write_durably(self.state_path, json.dumps(content, indent=1).encode(), scratch_directory)


class Spool:
    """The directory of all studies, which only its owner can read."""

    def __init__(self, root: Path) -> None:
        self.root, self.study_directory, self.scratch_directory = root, root / "studies", root / SCRATCH_DIRECTORY_NAME
        for directory in (root, self.study_directory, self.scratch_directory):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def get_entry(self, patient_id: object, study_uid: object) -> SpoolEntry:
        """Return the entry of a study, whose directory may not exist yet."""
        return SpoolEntry(self.study_directory / hash_to_file_name(patient_id, study_uid))

    def list_entries(self) -> list[SpoolEntry]:
        """Return every stored study."""
        return [SpoolEntry(directory) for directory in sorted(self.study_directory.iterdir()) if directory.is_dir()]
