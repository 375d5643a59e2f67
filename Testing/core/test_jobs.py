from pathlib import Path

import pytest

from ECONIBLib.core.diagnostics import Diagnostic, Identifying, Step
from ECONIBLib.core.errors import InputError, StorageError
from ECONIBLib.core.jobs import JobOutcome, decode_step, encode_step, read_outcome, run_job, write_outcome


def test_outcome_round_trips_with_nested_diagnostics(tmp_path):
    message = Diagnostic("{name} lacks {--tr-ms}.", code="missing", name=Identifying("Doe^Jane"))
    outcome = JobOutcome({"missing": [message]}, message, "input")
    write_outcome(tmp_path, outcome)
    assert read_outcome(tmp_path, 0, b"") == outcome


@pytest.mark.parametrize(
    ("error", "expected_category"),
    [
        (InputError("{path} is absent.", path=Path("Jane Doe")), "input"),
        (StorageError("{path} is locked.", path=Path("Jane Doe")), "storage"),
        (PermissionError(13, "Permission denied", "Jane Doe"), "storage"),
        (KeyError("Jane Doe"), "fault"),
    ],
)
def test_exception_is_categorized_and_can_be_redacted(error, expected_category):
    outcome = JobOutcome.from_exception(error)
    assert outcome.category == expected_category
    assert "Jane Doe" in str(outcome.error) and "Jane" not in outcome.error.redact()


def test_crash_output_is_quoted_without_steps_and_can_be_redacted(tmp_path):
    error = read_outcome(tmp_path, 7, f"{encode_step(Step.ALIGN)}\ncannot read Jane Doe\n".encode()).error
    assert str(error).endswith("output:\ncannot read Jane Doe") and "Jane" not in error.redact()


def test_steps_round_trip_and_other_lines_are_ignored():
    assert [decode_step(encode_step(step).splitlines()[-1]) for step in Step] == list(Step)
    assert decode_step("ALIGN") is None


def test_worker_error_keeps_its_option_name():
    outcome = run_job("inspect", hematocrit=42)
    assert outcome.category == "input" and outcome.error.format(str.upper).startswith("HEMATOCRIT is 42")
