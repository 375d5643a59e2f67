"""Each recipe at a tiny size: it learns, exports, and runs through the product."""

import csv
import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import ECONIBLib
from ECONIBLib import InputError
from ECONIBLib.imaging.files import read_volume, write_mask
from ECONIBLib.imaging.grid import Volume, compute_dice
from ECONIBLib.segmentation.onnx_model import OnnxModel
from Testing.support.command import run_econib
from Testing.support.labelled import make_case, write_nnunet
from training import __main__ as command
from training.config import read_config
from training.evaluation.noise_study import _find_failure_snr
from training.evaluation.tables import compare_runs
from training.export import export_onnx
from training.recipes import build_recipe
from training.run import run_training
from training.trainer import TrainingState

COMMON = {"spacing_mm": [5.0] * 3, "epochs": 2, "steps_per_epoch": 30, "validation_batches": 3, "learning_rate": 0.01}
TINY = {
    "shipped": {"widths": [8, 8], "patch": [16] * 3, "batch": 3, "fine_mm": 4.0, "steps_per_epoch": 60},
    "slices": {
        "widths": [8, 8],
        "patch": [1, 40, 32],
        "batch": 8,
        "channels": ["flair", "t1c", "t2"],
        "learning_rate": 0.004,
    },
    "dense": {
        "widths": [8, 4],
        "patch": [16] * 3,
        "batch": 2,
        "steps_per_epoch": 14,
        "n4": False,
        "strip_skull": False,
    },
    "deepmedic": {"widths": [8, 8], "patch": [5, 15, 15], "batch": 4, "search_trials": 0},
}


def create_tiny_config(recipe, **overrides):
    values = COMMON | TINY[recipe] | overrides
    return read_config(
        recipe, [f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in values.items()]
    )


def write_scans(directory, scans):
    for name, scan in scans.items():
        write_mask(directory / f"{name}.nrrd", scan)
    return {name: directory / f"{name}.nrrd" for name in scans}


@pytest.mark.parametrize("recipe", [pytest.param(name, marks=[pytest.mark.long] * (name == "dense")) for name in TINY])
def test_recipe_learns_and_runs_in_command(recipe, brats, tmp_path):
    rows = run_training(create_tiny_config(recipe), brats, tmp_path / "run")
    scans, tumor = make_case(100)
    run_econib(
        "segment", out=tmp_path / "tumor.nrrd", network=tmp_path / "run/network.onnx", **write_scans(tmp_path, scans)
    )
    assert compute_dice(read_volume(tmp_path / "tumor.nrrd").array > 0, tumor > 0) > 0.7
    assert (tmp_path / "run/learning.png").is_file() and "hd95_mm" in (tmp_path / "run/scores.md").read_text()
    if recipe == "dense":
        assert {(r["region"], r["stage"]) for r in rows} >= {("oedema", "raw"), ("necrosis", "final"), ("whole", "raw")}
        with pytest.raises(InputError, match="Give --t1c and --t1 and --flair"):
            ECONIBLib.segment(t2=tmp_path / "t2.nrrd", network=tmp_path / "run/network.onnx")


def test_any_channel_network_takes_the_first_scan_of_a_study(brats, tmp_path):
    config = create_tiny_config("slices", channels=["t2", "flair"], any_channel=True, muon=True, steps_per_epoch=70)
    rows = run_training(config, brats, tmp_path / "run")
    assert {row["input"].split(",")[0] for row in rows} == {"t2", "flair"}
    scans, tumor = make_case(100)
    paths = write_scans(tmp_path, scans)
    for names in (["t2", "flair", "t1c"], ["flair", "t1c"]):
        actual = ECONIBLib.segment(network=tmp_path / "run/network.onnx", **{name: paths[name] for name in names})
        assert actual.channels == names[:1] and compute_dice(actual.tumor.array > 0, tumor > 0) > 0.7
    with pytest.raises(InputError, match="any_channel is for the recipe slices"):
        build_recipe(create_tiny_config("dense", any_channel=True))


def test_the_published_configs_build_their_networks():
    for recipe in (*TINY, "paper"):
        built_recipe = build_recipe(read_config(recipe))
        shape = [2 * size for size in built_recipe.metadata.size_multiple]
        logits = built_recipe.network().eval()(torch.zeros(1, built_recipe.metadata.input_channel_count, *shape))
        assert logits.shape == (1, len(built_recipe.metadata.outputs), *shape)
    convolutions = [
        layer for layer in build_recipe(read_config("slices")).network().modules() if hasattr(layer, "kernel_size")
    ]
    assert [layer.out_channels for layer in convolutions] == [64] * 27 + [1]


def test_resumed_run_equals_uninterrupted_run(brats, tmp_path):
    run_training(create_tiny_config("slices", steps_per_epoch=5), brats, tmp_path / "whole")
    for epochs in (1, 2):
        run_training(create_tiny_config("slices", steps_per_epoch=5, epochs=epochs), brats, tmp_path / "broken")
    assert (tmp_path / "whole/network.onnx").read_bytes() == (tmp_path / "broken/network.onnx").read_bytes()
    with pytest.raises(InputError, match="other seed"):
        run_training(create_tiny_config("slices", steps_per_epoch=5, seed=2), brats, tmp_path / "broken")


def test_start_from_loads_onnx_weights(brats, tmp_path):
    recipe, first = build_recipe(create_tiny_config("shipped")), tmp_path / "first.onnx"
    torch.manual_seed(99)
    export_onnx(recipe.network(), recipe.metadata, first)
    frozen_settings = {"start_from": f"'{first}'", "epochs": 1, "steps_per_epoch": 1, "learning_rate": 1e-9}
    run_training(create_tiny_config("shipped", **frozen_settings), brats, tmp_path / "run")
    input_channels = np.random.default_rng(0).random((8, 8, 8, 8), np.float32)
    before, after = (OnnxModel(path).run(input_channels)["whole"] for path in (first, tmp_path / "run/network.onnx"))
    np.testing.assert_allclose(after, before, atol=1e-6)
    with pytest.raises(InputError, match="does not hold this network's weights"):
        run_training(create_tiny_config("shipped", widths=[8, 16], **frozen_settings), brats, tmp_path / "wider")


def test_noise_limit_is_interpolated_in_the_noise_level():
    def create_row(snr, measured_snr, dice):
        return {"noise": "gaussian", "channel": "all", "snr": snr, "measured_snr": measured_snr, "dice": dice}

    assert _find_failure_snr([create_row(np.inf, 1e6, 0.9), create_row(8, 8, 0.8)]) == pytest.approx(16, rel=1e-3)


def test_early_stopping_follows_paper():
    def should_stop(*dices):
        return TrainingState(epochs=[{"dice": value} for value in dices]).should_stop_early(read_config("slices"))

    assert (
        should_stop(0.8, *[0.8019] * 10)
        and not should_stop(0.8, *[0.8019] * 9)
        and not should_stop(0.8, *[0.7] * 9, 0.8021)
    )


def test_cross_validation_scores_each_patient_once_and_runs_compare(tmp_path):
    root = write_nnunet(tmp_path / "cases")
    good = run_training(create_tiny_config("slices", folds=2), root, tmp_path / "good")
    run_training(
        create_tiny_config("slices", folds=2, steps_per_epoch=1, epochs=1, channels=["t2"]), root, tmp_path / "poor"
    )
    assert sorted(row["case"] for row in good if row["stage"] == "final") == [f"case_{n}" for n in range(7)]
    # All seven differences have one sign, which two of the 2⁷ ways to sign them do.
    assert f"| {2 / 2**7:.3g} |" in compare_runs(tmp_path / "good", tmp_path / "poor")


def test_template_and_n4_remove_pose_and_bias_field(brats, tmp_path):
    from ECONIBLib.segmentation.inference import preprocess_scans

    scans, _ = make_case(0)
    write_mask(tmp_path / "template.nrrd", scans["t2"])
    config = create_tiny_config(
        "dense", template=f"'{tmp_path / 'template.nrrd'}'", n4=True, strip_skull=True, channels=["t2"]
    )
    transform = np.eye(4)
    transform[:3] = np.column_stack([Rotation.from_euler("xz", [9, 12], degrees=True).as_matrix(), [6, -9, 4]])
    bias = np.exp(np.linspace(-0.3, 0.3, scans["t2"].grid.shape[1], dtype=np.float32))[:, None]
    moved = Volume(scans["t2"].array * bias, scans["t2"].grid.apply_transform(transform))
    head = preprocess_scans({"t2": moved}, build_recipe(config).metadata)
    np.testing.assert_allclose(head.grid.steps_mm / 5, transform[:3, :3], atol=0.06)  # the turn is up to 0.2
    scores = head.scans["t2"].array
    brain = scores > scores.min() + 1
    halves = [
        np.percentile(part[inside] - scores.min(), 40)
        for part, inside in zip(np.array_split(scores, 2, 1), np.array_split(brain, 2, 1), strict=True)
    ]
    assert halves[1] / halves[0] == pytest.approx(1, abs=0.08)  # the field alone makes it 1.2


@pytest.mark.long
def test_deepmedic_on_simulated_maps_with_a_search_and_a_noise_study(tmp_path):
    command.simulate(tmp_path / "cases", 3)
    classes = "{necrosis=1, halo=2, rim=3}"
    config = create_tiny_config(
        "deepmedic", channels=["flair", "Ktrans", "ve"], classes=classes, search_trials=2, spacing_mm=[3.0] * 3
    )
    rows = run_training(config, tmp_path / "cases", tmp_path / "run")
    assert {row["region"]: row["dice"] for row in rows if row["stage"] == "final"}["rim"] > 0.5
    assert len(list((tmp_path / "run/search").glob("trial-*"))) == 2

    network, case = tmp_path / "run/network.onnx", tmp_path / "cases/simulated-000"
    maps = [f"{name}={case / name}.nrrd" for name in ("Ktrans", "ve")]
    segmentation = ECONIBLib.segment(flair=case / "flair.nrrd", channel=maps, network=network)
    assert segmentation.labels.array.max() == 3 and segmentation.tumor.array.max() == 1

    command.noise(network, tmp_path / "cases", tmp_path / "noise", None, [0.3, 30], True, tmp_path / "run")
    with (tmp_path / "noise/noise.csv").open() as file:
        table = {
            (r["noise"], r["channel"], r["snr"]): float(r["dice"])
            for r in csv.DictReader(file)
            if r["region"] == "whole"
        }
    assert table["rician", "all", "0.3"] < table["rician", "all", "30"] - 0.1 and ("uniform", "Ktrans", "0.0") in table
    assert OnnxModel(network).metadata.min_snr > 0 and (tmp_path / "noise/noise.png").is_file()
