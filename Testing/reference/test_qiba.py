"""QIBA's digital reference objects, from their DICOM files."""

import shutil

import numpy as np
import pytest

import ECONIBLib
from Testing.support.command import read_stored_array, run_econib
from Testing.support.shared import get_shared_path
from Testing.support.studies import write_mask

KTRANS, VE = np.meshgrid([0.01, 0.02, 0.05, 0.1, 0.2, 0.35], [0.01, 0.05, 0.1, 0.2, 0.5], indexing="ij")
CONSTANTS = {"tr_ms": 5, "tissue_t1_ms": 1000, "blood_t1_ms": 1440, "relaxivity": 4.5, "hematocrit": 0.45}


def write_row_masks(directory, grid, tissue_rows, blood_rows):
    rows = np.indices(grid.shape)[1]
    return {
        name: write_mask(directory / f"{name}.nrrd", np.isin(rows, mask_rows), grid)
        for name, mask_rows in (("tumor_mask", tissue_rows), ("vif_mask", blood_rows))
    }


@pytest.fixture(scope="module")
def v6_result(tmp_path_factory):
    directory, dicom = tmp_path_factory.mktemp("v6"), get_shared_path("data/qiba_v6/DICOM")
    mask_options = write_row_masks(
        directory, ECONIBLib.read_series(max(dicom.glob("*.dcm"))).grid, range(10, 70), range(70, 80)
    )
    run_econib("analyze", dicom, out=directory / "out", model="tofts", flip_angle_deg=30, **mask_options, **CONSTANTS)
    return directory / "out"


def compute_mean_errors(directory):
    return [
        np.abs(read_stored_array(directory, name)[0, 15:70:10, 5::10] / truth - 1).mean()
        for name, truth in (("Ktrans", KTRANS), ("ve", VE))
    ]


def test_v6_is_within_0_1_percent(v6_result, record_metric):
    ktrans, ve = compute_mean_errors(v6_result)
    record_metric("QIBA v6 mean error of Ktrans and ve", ktrans, ve)
    assert ktrans < 0.001 and ve < 0.001


def test_v6_error_is_lowest_for_cubic_then_linear_then_biexponential(v6_result, tmp_path, record_metric):
    directory, errors = shutil.copytree(v6_result, tmp_path / "out"), {}
    for form in ("biexponential", "linear", "cubic"):
        ECONIBLib.refit(directory, vif=form, delay="none", region="tumor")
        errors[form] = compute_mean_errors(directory)
        record_metric(f"QIBA v6 with the {form} form", *errors[form])
    assert (
        compute_mean_errors(v6_result)[0] < errors["cubic"][0] < errors["linear"][0] < errors["biexponential"][0] < 0.15
    )
    assert errors["cubic"][0] < 0.045 and errors["linear"][0] < 0.056
    assert errors["cubic"][1] < 0.035 and errors["linear"][1] < 0.04 and errors["biexponential"][1] < 0.05


def test_v4_is_within_its_tolerances(tmp_path, record_metric):
    dicom = get_shared_path("data/qiba_v4/DICOM")
    mask_options = write_row_masks(tmp_path, ECONIBLib.read_series(dicom / "fa3.dcm").grid, range(180), range(180, 200))
    result = ECONIBLib.analyze(dce=dicom, **mask_options, **CONSTANTS)
    patch_values = {name: result.maps[name].array[0, 5:180:10, 5::10] for name in ("Ktrans", "ve", "vp")}
    band = np.arange(18)[:, None]
    ktrans = np.abs(patch_values["Ktrans"][:, 3:] / [0.05, 0.1, 0.2] - 1).max()
    ve = np.abs(patch_values["ve"][:, 3:] / np.array([0.1, 0.2, 0.5])[band % 3] - 1).max()
    record_metric("QIBA v4 worst error of Ktrans and ve, where Ktrans is at least 0.05", ktrans, ve)
    assert ktrans < 0.07 and ve < 0.09
    assert np.abs(patch_values["vp"] - np.array([0.001, 0.005, 0.01, 0.02, 0.05, 0.1])[band // 3]).max() < 0.003
    assert patch_values["Ktrans"][:, 0].max() < 0.005


def test_v4_flip_angles_of_other_studies_are_used_with_a_warning(tmp_path):
    dicom = get_shared_path("data/qiba_v4/DICOM")
    mask_options = write_row_masks(tmp_path, ECONIBLib.read_series(dicom / "fa3.dcm").grid, range(180), range(180, 200))
    result = ECONIBLib.analyze(dce=dicom, vfa=sorted(dicom.glob("fa*.dcm")), blood_t1_ms=1440, **mask_options)
    assert result.maps["T1"].array[0, [50, 190], 30] == pytest.approx([1015, 1471], rel=0.005)
    assert any("different studies" in text for text in result.messages)


def test_v9_patch_means_are_accurate_after_noise_floor_removal(record_metric):
    series = ECONIBLib.read_series(get_shared_path("data/qiba_v9"))
    frames = series.array[:, 0].astype(float)

    def convert_to_mM(samples, t1_ms):
        signal = ECONIBLib.mean_magnitude(samples, sigma=100, axis=-1).T
        baseline = signal[..., :10].mean(axis=-1)
        return ECONIBLib.concentration_mM(signal, baseline, t1_ms, tr_ms=5, flip_angle_deg=30, relaxivity=4.5)

    patches = frames[:, 10:70].reshape(-1, 6, 10, 5, 10).swapaxes(2, 3).reshape(-1, 30, 100)
    plasma = convert_to_mM(frames[:, 70:].reshape(len(frames), -1), 1440) / 0.55
    fit = ECONIBLib.fit_curves(convert_to_mM(patches, 1000), plasma, series.times_s, "tofts")
    is_resolvable = ((KTRANS >= 0.05) & (VE >= 0.1)).ravel()
    ktrans, ve = np.abs(fit.ktrans / KTRANS.ravel() - 1)[is_resolvable], np.abs(fit.ve / VE.ravel() - 1)[is_resolvable]
    record_metric(
        "QIBA v9 median and worst error of Ktrans, then of ve", np.median(ktrans), ktrans.max(), np.median(ve), ve.max()
    )
    assert np.median(ktrans) < 0.045 and np.median(ve) < 0.045 and ktrans.max() < 0.11 and ve.max() < 0.16
