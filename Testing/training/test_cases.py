import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ECONIBLib import InputError
from ECONIBLib.imaging.files import read_volume, write_mask
from ECONIBLib.imaging.grid import Volume
from Testing.support.labelled import make_case, write_nnunet
from training.config import read_config
from training.data.cases import Case, split_by_patient
from training.data.layouts import find_cases
from training.run import run_training

CONFIG = read_config("slices", ["spacing_mm=[5.0,5.0,5.0]", "epochs=1", "steps_per_epoch=1"])


@pytest.fixture
def root(brats, tmp_path):
    return shutil.copytree(brats, tmp_path / "cases")


def test_both_layouts_give_the_same_channels_and_labels(brats, tmp_path):
    scans, tumor = make_case(2)
    for root in (brats, write_nnunet(tmp_path)):
        case = find_cases(root)[2]
        loaded_scans = case.read_scans(["t1c", "flair"])
        assert list(loaded_scans) == ["flair", "t1c"]
        np.testing.assert_array_equal(loaded_scans["t1c"].array, scans["t1c"].array)
        np.testing.assert_array_equal(case.read_labels(loaded_scans["t1c"], {}), tumor)


def test_dataset_json_accepts_typed_variants(tmp_path):
    root = write_nnunet(tmp_path)
    clean, dataset = find_cases(root)[0], json.loads((root / "dataset.json").read_text())
    dataset["labels"] = {name: str(value) for name, value in dataset["labels"].items()}
    dataset["channel_names"] = {number: f" {name} " for number, name in dataset["channel_names"].items()}
    (root / "dataset.json").write_text(json.dumps(dataset), encoding="utf-8-sig")
    assert vars(find_cases(root)[0]) == vars(clean)


def test_visits_of_one_brats_patient_are_one_patient(tmp_path):
    scans, _ = make_case(0)
    for name in ("BraTS-GLI-00005-000", "BraTS-GLI-00005-001"):
        for part in ("t2w", "t2f", "seg"):
            write_mask(tmp_path / name / f"{name}-{part}.nii.gz", scans["t2"])
    first, second = find_cases(tmp_path)
    assert first.patient == second.patient and set(first.files) == {"t2", "flair", "seg"}


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["stripped", "head"])), min_size=1), st.sampled_from([0, 3])
)
def test_split_is_disjoint_and_folds_test_each_patient_once(patients, folds):
    cases = [Case(str(n), str(patient), {}, kind) for n, (patient, kind) in enumerate(patients)]
    splits = split_by_patient(cases, replace(CONFIG, folds=folds))
    for split in splits:
        subsets = [{case.patient for case in subset} for subset in split.values()]
        assert sum(map(len, subsets)) == len({patient for patient, _ in patients}) and sum(
            map(len, split.values())
        ) == len(cases)
    assert not folds or sorted(int(case.name) for split in splits for case in split["test"]) == list(range(len(cases)))


def assert_refused(root, tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        run_training(CONFIG, root, tmp_path / "run")


def test_patient_in_two_subsets_is_refused(root, tmp_path):
    (root / "cases.csv").write_text(
        "\ufeffOur cases\n\nCase;Patient ID;Split\nBrats18_0_1;ann;train\nBrats18_1_1;ann;Test\n"
    )
    assert_refused(root, tmp_path, "Patient ann is in test and in train")


def test_duplicate_scan_across_subsets_is_refused(root, tmp_path):
    shutil.copytree(root / "HGG/Brats18_0_1", root / "HGG/renamed")
    (root / "cases.csv").write_text("case,split\nrenamed,test\nBrats18_1_1,validation\n")
    assert_refused(root, tmp_path, "both sides of the split")


def test_unknown_label_and_grid_mismatch_are_refused(root, tmp_path):
    path = root / "HGG/Brats18_3_1/Brats18_3_1_seg.nii.gz"
    labels = read_volume(path)
    write_mask(path, Volume(np.where(labels.array == 4, 7, labels.array), labels.grid))
    assert_refused(root, tmp_path, "Brats18_3_1_seg.nii.gz has the label 7")
    write_mask(path, Volume(labels.array, labels.grid.derive(labels.grid.shape, (0, 1, 0))))
    assert_refused(root, tmp_path, "Brats18_3_1_seg.nii.gz is not on the grid")


@pytest.mark.parametrize("change", ["epochs='many'", "epoch=3", "batch=0", "folds=1", "patch=[1,2]"])
def test_invalid_config_is_refused(change):
    with pytest.raises(InputError, match="cannot be used"):
        read_config("slices", [change])


def test_model_labelled_cases_are_only_trained_on(root, tmp_path):
    names = [case.name for case in find_cases(root)]
    (root / "cases.csv").write_text("case,labelled_by\n" + "".join(f"{name},model\n" for name in names[:4]))
    (split,) = split_by_patient(find_cases(root), CONFIG)
    assert set(names[:4]) <= {case.name for case in split["train"]}
    (root / "cases.csv").write_text(f"case,labelled_by,split\n{names[0]},model,test\n")
    assert_refused(root, tmp_path, "labelled_by=model and split=test")
