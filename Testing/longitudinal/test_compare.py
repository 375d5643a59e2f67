import json
from dataclasses import replace

import numpy as np
import pytest
from pypdf import PdfReader

import ECONIBLib
from ECONIBLib.analysis.masks import create_tumor_mask
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.longitudinal.change import measure_change
from ECONIBLib.longitudinal.repeatability import Limits
from ECONIBLib.longitudinal.visits import Visit
from ECONIBLib.outputs.change_tables import format_change_verdict
from ECONIBLib.outputs.patient_files import write_patient
from ECONIBLib.simulation.imperfections import Imperfections
from Testing.support.command import read_stored_array, run_econib
from Testing.support.lesion_studies import add_lesion, scale_ktrans
from Testing.support.studies import SMALL, create_head, simulate_scans, write_files
from Testing.support.visit_pairs import compare_simulated_visits

NEW_LESION_MM = (-30, -35, 14)


@pytest.fixture(scope="module")
def later_visits(result, tmp_path_factory):
    """Repositioned: one with another B1 and a diluted vessel, then one with half the Ktrans and a new lesion."""
    confounded = Imperfections(b1_range=(1.08, 1.2), sinus_fraction=0.8)
    progressed = add_lesion(scale_ktrans(create_head(), 0.5), NEW_LESION_MM, 3, edema_mm=5, Ktrans=0.215)
    directories = []
    for head, imperfections, date in (
        (create_head(), confounded, "20260316"),
        (progressed, Imperfections(), "20260714"),
    ):
        directory = tmp_path_factory.mktemp("visit")
        scans = simulate_scans(head, seed=1, pose=(8, 6), imperfections=imperfections, **SMALL)
        directories.append(ECONIBLib.analyze(out=directory / "out", **write_files(directory, scans)).folder)
        write_patient(directories[-1] / "patient", replace(result.patient, study_date=date))
    return directories


def test_unchanged_tumor_with_another_b1_and_a_diluted_vessel_is_no_change(result, later_visits, scans, record_metric):
    comparison = ECONIBLib.compare(before=result.folder, after=later_visits[0])
    ktrans, (lesion,) = comparison.summary["ktrans"], comparison.summary["lesions"]
    record_metric("Unchanged tumour: change in per cent", ktrans["change_percent"], ktrans["measured_change_percent"])
    assert ktrans["verdict"] == "no change" and abs(ktrans["change_percent"]) < 9
    assert lesion["state"] == "persistent" and abs(lesion["changes"]["first"]["volume_percent"]) < 10
    inside = scans.truth.enhancing
    assert np.nanmedian(np.abs(comparison.changes["Ktrans"].array[inside] / scans.truth.maps["Ktrans"][inside])) < 0.2


def test_three_visits_are_sorted_by_date_and_lead_with_the_new_lesion(result, later_visits, scans, tmp_path):
    process = run_econib("compare", later_visits[1], result.folder, later_visits[0], out=tmp_path / "change")
    summary = json.loads((tmp_path / "change/comparison.json").read_bytes())
    assert [(visit["argument_index"], visit["days"]) for visit in summary["visits"]] == [(1, 0), (2, 60), (0, 180)]
    new, old = summary["lesions"]
    assert (new["state"], new["first_visit"], old["state"]) == ("new", 3, "persistent")
    assert new["centroid_lps_mm"] == pytest.approx(NEW_LESION_MM, abs=3)
    assert new["visits"][-1]["ktrans"] == pytest.approx(0.215, rel=0.15)
    for change in (summary["ktrans"], *(entry["ktrans"] for entry in old["changes"].values())):
        assert (change["verdict"], change["grade"]) == ("fall", "between the limits")
        assert change["change_percent"] == pytest.approx(-50, abs=9)
    assert not any(row["verdict"] for row in summary["changes"])
    inside = scans.truth.enhancing
    change = read_stored_array(tmp_path / "change", "Ktrans_change")[inside] / scans.truth.maps["Ktrans"][inside]
    assert np.nanmedian(np.abs(change + 0.5)) < 0.2
    page = " ".join(PdfReader(tmp_path / "change/report.pdf").pages[0].extract_text().split())
    assert process.stdout.startswith("1 new lesion") and page.index("1 new lesion") < page.index("Ktrans fell")
    assert "2006;23:554" in page and "34988454" in page


def test_lesions_are_followed_through_a_split_a_merge_and_resolution(result):
    whole = result.tumor.array.copy()
    halves, with_satellite = whole.copy(), whole.copy()
    row = round(np.argwhere(whole)[:, 1].mean())
    halves[:, row - 1 : row + 1] = 0
    with_satellite[17:20, 25:32, 25:32] = 1
    visits = []
    for index, labels in enumerate((with_satellite, halves, whole)):
        tumor = create_tumor_mask(Volume(labels, result.tumor.grid), "edited", result.aligned)
        visits.append(Visit(index + 1, index, replace(result, tumor=tumor), None, np.eye(4), True))
    summary = measure_change(visits, Limits(None), []).summary
    main, satellite = summary["lesions"]
    assert (main["state"], main["split"], main["merged"], satellite["state"]) == ("persistent", True, True, "resolved")
    assert [visit["lesion_ids"] for visit in main["visits"]] == [[1], [1, 2], [1]]
    assert main["changes"]["nadir"]["visit"] == 2 and main["changes"]["first"]["volume_percent"] == 0
    assert "No longer found: #2" in format_change_verdict(summary)


@pytest.mark.parametrize(
    ("after", "expected"),
    [(0.125, ("no change", None)), (0.16, ("rise", "between the limits")), (0.02, ("fall", "beyond both limits"))],
)
def test_verdict_is_graded_against_both_limits(after, expected):
    assert Limits(None).judge_change(0.1, after) == expected


def test_other_patient_is_refused_and_given_hematocrit_and_limit_are_respected(result, result_copy, tmp_path):
    ECONIBLib.refit(result_copy, hematocrit=0.35)
    identity = result_copy / "patient/identity.json"
    identity.write_text(identity.read_text().replace("SIMULATED", "OTHER"))
    with pytest.raises(ECONIBLib.InputError, match="--same-patient"):
        ECONIBLib.compare(result.folder, result_copy, tmp_path / "change")
    assert not (tmp_path / "change").exists()
    summary = ECONIBLib.compare(
        result.folder, result_copy, tmp_path / "change", same_patient=True, limit_percent=10
    ).summary
    assert "Ktrans rose" in format_change_verdict(summary) and "(+18%)" in format_change_verdict(summary)
    assert (
        any("Haematocrit differs" in text for text in summary["warnings"]) and (tmp_path / "change/report.pdf").exists()
    )


def test_twenty_clinical_subjects_have_few_false_changes_and_few_missed_falls(full_size, tmp_path, record_metric):
    if not full_size:
        pytest.skip("needs --long")
    rows = [compare_simulated_visits(tmp_path / str(seed), seed) for seed in range(20)]
    false_count = sum(unchanged["verdict"] in ("rise", "fall") for unchanged, _ in rows)
    detected_fall_count = sum(halved["verdict"] == "fall" for _, halved in rows)
    record_metric(
        "Of 20 subjects: unchanged tumours called changed, and 50% falls found", false_count, detected_fall_count
    )
    assert false_count <= 1 and detected_fall_count >= 18
