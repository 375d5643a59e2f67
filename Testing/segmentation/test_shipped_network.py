"""On real cases that neither training nor tuning has seen."""

import numpy as np
import onnx
import pytest

import ECONIBLib
from ECONIBLib.core.settings import ANATOMY_ROLES
from ECONIBLib.imaging.files import read_volume, write_nrrd
from ECONIBLib.imaging.grid import Volume, compute_dice, find_bounding_box
from ECONIBLib.imaging.resample import resample_volume
from ECONIBLib.segmentation.onnx_model import PAPER_MODEL_PATH, SHIPPED_MODEL_PATH, OnnxModel
from ECONIBLib.segmentation.postprocessing import segment_scans
from Testing.support.command import run_econib
from Testing.support.shared import get_shared_path
from Testing.support.small_series import reorder_axes
from Testing.support.studies import GLIOMAS, write_series
from training.evaluation.corruptions import add_noise, add_simulated_skull, thicken_slices


def test_dice_on_three_gliomas(full_size, record_metric):
    """At full size each case is segmented from all five inputs; otherwise from two. The limits are on the means."""
    network, scores = OnnxModel(), {}
    for case in GLIOMAS:
        scans = {
            name: read_volume(get_shared_path(f"data/glioma/{case}/{name}.nii.gz")) for name in (*ANATOMY_ROLES, "seg")
        }
        truth, heads = scans.pop("seg"), add_simulated_skull(scans, np.random.default_rng(0))
        inputs = {"four sequences": scans} | {name: {name: scans[name]} for name in heads}
        inputs |= {f"{name} with a simulated skull, 5.5 mm": {name: thicken_slices(heads[name], 5.5)} for name in heads}
        for name, input_scans in list(inputs.items())[:: 1 if full_size else 3]:
            actual = resample_volume(segment_scans(input_scans, network).tumor, truth.grid, "nearest").array
            parts = {"whole": [1, 2, 3]} | ({"core": [1, 3], "enhancing": [3]} if len(input_scans) == 4 else {})
            for part, labels in parts.items():
                score = compute_dice(np.isin(actual, labels, kind="table"), np.isin(truth.array, labels))
                scores.setdefault(f"{part} from {name}", []).append(score)
    for name, dice_scores in scores.items():
        record_metric(f"Dice of {name}", *dice_scores)
        assert np.mean(dice_scores) > (0.75 if "whole" not in name else 0.85 if "skull" in name else 0.88), name


@pytest.mark.parametrize("name", ["t2", pytest.param("flair", marks=pytest.mark.long)])
def test_paper_method_uses_the_paper_network(name, full_size, tmp_path, record_metric):
    """The network takes each slice alone, so a slab through the tumour of one case is a quick sample."""
    scores = []
    for case in GLIOMAS[: None if full_size else 1]:
        scan, truth = (read_volume(get_shared_path(f"data/glioma/{case}/{stem}.nii.gz")) for stem in (name, "seg"))
        if not full_size:
            slices = find_bounding_box(truth.array > 0)[0]
            center, half_count = (slices.start + slices.stop) // 2, round(10 / scan.grid.spacing_mm[0])
            scan, truth = (
                image.crop(np.s_[center - half_count : center + half_count, :, :]) for image in (scan, truth)
            )
        write_nrrd(tmp_path / "scan.nrrd", scan.array.astype(np.float32), scan.grid)
        actual = ECONIBLib.segment(method="paper", **{name: tmp_path / "scan.nrrd"})
        assert actual.network_sha256 == OnnxModel(PAPER_MODEL_PATH).sha256
        assert compute_dice(actual.brain_mask().array > 0, scan.array > 0) > 0.9
        scores.append(compute_dice(actual.tumor.array > 0, truth.array > 0))
    record_metric(f"Dice of the paper's network from {name}", *scores)
    assert np.mean(scores) > 0.755


@pytest.mark.parametrize("names", [["t2"], ["flair"], ["t2", "flair"]])
def test_tumor_free_head_has_no_false_tumor(names, record_metric):
    actual = ECONIBLib.segment(**{name: get_shared_path(f"data/head_no_tumor/{name}.nii.gz") for name in names})
    false_ml, brain_ml = ((mask.array > 0).sum() * mask.grid.voxel_ml for mask in (actual.tumor, actual.brain_mask()))
    record_metric(f"No tumour, from {' and '.join(names)}: ml of tumour and of brain", false_ml, brain_ml)
    assert false_ml < 1 and 1000 < brain_ml < 1800


def test_segmentation_is_invariant_to_orientation_and_scale(scans, result, tmp_path):
    reordered = reorder_axes(scans.anatomy.to_volume(), (2, 0, 1), (True, True, False))
    write_nrrd(tmp_path / "flair.nrrd", reordered.array.round() * np.float32(1e-3), reordered.grid)
    run_econib("segment", flair=tmp_path / "flair.nrrd", out=tmp_path / "tumor.nii.gz", brain=tmp_path / "brain.nrrd")
    actual = read_volume(tmp_path / "tumor.nii.gz")
    assert actual.grid.matches(reordered.grid) and scans.truth.dice(actual) > 0.8
    assert compute_dice(resample_volume(actual, result.tumor.grid, "nearest").array > 0, result.tumor.array > 0) > 0.995


@pytest.mark.parametrize("name", ["t2", pytest.param("flair", marks=pytest.mark.long)])
def test_z_scored_scan_gives_same_mask(name, tmp_path):
    path = get_shared_path(f"data/glioma/{GLIOMAS[0]}/{name}.nii.gz")
    scan = read_volume(path)
    brain = scan.array[scan.array > 0]
    z_scores = np.where(scan.array > 0, (scan.array - brain.mean()) / brain.std(), 0)
    write_nrrd(tmp_path / "z.nrrd", z_scores.astype(np.float32), scan.grid)
    expected, actual = (ECONIBLib.segment(**{name: file}).tumor.array > 0 for file in (path, tmp_path / "z.nrrd"))
    assert compute_dice(actual, expected) > 0.97


def test_noisy_scan_gets_warning(scans, result):
    noisy_scan = add_noise(scans.anatomy.to_volume(), "gaussian", 1, np.random.default_rng(0))
    assert "noisy_scan" in [warning.code for warning in segment_scans({"flair": noisy_scan}, OnnxModel()).diagnostics]
    assert not any("is noisy" in text or "is uncertain of" in text for text in result.messages)  # of the clean scan


def test_segment_refuses_invalid_inputs(scans, tmp_path):
    flair, out = write_series(tmp_path / "flair.nrrd", scans.anatomy), tmp_path / "tumor.nrrd"
    model = onnx.load(SHIPPED_MODEL_PATH)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    assert "metadata" in run_econib("segment", flair=flair, network=tmp_path / "bare.onnx", out=out, status=2).stderr
    assert "--t2 or --flair" in run_econib("segment", t1=flair, out=out, status=2).stderr
    assert "not a mask" in run_econib("segment", flair=flair, out=flair, status=2).stderr
    with pytest.raises(ECONIBLib.InputError, match="blank"):
        segment_scans({"t2": Volume(0 * scans.anatomy.array[0], scans.anatomy.grid)}, OnnxModel())
