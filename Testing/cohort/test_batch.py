import csv
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import ECONIBLib
from ECONIBLib.cohort.cases import find_cases
from Testing.support.command import ENVIRONMENT, run_econib


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_failed_case_does_not_stop_batch_which_resumes_and_names_no_patient(study, result, tmp_path):
    cases, out = tmp_path / "cases", tmp_path / "out"
    (cases / "=cmd() <script> Jane Roe").mkdir(parents=True)
    (cases / "John Doe").symlink_to(study)
    assert "1 done, 1 failed" in run_econib("batch", cases, out=out, status=1).stdout
    failed_row, *region_rows = read_rows(out / "cohort.csv")
    tumor_row = next(row for row in region_rows if row["region"] == "tumor")
    assert region_rows[0]["region"] == result.summary["primary_region"]
    assert (tumor_row["subject"], tumor_row["session"], tumor_row["t1_source"]) == ("subject-0002", "1", "flip angles")
    assert (
        "holds no DICOM MR images" in failed_row["notes"]
        and tumor_row["hematocrit"] == "0.45"
        and tumor_row["Ktrans_p95_per_min"]
    )
    assert failed_row["status"] == "failed" and "no DICOM MR images" in read_rows(out / "patient/key.csv")[0]["error"]
    assert float(tumor_row["Ktrans_p90_per_min"]) == pytest.approx(result.summary["regions"]["tumor"]["Ktrans"]["p90"])
    public_text = (out / "cohort.csv").read_text() + (out / "review.html").read_text()
    assert public_text.count("<script") == 1  # the page's own
    assert "<img" in public_text and not any(text in public_text for text in ("Jane Roe", "John Doe", "Simulated"))
    assert read_rows(out / "patient/key.csv")[0]["source"].startswith("'=")
    mtime_ns = (out / tumor_row["case"] / "summary.json").stat().st_mtime_ns
    assert "1 of 2 cases are done already" in run_econib("batch", cases, out=out, status=1).stderr
    assert (out / tumor_row["case"] / "summary.json").stat().st_mtime_ns == mtime_ns


@pytest.mark.parametrize(
    "text",
    [
        "name,dce,vfa,hematocrit,notes\na,d.nii,2.nii|15.nii,4e-1,moved\n",
        "\ufeffOur cohort;;\r\n\r\nName;DCE;VFA;VFA;Hematocrit\r\n;;;;\r\na;d.nii;2.nii;15.nii;0,4\r\n",
    ],
)
def test_table_gives_relative_paths_and_settings(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    (case,) = find_cases(tmp_path / "cases.csv", tmp_path / "out")
    vfa_paths = [str(tmp_path / name) for name in ("2.nii", "15.nii")]
    assert (case.source, case.arguments) == ("a", {"dce": str(tmp_path / "d.nii"), "vfa": vfa_paths, "hematocrit": 0.4})


@pytest.mark.long
def test_cluster_finishes_after_worker_is_killed(study, result, tmp_path):
    from distributed import LocalCluster

    lines = [f"{name},{study},{result.folder / 'tumor.nrrd'}" for name in "ab"]
    (tmp_path / "cases.csv").write_text("\n".join(["name,study,tumor_mask", *lines]))
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=0, processes=False, **loopback_options) as cluster, ThreadPoolExecutor() as pool:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads", "1", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        workers = [subprocess.Popen(command, env=ENVIRONMENT, cwd=tmp_path) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=90)
            options = {"scheduler": cluster.scheduler_address, "region": "tumor", "motion": "none"}
            future = pool.submit(ECONIBLib.batch, tmp_path / "cases.csv", tmp_path / "out", **options)
            while not (psutil.Process(workers[0].pid).children() or future.done()):
                time.sleep(0.05)
            assert not future.done(), future.result()
            workers[0].kill()
            assert [record.error for record in future.result(240)] == ["", ""]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    first, second = (row for row in read_rows(tmp_path / "out/cohort.csv") if row["region"] == "tumor")
    assert first["Ktrans_median_per_min"] == second["Ktrans_median_per_min"] != ""
