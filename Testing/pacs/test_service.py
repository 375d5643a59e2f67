"""`econib listen` as a process, beside a real Orthanc."""

import io
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ECONIBLib.simulation.files import create_study_instances
from Testing.support.pacs import ListenerProcess, store_instances, wait_until
from Testing.support.shared import ROOT
from Testing.support.vendors import convert_to_siemens_enhanced, copy_instance, set_elements

FAST_OPTIONS = {"region": "tumor", "motion": "none"}


def copy_study(images, number):
    values = {"PatientID": f"P{number}", "StudyInstanceUID": f"2.25.{number + 1}"}
    return [set_elements(copy_instance(image, number), **values) for image in images]


@pytest.mark.long
def test_documented_orthanc_rule_returns_one_report(scans, orthanc, tmp_path):
    orthanc.start(re.search(r"```lua\n(.*?)```", (ROOT / "docs/pacs.md").read_text(), re.DOTALL)[1])
    with ListenerProcess(
        tmp_path / "spool", orthanc.listener_port, to=orthanc.address, quiet_s=1, **FAST_OPTIONS
    ) as listener:
        images = convert_to_siemens_enhanced(list(create_study_instances(scans, "test")))
        for image in images:
            image.save_as(file := io.BytesIO(), enforce_file_format=True)
            orthanc.request_json("instances", file.getvalue())
        wait_until(lambda: [state["status"] for state in listener.read_states()] == ["done"])
        count = len(orthanc.request_json("instances")) - len(images)
        # The study is stable again, so Orthanc sends it once more, with our own results.
        wait_until(lambda: len(list(listener.spool.glob("studies/*/other/*"))) == count)
        time.sleep(3)
        assert len(orthanc.list_reports()) == 1 == len(list(listener.spool.glob("studies/*/*result-*")))
        assert len(orthanc.request_json("studies")) == 1


def test_listener_survives_kills_concurrent_senders_invalid_study_and_pacs_outage(
    scans, orthanc, format_1, tmp_path, full_size
):
    images, count = convert_to_siemens_enhanced(list(create_study_instances(scans, "test"))), 20 if full_size else 4
    studies = [copy_study(images if number else images[:1], number) for number in range(count)]

    def send_study(study):
        while study:  # what was acknowledged is never sent again
            statuses = store_instances(study, orthanc.listener_port)
            assert not any(statuses)
            study = study[len(statuses) :]
            time.sleep(0.2)

    def read_statuses():
        return sorted(state["status"] for state in listener.read_states())

    options = FAST_OPTIONS | {"network": format_1 / "network.onnx"}  # faster than the shipped network
    listener = ListenerProcess(tmp_path / "spool", orthanc.listener_port, to=orthanc.address, quiet_s=2, **options)
    with listener, ThreadPoolExecutor(4) as senders:
        sending = senders.map(send_study, studies)
        for pause_s in np.random.default_rng(0).uniform(0, 1, 12 if full_size else 2) * np.resize(
            [2, 12], 12 if full_size else 2
        ):
            time.sleep(pause_s)
            listener.restart()
        list(sending)
        wait_until(lambda: "analysed" in read_statuses())
        orthanc.start()
        wait_until(lambda: read_statuses() == ["done"] * (count - 1) + ["failed"], 90 * count)
    assert sorted(state["images"] for state in listener.read_states()) == sorted(map(len, studies))
    assert "No DCE series" in next(state["reason"] for state in listener.read_states() if state["status"] == "failed")
    assert len(orthanc.list_reports()) == len(orthanc.request_json("studies")) == count - 1
