import ast
import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ECONIBLib import InputError
from ECONIBLib.core.diagnostics import Diagnostic, Identifying, Option
from Testing.support.shared import ROOT


def test_diagnostic_formats_options_and_redacts_identifying_values():
    series = Diagnostic("series {number} {description}", number=6, description=Identifying("Doe {0}"))
    error = InputError(
        "{path} has {series} at {tr_ms:g} ms ({cause}). Give {--tr-ms} or {options}.",
        path=Path("Jane Doe/scan"),
        series=series,
        tr_ms=4.50,
        cause=OSError("Jane"),
        options=[Option("dce"), Option("t1_map")],
    )
    assert str(error) == "Jane Doe/scan has series 6 “Doe {0}” at 4.5 ms (Jane). Give --tr-ms or --dce, --t1-map."
    assert error.diagnostic.redact().startswith("[a path] has series 6 at 4.5 ms ([details removed]). Give --tr-ms")
    assert error.diagnostic.format(str.upper).endswith("Give TR_MS or DCE, T1_MAP.")


@given(st.text())
def test_redaction_does_not_depend_on_identifying_text_and_survives_json(text):
    diagnostic = Diagnostic("Series {name} is short.", name=Identifying(text))
    assert Diagnostic.from_parts(json.loads(json.dumps(diagnostic.parts))) == diagnostic
    assert diagnostic.redact() == "Series is short."


def test_each_template_is_a_literal_whose_fields_have_values():
    """An f-string would put a user's braces into the template, and identifying text beyond redaction."""
    checked_count = 0
    for path in (*ROOT.glob("ECONIBLib/**/*.py"), *ROOT.glob("training/**/*.py")):
        for call in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") in (
                "InputError",
                "StorageError",
                "Diagnostic",
            ):
                assert not isinstance(call.args[0], ast.JoinedStr | ast.BinOp), f"{path}:{call.lineno}"
                if isinstance(call.args[0], ast.Constant) and all(keyword.arg for keyword in call.keywords):
                    Diagnostic(call.args[0].value, **{keyword.arg: 1 for keyword in call.keywords})
                    checked_count += 1
    assert checked_count > 100
