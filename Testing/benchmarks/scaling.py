"""Ten times the voxels, the frames, the files and the studies; and the index beside pydicom."""

from functools import partial

import pydicom

import ECONIBLib
from ECONIBLib.inputs.catalogs import index_study
from ECONIBLib.simulation.files import create_study_instances, write_instances
from Testing.benchmarks.fit import simulate_curves
from Testing.benchmarks.studies import write_large_study
from Testing.benchmarks.timing import measure_command, measure_seconds
from Testing.support.small_series import create_instances, make_series
from Testing.support.studies import SMALL, simulate_scans


def measure_header_reads(directory):
    """Return the wall time in s of pydicom's header-only read and of `index_study`. Both use one thread."""

    def read_headers():
        for path in directory.iterdir():
            pydicom.dcmread(path, stop_before_pixels=True)

    rounds = [(measure_seconds(read_headers), measure_seconds(partial(index_study, directory))) for _ in range(3)]
    return tuple(map(min, zip(*rounds, strict=True)))


def measure_rows(directory):
    def measure_analyze(name, **exam):
        write_instances(directory / name, create_study_instances(simulate_scans(seed=12, **SMALL | exam), name))
        return measure_command("analyze", directory / name, out=directory / f"{name} result")

    def measure_index(file_count):
        write_instances(directory / str(file_count), create_instances(make_series(file_count // 40, 40)))
        return measure_command("inspect", directory / str(file_count))

    def measure_batch(count):
        (directory / "cases.csv").write_text("name,study\n" + "".join(f"{n},small\n" for n in range(count)))
        return measure_command("batch", directory / "cases.csv", out=directory / f"cohort of {count}")

    def measure_fit(*size):
        return (measure_seconds(partial(ECONIBLib.fit_curves, *simulate_curves(*size)[:3]), 3),)

    def create_row(name, before, after):
        return name, before[0], after[0], *(large / small for small, large in zip(before, after, strict=True))

    yield "Ten times the", "Seconds before", "After", "Ratio", "Ratio of peak memory"
    yield create_row("curves, from 100,000", measure_fit(100_000), measure_fit(1_000_000))
    yield create_row("frames of those curves, from 60", measure_fit(100_000), measure_fit(100_000, 600))
    small = measure_analyze("small")
    yield create_row(
        "DCE voxels of a study, from 65,000",
        small,
        measure_analyze("fine", shape=(24, 180, 152), voxel_mm=(2.5, 1.16, 1.16)),
    )
    yield create_row("frames of a study, from 30", small, measure_analyze("long", frames=300, interval_s=1.0))
    yield create_row("files to index, from 2,000", measure_index(2000), measure_index(20_000))
    pydicom_s, index_s = measure_header_reads(directory / "20000")
    yield "(same 20,000 files: pydicom's header-only read, and the index)", pydicom_s, index_s, index_s / pydicom_s
    yield create_row("studies in a batch, from 1", measure_batch(1), measure_batch(10))
    data_gb = write_large_study(directory / "large")
    large_s, peak_gb = measure_command("analyze", directory / "large", out=directory / "large result")
    yield f"(a study of {data_gb:.2f} GB as float32: its peak memory over that)", "", large_s, "", peak_gb / data_gb
