"""TLS, idle connections, transfer syntaxes and final errors, on loopback."""

import socket
import subprocess
from contextlib import ExitStack

import pytest
from pydicom import uid
from pynetdicom import AE, evt

import ECONIBLib
from ECONIBLib.core.jobs import JobOutcome
from ECONIBLib.pacs.peers import Tls
from ECONIBLib.pacs.scp import MAX_ASSOCIATIONS, Receiver
from ECONIBLib.pacs.scu import Delivery
from ECONIBLib.pacs.service import MAX_SEND_FAILURE_COUNT, Listener
from ECONIBLib.pacs.spool import Spool
from ECONIBLib.simulation.files import write_instances
from Testing.support.pacs import HOST
from Testing.support.shared import find_program
from Testing.support.small_series import create_instances, make_series


def create_private_ca(directory):
    """Return a certificate that is signed by a CA without extensions, as tutorials make one."""
    (directory / "san.cnf").write_text(f"subjectAltName=IP:{HOST}")
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for arguments in (
        f"req -x509 {new_key} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"req {new_key} -subj /CN=node -keyout node.key -out node.csr",
        "x509 -req -in node.csr -CA ca.pem -CAkey ca.key -CAcreateserial -extfile san.cnf -out node.pem",
    ):
        subprocess.run([find_program("openssl"), *arguments.split()], cwd=directory, check=True, capture_output=True)
    return Tls(directory / "ca.pem", directory / "node.pem", directory / "node.key")


def negotiate_syntaxes(port, offers, tls=None):
    entity = AE()
    entity.acse_timeout = entity.connection_timeout = 10
    for syntaxes in offers:
        entity.add_requested_context(uid.MRImageStorage, syntaxes)
    association = entity.associate(HOST, port, tls_args=tls and (tls.create_context(is_server=False), HOST))
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    return accepted


@pytest.mark.parametrize("use_tls", [True, False])
def test_idle_connections_do_not_block_sender(tmp_path, use_tls):
    tls = create_private_ca(tmp_path) if use_tls else None
    server = Receiver(Spool(tmp_path / "spool"), []).start_server(HOST, 0, "ECONIB", tls)
    with ExitStack() as stack:
        stack.callback(server.shutdown)
        for _ in range(MAX_ASSOCIATIONS + 1):
            stack.enter_context(socket.create_connection(server.server_address))
        assert negotiate_syntaxes(server.server_address[1], [[uid.ImplicitVRLittleEndian]], tls)


def test_only_decodable_syntaxes_are_accepted_and_lossless_is_preferred(tmp_path):
    server = Receiver(Spool(tmp_path), []).start_server(HOST, 0, "ECONIB", None)
    offers = [
        [uid.JPEGBaseline8Bit, uid.JPEGLosslessSV1],
        [uid.JPEG2000, uid.RLELossless],
        [uid.MPEG2MPML],
        [uid.HTJ2K],
    ]
    try:
        assert negotiate_syntaxes(server.server_address[1], offers) == [uid.JPEGLosslessSV1, uid.RLELossless]
    finally:
        server.shutdown()


def test_final_statuses_are_told_from_transient_ones(exported):
    expected = {0xC000: "refused", 0x0124: "refused", 0xA900: "refused", 0x0111: "stored", 0xA701: "failed"}
    statuses, archive = iter(expected), AE()
    archive.add_supported_context(uid.ParametricMapStorage)
    server = archive.start_server((HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, lambda _: next(statuses))])
    skipped = {path.name for path in (exported / "dicom").iterdir()} - {
        f"{name}.dcm" for name in ["Ktrans", "ve", "vp", "kep", "T1"]
    }
    try:
        deliveries = ECONIBLib.send(exported, f"ANY@{HOST}:{server.server_address[1]}", skip=skipped)
    finally:
        archive.shutdown()
    assert [delivery.state for delivery in deliveries] == list(expected.values())


@pytest.mark.parametrize("is_transient", [True, False])
def test_only_transient_failure_is_retried_without_limit(tmp_path, is_transient):
    spool, attempts, pass_count = Spool(tmp_path), [], MAX_SEND_FAILURE_COUNT + 3
    write_instances(spool.get_entry("patient", "study").image_directory, create_instances(make_series(1, 1)))

    def run_job(handler_name, out, **options):
        out.mkdir()
        return JobOutcome()

    def send(directory, skip):
        attempts.append(directory)
        return [Delivery("report.dcm", "failed", "status 0x0110", is_transient=is_transient)]

    for _ in range(pass_count):
        Listener(spool, {}, run_job, send, lambda entry: False, 0, 0).process_queue()
    assert len(attempts) == (pass_count if is_transient else MAX_SEND_FAILURE_COUNT)
    assert spool.list_entries()[0].read_state().reason == "status 0x0110"
