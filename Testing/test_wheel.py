import os
import subprocess
import sys
import zipfile

from ECONIBLib.imaging.files import read_volume
from Testing.support.shared import ROOT
from Testing.support.studies import write_series


def test_wheel_segments_outside_checkout(scans, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    write_series(tmp_path / "flair.nrrd", scans.anatomy)
    code = "from ECONIBLib.cli import app; print(app.__file__); app.main()"
    command = [sys.executable, "-c", code, "segment", "--flair", "flair.nrrd", "-o", "tumor.nrrd"]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, text=True)
    assert output.startswith(str(tmp_path / "site")) and scans.truth.dice(read_volume(tmp_path / "tumor.nrrd")) > 0.8
