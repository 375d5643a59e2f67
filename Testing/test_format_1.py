"""What version 0.1.0 stored opens whole. Testing/extension/test_format_1_scene.py has the scene."""

import json

import numpy as np
import pytest

import ECONIBLib
from ECONIBLib.pacs.scu import Delivery
from ECONIBLib.pacs.service import Listener
from ECONIBLib.pacs.spool import Spool
from ECONIBLib.segmentation.onnx_model import OnnxModel
from Testing.support.command import read_stored_array


def test_result_opens_with_its_maps_masks_settings_and_patient(format_1):
    result = ECONIBLib.load_result(format_1 / "result")
    assert result.summary == json.loads((format_1 / "result/summary.json").read_bytes())
    for name in ("Ktrans", "ve", "vp", "T1", "status"):
        np.testing.assert_array_equal(result.maps[name].array, read_stored_array(format_1 / "result", name))
    np.testing.assert_array_equal(result.vif_mask.array, read_stored_array(format_1 / "result", "vif"))
    assert (result.tumor.origin, result.settings.hematocrit, result.patient.id) == ("edited", 0.42, "SIMULATED")
    curve = result.curve(np.unravel_index(np.nanargmax(result.maps["R2"].array), result.vif_mask.grid.shape))
    assert np.corrcoef(curve.measured_mM, curve.fitted_mM)[0, 1] > 0.9


def test_result_keeps_fitted_values_after_mask_refit(format_1):
    before = ECONIBLib.load_result(format_1 / "result")
    after = ECONIBLib.refit(format_1 / "result", restore_mask=True, dicom=True)
    is_fitted = before.maps["status"].array > 0
    np.testing.assert_array_equal(after.maps["Ktrans"].array[is_fitted], before.maps["Ktrans"].array[is_fitted])
    assert after.summary["regions"]["tumor"]["volume_ml"] == pytest.approx(70.0245, abs=1e-3)
    assert after.summary["vif"] == before.summary["vif"] and (after.folder / "dicom/Ktrans.dcm").is_file()


def test_result_refits_with_other_settings_and_requires_overwrite(format_1):
    with pytest.raises(ECONIBLib.InputError, match="--overwrite"):
        ECONIBLib.analyze(format_1 / "studies/first", format_1 / "result")
    before = ECONIBLib.load_result(format_1 / "result").summary["regions"]["tumor"]["Ktrans"]["p90"]
    after = ECONIBLib.refit(format_1 / "result", hematocrit=0.5).summary["regions"]["tumor"]["Ktrans"]["p90"]
    assert after / before == pytest.approx(0.5 / 0.58, rel=0.1)


def test_cohort_keeps_its_case_numbers_and_its_parametric_vif(format_1):
    assert ECONIBLib.refit(format_1 / "cohort/case-0001").vif_estimate.vif.plasma.form == "biexponential"
    (format_1 / "studies/second").rename(format_1 / "studies/added")
    records = ECONIBLib.batch(format_1 / "studies", format_1 / "cohort", region="tumor")
    assert [(record.case, record.source, bool(record.error)) for record in records] == [
        ("case-0003", "added", True),
        ("case-0001", "first", False),
    ]


def test_listener_resumes_a_partly_delivered_result_without_analyzing_again(format_1):
    delivered_names = []

    def deliver(directory, skip):
        delivered_names.extend(path.name for path in (directory / "dicom").iterdir() if path.name not in skip)
        return [Delivery(name, "stored") for name in delivered_names]

    def fail_job(*arguments, **options):
        pytest.fail("The study was analysed again.")

    Listener(Spool(format_1 / "spool"), {}, fail_job, deliver, lambda entry: False, 0, 0).process_queue()
    (state_path,) = (format_1 / "spool").glob("studies/*/state.json")
    assert json.loads(state_path.read_bytes())["status"] == "done"
    assert "Ktrans.dcm" in delivered_names and "report.dcm" not in delivered_names


def test_network_metadata_is_read_and_the_network_runs(format_1):
    metadata = OnnxModel(format_1 / "network.onnx").metadata
    assert (metadata.outputs, metadata.refinement_spacing_mm) == (["whole", "core", "enhancing", "brain"], 1.35)
    assert ECONIBLib.segment(format_1 / "studies/first", network=format_1 / "network.onnx").channels == ["flair"]
