"""The PDF report: the findings on page 1, then the evidence for them, then calibration and settings."""

from __future__ import annotations

from pathlib import Path

from reportlab.platypus import PageBreak

from ECONIBLib.analysis.result import Result
from ECONIBLib.outputs.pdf.document import write_document
from ECONIBLib.outputs.pdf.evidence_pages import create_evidence_page, create_settings_page
from ECONIBLib.outputs.pdf.findings_pages import create_findings_pages
from ECONIBLib.outputs.renderer import ResultRenderer


def write_report(path: Path, result: Result) -> None:
    """Write the report of `result`, which has its summary."""
    renderer = ResultRenderer(result)
    story = [*create_findings_pages(renderer), PageBreak(), *create_evidence_page(renderer), PageBreak()]
    write_document(path, "Brain tumour perfusion", [*story, *create_settings_page(result.summary)])
