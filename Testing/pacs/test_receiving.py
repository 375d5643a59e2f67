import errno
import os

import pytest

from ECONIBLib import InputError
from ECONIBLib.core.diagnostics import Diagnostic
from ECONIBLib.core.jobs import JobOutcome
from ECONIBLib.pacs.scp import Receiver
from ECONIBLib.pacs.scu import Delivery
from ECONIBLib.pacs.service import Listener
from ECONIBLib.pacs.spool import Spool
from Testing.support.pacs import HOST, store_instances, wait_until
from Testing.support.small_series import create_instances, make_series
from Testing.support.vendors import set_elements


@pytest.fixture
def receiver(tmp_path):
    receiver = Receiver(Spool(tmp_path / "spool"), [f"SCANNER@{HOST}", "ELSEWHERE@127.0.0.2"])
    server = receiver.start_server(HOST, 0, "ECONIB", None)
    receiver.port = server.server_address[1]
    yield receiver
    server.shutdown()


def test_only_listed_callers_are_admitted(receiver):
    images = create_instances(make_series(1, 1))
    assert [store_instances(images, receiver.port, title) for title in ("STRANGER", "ELSEWHERE", "SCANNER")] == [
        [],
        [],
        [0],
    ]


def test_non_loopback_address_needs_allowed_callers(tmp_path, monkeypatch):
    monkeypatch.setattr("ECONIBLib.pacs.scp.NonBlockingServer", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(InputError, match="--allow"):
        Receiver(Spool(tmp_path), []).start_server("0.0.0.0", 0, "ECONIB", None)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_received_value_becomes_a_path(receiver, tmp_path):
    images = [
        set_elements(image, PatientID="../../out", StudyInstanceUID="../../..")
        for image in create_instances(make_series(1, 1))
    ]
    assert store_instances(images, receiver.port) == [0]
    (path,) = tmp_path.rglob("*.dcm")
    assert path.parents[2] == receiver.spool.study_directory


def test_image_is_not_acknowledged_on_full_disk(receiver, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    images = create_instances(make_series(1, 2))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        assert store_instances(images, receiver.port) == [0xA700] * 2 and not list(receiver.spool.root.rglob("*.dcm"))
    assert store_instances(images, receiver.port) == [0] * 2


def test_late_series_repeats_and_failures_cause_no_duplicate(receiver):
    """The analysis and the PACS are stand-ins here; test_service.py has the real ones."""
    outcomes = [
        JobOutcome(error=Diagnostic("No DCE."), category="input"),
        JobOutcome(error=Diagnostic("Disk full."), category="storage"),
        JobOutcome(),
    ]
    replies, sent_directories = ["failed", "stored"], []

    def run_job(handler_name, out, **options):
        out.mkdir()
        return outcomes.pop(0)

    def send(directory, skip):
        sent_directories.append(directory)
        return [Delivery("report.dcm", replies.pop(0))]

    def store_and_process(images):
        assert not images or store_instances(images, receiver.port) == [0] * len(images)
        wait_until(lambda: not receiver.transfer_markers)
        Listener(
            receiver.spool, {}, run_job, send, receiver.is_receiving, 0, 0
        ).process_queue()  # a new one, as after a restart
        (entry,) = receiver.spool.list_entries()
        return entry.read_state().status, entry.read_state().reason

    dce = create_instances(make_series(5, 2))
    assert store_and_process(create_instances(make_series(1, 2), 3)) == store_and_process([]) == ("failed", "No DCE.")
    assert store_and_process(dce) == ("failed", "Disk full.")
    assert store_and_process([])[0] == "analysed"
    assert (
        store_and_process([])
        == store_and_process(dce)
        == store_and_process(create_instances(make_series(1, 2), 9, "late"))
        == ("done", "")
    )
    assert not outcomes and len(sent_directories) == 2 and len(set(sent_directories)) == 1
