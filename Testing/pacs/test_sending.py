import socket
import subprocess

import pytest
from pydicom import uid
from pynetdicom import AE, evt

from ECONIBLib.pacs.peers import Tls
from ECONIBLib.pacs.scp import Receiver
from ECONIBLib.pacs.spool import Spool
from Testing.support.command import run_econib
from Testing.support.pacs import HOST
from Testing.support.shared import find_program


def test_orthanc_stores_every_object_in_one_study(exported, orthanc):
    assert "does not answer" in run_econib("send", exported, to=orthanc.address, status=1).stdout
    orthanc.start()
    count = run_econib("send", exported, to=orthanc.address).stdout.count("stored")
    assert count == len(list((exported / "dicom").iterdir())) == len(orthanc.request_json("instances"))
    assert len(orthanc.request_json("studies")) == 1


def test_refused_class_and_failed_object_do_not_stop_other_objects(exported):
    archive = AE()
    for sop_class_uid in (uid.EncapsulatedPDFStorage, uid.SegmentationStorage, uid.SecondaryCaptureImageStorage):
        archive.add_supported_context(sop_class_uid)
    handlers = [(evt.EVT_C_STORE, lambda event: 0xA700 if event.dataset.Modality == "SEG" else 0)]
    server = archive.start_server((HOST, 0), block=False, evt_handlers=handlers)
    try:
        lines = run_econib("send", exported, to=f"ANY@{HOST}:{server.server_address[1]}", status=1).stdout.splitlines()
    finally:
        archive.shutdown()
    outcomes = dict(line.split()[:2] for line in lines if ".dcm" in line)
    assert [outcomes[f"{name}.dcm"] for name in ("Ktrans", "segmentation", "report")] == ["refused", "failed", "stored"]


def test_silent_pacs_times_out(exported):
    with socket.create_server((HOST, 0)) as silent:
        process = run_econib("send", exported, to=f"ANY@{HOST}:{silent.getsockname()[1]}", timeout_s=0.3, status=1)
    assert "does not answer" in process.stdout


def test_result_without_objects_names_dicom_option(result):
    assert "--dicom" in run_econib("send", result.folder, to=f"ANY@{HOST}:1", status=2).stderr


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_tls_admits_only_a_trusted_certificate(exported, tmp_path):
    for name in ("trusted", "untrusted"):
        command = [find_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        command += ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    certificate = tmp_path / "trusted.pem"
    server = Receiver(Spool(tmp_path / "spool"), []).start_server(
        HOST, 0, "ECONIB", Tls(certificate, certificate, tmp_path / "trusted.key")
    )
    try:
        to = {"to": f"ECONIB@{HOST}:{server.server_address[1]}", "timeout_s": 5}
        run_econib("send", exported, status=1, **to)
        for name, status in (("untrusted", 1), ("trusted", 0)):
            assert not list((tmp_path / "spool").rglob("*.dcm"))
            files = {"tls_ca": certificate, "tls_cert": tmp_path / f"{name}.pem", "tls_key": tmp_path / f"{name}.key"}
            run_econib("send", exported, status=status, **to, **files)
    finally:
        server.shutdown()
    assert len(list((tmp_path / "spool").rglob("*.dcm"))) == len(list((exported / "dicom").iterdir()))
