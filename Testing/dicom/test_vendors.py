import subprocess
import sys

import nibabel
import numpy as np
import pytest

import ECONIBLib
from ECONIBLib.simulation.files import create_study_instances, write_instances
from Testing.support.shared import ROOT, get_shared_path
from Testing.support.vendors import VENDOR_STYLES, convert_to_philips


def get_vendor_path(name):
    return get_shared_path(f"data/vendor_dicom/{name}")


@pytest.mark.parametrize(
    ("name", "times_s", "scale"),
    [
        ("ge_classic", None, 1),
        ("philips_classic", [0, 2, 4], 233.42),
        ("philips_enhanced_two_scalings", None, 118362),
        ("siemens_xa30_enhanced", 4.8 * np.arange(7), 1),
        ("siemens_xa30_interop", 4.8 * np.arange(7), 1),
    ],
)
def test_real_series_equal_dcm2niix_at_the_same_positions(name, times_s, scale):
    series = ECONIBLib.read_series(get_vendor_path(name) / "In")
    reference = nibabel.load(min((get_vendor_path(name) / "Ref").glob("*.nii*"), key=lambda path: len(path.name)))
    stored = np.asarray(reference.dataobj.get_unscaled()).reshape(*reference.shape[:3], -1)
    ijk = np.indices(reference.shape[:3]).reshape(3, -1).T
    index = series.grid.to_index(nibabel.affines.apply_affine(reference.affine, ijk) * [-1, -1, 1])
    assert np.abs(index - index.round()).max() < 0.02 and series.array.size == stored.size
    np.testing.assert_allclose(
        series.array[:, *index.round().astype(int).T].T, stored[*ijk.T] * float(scale), rtol=1e-4
    )
    assert series.times_s is None if times_s is None else series.times_s == pytest.approx(times_s, abs=0.01)


@pytest.mark.parametrize(
    ("name", "cause"), [("philips_classic_scaled", "control and a label"), ("transfer_syntaxes", "mosaic")]
)
def test_non_time_series_is_refused_with_cause(name, cause):
    with pytest.raises(ECONIBLib.InputError, match=cause):
        ECONIBLib.read_series(get_vendor_path(name) / "In")


def test_every_transfer_syntax_decodes_to_the_same_pixels():
    """In a new process, where pydicom finds none of the optional codecs that may be installed."""
    script = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["gdcm", "jpeg_ls", "pylibjpeg"]))
from ECONIBLib.dicom.pixels import decode_pixels
from ECONIBLib.dicom.sources import list_dicom_files
first, *others = map(decode_pixels, list_dicom_files(pathlib.Path(sys.argv[1])))
print(sum(other.shape == first.shape and (other == first).all() for other in others))
"""
    command = [sys.executable, "-c", script, get_vendor_path("transfer_syntaxes") / "In"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).strip() == "8"


@pytest.mark.parametrize("style", [*VENDOR_STYLES, lambda images: convert_to_philips(images, real_world_mapping=True)])
def test_each_vendor_style_gives_same_maps(style, scans, result, tmp_path):
    write_instances(tmp_path, style(list(create_study_instances(scans, "test"))))
    vendor_result = ECONIBLib.analyze(tmp_path, tumor_mask=result.folder / "tumor.nrrd", region="tumor")
    is_enhancing = scans.truth.enhancing
    for name in ("T1", "Ktrans"):
        np.testing.assert_allclose(
            vendor_result.maps[name].array[is_enhancing], result.maps[name].array[is_enhancing], rtol=0.01
        )
    assert vendor_result.summary["inputs"].keys() == {"dce", "flair", "vfa"}
