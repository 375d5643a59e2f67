"""A real Orthanc, a real listener and a sender, all on loopback."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

from pynetdicom import AE

from Testing.support.command import COMMAND, ENVIRONMENT, build_arguments
from Testing.support.shared import find_program

HOST = "127.0.0.1"


def find_free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def is_listening(port):
    with suppress(OSError), socket.create_connection((HOST, port), 1):
        return True
    return False


class Orthanc:
    """It has no setting for its address, so it is configured to reject every caller that is not on loopback."""

    def __init__(self, directory):
        self.directory, self.process = directory, None
        self.port, self.web_port, self.listener_port = find_free_port(), find_free_port(), find_free_port()
        self.address = f"ORTHANC@{HOST}:{self.port}"

    def start(self, script=""):
        self.directory.mkdir(exist_ok=True)
        (self.directory / "route.lua").write_text(script)
        settings = {
            **{"StorageDirectory": "store", "IndexDirectory": "store", "LuaScripts": ["route.lua"], "StableAge": 2},
            **{"DicomAet": "ORTHANC", "DicomPort": self.port, "HttpPort": self.web_port, "RemoteAccessAllowed": False},
            **{"DicomAlwaysAllowStore": False, "DicomAlwaysAllowEcho": False, "DicomCheckModalityHost": True},
            "DicomModalities": {"econib": ["ECONIB", HOST, self.listener_port]},
        }
        (self.directory / "orthanc.json").write_text(json.dumps(settings))
        self.process = subprocess.Popen([find_program("Orthanc"), "orthanc.json"], cwd=self.directory)
        wait_until(lambda: is_listening(self.web_port), 60)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def request_json(self, path, content=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"http://{HOST}:{self.web_port}/{path}", content, {"Content-Type": "x/x"})
        with opener.open(request, timeout=60) as response:
            return json.load(response)

    def list_reports(self):
        return [series for series in self.request_json("series?expand") if series["MainDicomTags"]["Modality"] == "DOC"]


class ListenerProcess:
    def __init__(self, spool, port, **options):
        self.spool, self.port = spool, port
        self.command = [*COMMAND, *build_arguments("listen", spool, port=port, retry_s=1, **options)]

    def __enter__(self):
        self.process = subprocess.Popen(self.command, env=ENVIRONMENT, stdout=subprocess.PIPE)
        assert self.process.stdout.readline().startswith(b"Listening")
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def read_states(self):
        return [json.loads(path.read_bytes()) for path in sorted(self.spool.glob("studies/*/state.json"))]


def store_instances(images, port, title="SCANNER"):
    """Return the status of each image that got a response."""
    sender, statuses = AE(title), []
    for sop_class_uid in {image.SOPClassUID for image in images}:
        sender.add_requested_context(sop_class_uid, images[0].file_meta.TransferSyntaxUID)
    association = sender.associate(HOST, port)
    with suppress(RuntimeError, KeyError):  # the peer closed the association
        for image in images:
            statuses.append(association.send_c_store(image)[0x00000900].value)
        association.release()
    return statuses
