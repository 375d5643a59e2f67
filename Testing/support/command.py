import hashlib
import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

from ECONIBLib.cli.app import main
from ECONIBLib.imaging.files import read_volume
from Testing.support.shared import ROOT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
COMMAND = [sys.executable, "-m", "ECONIBLib"]


def build_arguments(*arguments, **options):
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            arguments += ("--" + name.replace("_", "-"), item)
    return list(map(str, arguments))


def run_econib(*arguments, status=0, **options):
    """Run the command's entry point in this process, and check its exit status."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    exit_status = None
    with (
        patch("sys.argv", ["econib", *build_arguments(*arguments, **options)]),
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
    ):
        try:
            main()
        except SystemExit as system_exit:
            exit_status = system_exit.code
    process = subprocess.CompletedProcess(
        arguments, exit_status, *(stream.buffer.getvalue().decode() for stream in streams)
    )
    assert process.returncode == status, process.stderr
    return process


def hash_directory(directory):
    return {
        path.relative_to(directory): hashlib.sha256(path.read_bytes()).digest()
        for path in directory.rglob("*")
        if path.is_file()
    }


def read_stored_array(directory, name):
    return read_volume(directory / f"{name}.nrrd").array
