import shutil

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import ECONIBLib
from ECONIBLib.simulation.files import create_study_instances, write_instances
from Testing.support.pacs import Orthanc
from Testing.support.shared import ROOT
from Testing.support.studies import SMALL, simulate_scans

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws from the literals of every imported module, so even derandomized examples would change with
# unrelated edits and with the order of the tests.
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run the simulations and load tests at their full size.")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a repeat of another test's check, which runs only with --long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(scope="session")
def full_size(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def scans():
    return simulate_scans(**SMALL)


@pytest.fixture(scope="session")
def study(scans, tmp_path_factory):
    """A DICOM directory: series 2 is FLAIR, 3 to 5 are flip angles and 6 is the DCE. Do not change it."""
    directory = tmp_path_factory.mktemp("study")
    write_instances(directory, create_study_instances(scans, "test"))
    return directory


@pytest.fixture(scope="session")
def result(study, tmp_path_factory):
    """With default settings. Do not change it; `result_copy` is a copy."""
    return ECONIBLib.analyze(study, tmp_path_factory.mktemp("result") / "out")


@pytest.fixture
def result_copy(result, tmp_path):
    return shutil.copytree(result.folder, tmp_path / "out")


@pytest.fixture
def format_1(tmp_path):
    """What version 0.1.0 stored of a simulated study: studies/, result/, cohort/, spool/, scene.mrb, network.onnx."""
    shutil.unpack_archive(ROOT / "Testing/fixtures/format-1.tar.xz", tmp_path / "format-1", filter="data")
    return tmp_path / "format-1"


@pytest.fixture
def orthanc(tmp_path):
    """Not started yet."""
    server = Orthanc(tmp_path / "orthanc")
    yield server
    server.stop()


@pytest.fixture
def record_metric(record_property):
    """Record a measured value. The run ends with a list of them, from which docs/validation.md is written."""
    return lambda name, *values: record_property(name, " ".join(f"{value:.4g}" for value in values))


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", []) + terminalreporter.stats.get("failed", [])
    if metrics := [pair for report in reports for pair in report.user_properties]:
        terminalreporter.section("measured")
        for name, values in sorted(metrics):
            terminalreporter.line(f"{name}: {values}")
