import json

import pytest

from ECONIBLib import InputError, analyze, inspect_study
from ECONIBLib.simulation.files import write_instances
from Testing.support.command import run_econib
from Testing.support.small_studies import create_minimal_study, create_scan

DERIVED = ["DERIVED", "SECONDARY"]


def test_roles_come_from_the_physics_among_distractors(tmp_path):
    others = [
        create_scan(1, 8, 4, 20, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        create_scan(2, 4000, 100, description="T1 DCE"),
        create_scan(3, 500, 10, ScanningSequence="SE"),
        create_scan(4, 4000, 80, frames=7, ScanningSequence="EP", DiffusionBValue=1000),
        create_scan(5, 20, 2, ImageType=[*DERIVED, "B1 MAP"]),
        create_scan(11, 5, 2, 20, 9, ImageType=[*DERIVED, "SUB"]),
        create_scan(12, 5, 2, 20, 9, description="dyn_SUB"),
        create_scan(13, 1500, 30, frames=20, description="perfusion", ScanningSequence="EP"),
        create_scan(14, 500, 10, ScanningSequence="SE"),
        create_scan(15, 9000, 110, ImageType=[*DERIVED, "MPR"]),
        create_scan(16, 5, 2, 10),
    ]
    write_instances(tmp_path, [*create_minimal_study(), *(image for images in others for image in images)])
    inspection = json.loads(run_econib("inspect", tmp_path, "--json").stdout)
    expected = {
        "dce": ["10"],
        "flair": ["7"],
        "t2": ["2"],
        "t1": ["3"],
        "t1c": ["14"],
        "vfa": ["8", "9"],
        "b1_map": ["5"],
    }
    assert inspection["inputs"] == expected and inspection["missing"] == []
    table = run_econib("inspect", tmp_path).stdout
    assert "clock: AcquisitionTime" in table and "inversion" in table and "Nothing is missing" in table


def test_tie_is_refused_with_candidates_until_user_selects(tmp_path):
    write_instances(tmp_path, [*create_minimal_study(), *create_scan(20, 5, 2, 20, 8)])
    with pytest.raises(InputError, match=r"series 10 .*series 20 .*--dce"):
        analyze(tmp_path)
    assert inspect_study(tmp_path, dce=20)["inputs"]["dce"] == ["20"]


def test_user_selection_overrides_physics(tmp_path):
    write_instances(tmp_path, create_minimal_study())
    assert inspect_study(tmp_path, t2=7)["inputs"].keys() == {"t2", "dce", "vfa"}


@pytest.mark.parametrize("other", [{"PatientID": "other"}, {}])
def test_patients_and_studies_are_not_mixed_automatically(tmp_path, other):
    write_instances(tmp_path / "a", create_minimal_study())
    write_instances(tmp_path / "b", create_minimal_study(key="second", **other))
    with pytest.raises(InputError, match="2 studies"):
        analyze(tmp_path)


def test_two_patients_are_refused_even_when_named(tmp_path):
    write_instances(tmp_path / "a", create_minimal_study())
    write_instances(tmp_path / "b", create_scan(2, 4000, 100, key="second", PatientID="other"))
    with pytest.raises(InputError, match="different patients"):
        analyze(tmp_path / "a", t2=tmp_path / "b")


def test_inspect_lists_missing_inputs_and_does_not_interpret_markup(tmp_path):
    write_instances(tmp_path, create_scan(10, 5, 2, 20, 8, "[bold]x[/red]", AcquisitionTime=None))
    output = run_econib("inspect", tmp_path).stdout
    assert all(text in output for text in ("--frame-interval-s", "--flair", "[bold]x[/red]"))
    assert "--tissue-t1-ms" not in output  # T1 is estimated from the baseline
