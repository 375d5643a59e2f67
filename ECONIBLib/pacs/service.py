"""Analyse each study once it is complete, and send its results back."""

from __future__ import annotations

import logging
import secrets
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock, Timeout

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.jobs import JobOutcome, run_job
from ECONIBLib.core.settings import split_options
from ECONIBLib.dicom.stacks import Stack
from ECONIBLib.imaging.series_header import IndexedSeries
from ECONIBLib.inputs.catalogs import index_study
from ECONIBLib.inputs.selection import select_inputs
from ECONIBLib.pacs.peers import Tls
from ECONIBLib.pacs.scp import Receiver
from ECONIBLib.pacs.scu import Delivery
from ECONIBLib.pacs.spool import Spool, SpoolEntry, StudyState, hash_to_file_name

type Sender = Callable[..., list[Delivery]]  # as `send`, with the address bound

ABORTED_TRANSFER_FACTOR = 10  # on the quiet time, for a sender that may reconnect with the rest
MAX_CRASH_COUNT = 3
MAX_SEND_FAILURE_COUNT = 10
MTIME_RESOLUTION_S = 2
log = logging.getLogger("econib")


@dataclass(frozen=True)
class Endpoint:
    """Where and as whom the listener accepts associations."""

    address: str
    port: int
    title: str
    allowed_callers: Sequence[str]
    tls: Tls | None


def run_service(
    spool_directory: Path,
    endpoint: Endpoint,
    send: Sender | None,
    options: Mapping[str, Any],
    quiet_s: float,
    retry_s: float,
    on_listening: Callable[[int], None],
) -> NoReturn:
    """Receive and process studies until the process is stopped. `on_listening` receives the port."""
    spool = Spool(spool_directory.resolve())
    try:
        lock = FileLock(spool.root / "lock").acquire(timeout=2)
    except Timeout as error:
        message = "Another listener is using {directory}. Stop it, or choose another directory."
        raise InputError(message, directory=spool_directory) from error
    with lock:
        for path in spool.scratch_directory.iterdir():
            path.unlink()
        receiver = Receiver(spool, endpoint.allowed_callers)
        listener = Listener(spool, options, run_job, send, receiver.is_receiving, quiet_s, retry_s)
        server = receiver.start_server(endpoint.address, endpoint.port, endpoint.title, endpoint.tls)
        try:
            on_listening(server.server_address[1])
            while True:
                listener.process_queue()
                time.sleep(min(max(quiet_s / 4, 0.1), 2))
        finally:
            server.shutdown()


@dataclass
class Listener:
    """A study is complete when no association has it open and no image has arrived for `quiet_s`."""

    spool: Spool
    options: Mapping[str, Any]
    run_job: Callable[..., JobOutcome]
    send: Sender | None
    is_receiving: Callable[[SpoolEntry], bool]
    quiet_s: float
    retry_s: float
    _retry_times: dict[SpoolEntry, float] = field(default_factory=dict)
    _processed_mtimes_ns: dict[SpoolEntry, int] = field(default_factory=dict)  # of `images/`, for finished studies
    _start_time: float = field(default_factory=time.time)

    def process_queue(self) -> None:
        """Take every study as far as it can go now."""
        for entry in self.spool.list_entries():
            if time.monotonic() < self._retry_times.get(entry, 0) or not entry.image_directory.exists():
                continue
            try:
                needs_retry = not self._process_entry(entry)
            except Exception as error:  # a full disk, or one study's error, must not stop the queue
                message = JobOutcome.from_exception(error).error
                log.error("Study %s will be tried again: %s", entry.directory.name, message and message.redact())
                needs_retry = True
            if needs_retry:
                self._retry_times[entry] = time.monotonic() + self.retry_s

    def _process_entry(self, entry: SpoolEntry) -> bool:
        """Return False if something failed that may succeed later."""
        status = entry.image_directory.stat()
        if self._processed_mtimes_ns.get(entry) == status.st_mtime_ns and entry.state_path.exists():
            return True
        state, image_count = entry.read_state(), entry.count_images()
        if image_count != state.image_count:
            timeout_s = self.quiet_s * (ABORTED_TRANSFER_FACTOR if entry.list_transfer_markers() else 1)
            if self.is_receiving(entry) or time.time() - max(status.st_mtime, self._start_time) < timeout_s:
                return True
            state = self._analyze_study(entry, state, image_count)
            entry.write_state(state)
            if state.image_count != image_count:
                return False
            if entry.count_images() != image_count:  # more arrived meanwhile, so the result is not sent
                return True
        if state.status == "analysed" and self.send and not _send_result(entry, state, self.send):
            return False
        if time.time() - status.st_mtime > MTIME_RESOLUTION_S:
            self._processed_mtimes_ns[entry] = status.st_mtime_ns
        return True

    def _analyze_study(self, entry: SpoolEntry, state: StudyState, image_count: int) -> StudyState:
        """Return the next state. It keeps the old `image_count` if the analysis is to be retried."""
        name = entry.directory.name
        all_series: Sequence[IndexedSeries] = []
        selected_series: Sequence[IndexedSeries] = []
        with suppress(InputError):  # the analysis reports the same error
            catalog = index_study(entry.image_directory)
            all_series = catalog.series
            selected_series = select_inputs(catalog, *split_options(self.options)).list_series()
        has_grown = any(
            len(keys) > state.used_image_counts.get(key, len(keys))
            for keys in map(_list_image_keys, all_series)
            for key in keys
        )
        if state.is_send_attempted and not has_grown:
            log.info("Study %s: late images do not change the series that its result rests on.", name)
            return replace(state, image_count=image_count)
        for directory in entry.directory.glob("*result-*"):
            if directory.name != state.result_name and not (directory / "offered").exists():
                shutil.rmtree(directory, ignore_errors=True)
        # A unique name, so that no worker from before a restart can overwrite it.
        directory = entry.directory / f"result-{secrets.token_hex(4)}"
        log.info("Study %s: analysing %d images.", name, image_count)
        outcome = self.run_job("analyze", study=entry.image_directory, out=directory, dicom=True, **self.options)
        if not outcome.error:
            used_image_counts = {keys[0]: len(keys) for keys in map(_list_image_keys, selected_series)}
            return StudyState("analysed", "", image_count, used_image_counts, directory.name)
        log.error("Study %s: %s", name, outcome.error.redact())
        crash_count = state.crash_count + 1 if outcome.category == "fault" else 0
        state = replace(state, reason=str(outcome.error), crash_count=crash_count)
        needs_retry = outcome.category in ("storage", "dependency") or 0 < crash_count < MAX_CRASH_COUNT
        return state if needs_retry else replace(state, status="failed", image_count=image_count)


def _send_result(entry: SpoolEntry, state: StudyState, send: Sender) -> bool:
    """Send the objects that have no final state yet. Return False if some are to be sent again."""
    directory = entry.directory / state.result_name
    entry.write_state(replace(state, is_send_attempted=True))  # in advance, in case this process dies as it sends
    (directory / "offered").touch()
    deliveries = send(directory, skip=state.deliveries)
    failure_count = state.send_failure_count + any(
        delivery.state == "failed" and not delivery.is_transient for delivery in deliveries
    )
    is_exhausted = failure_count >= MAX_SEND_FAILURE_COUNT
    pending = [
        delivery
        for delivery in deliveries
        if delivery.state == "failed" and (delivery.is_transient or not is_exhausted)
    ]
    state = replace(
        state,
        status="analysed" if pending else "done",
        reason="; ".join(dict.fromkeys(delivery.detail for delivery in deliveries if delivery.state != "stored")),
        is_send_attempted=state.is_send_attempted or any(delivery.is_associated for delivery in deliveries),
        deliveries={
            **state.deliveries,
            **{delivery.name: delivery.state for delivery in deliveries if delivery not in pending},
        },
        send_failure_count=failure_count,
    )
    entry.write_state(state)
    stored_count = list(state.deliveries.values()).count("stored")
    log.info(
        "Study %s: %d objects stored, %d given up, %d to send again. %s",
        *(entry.directory.name, stored_count, len(state.deliveries) - stored_count, len(pending), state.reason),
    )
    return not pending


def _list_image_keys(series: IndexedSeries) -> list[str]:
    assert isinstance(series, Stack)
    return [hash_to_file_name(image.source.name, image.frame) for image in series.images]
