"""What a study holds and what it lacks, from its headers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from ECONIBLib.analysis.acquisition import AcquisitionHeaders, Sourced, resolve_values
from ECONIBLib.analysis.inspection_schema import DiagnosticEntry, InspectedSeries, InspectedValue, StudyInspection
from ECONIBLib.core.diagnostics import Diagnostic
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import SETTING_SPECS, Settings, split_options
from ECONIBLib.dicom.classification import RoleAssignment
from ECONIBLib.dicom.roles import assign_roles
from ECONIBLib.imaging.series_header import IndexedSeries, SeriesLayout
from ECONIBLib.inputs.catalogs import StudySource, index_study
from ECONIBLib.inputs.selection import NO_DCE_MESSAGE, Selection, SeriesByRole, select_inputs
from ECONIBLib.inputs.visits import group_by_study

NO_ANATOMY_MESSAGE = Diagnostic(
    "There is no T2 or FLAIR to segment, so only enhancing foci are found. Give {--t2}, {--flair} or {--tumor-mask}."
)


def inspect_study(study: StudySource | None = None, **options: Any) -> StudyInspection:
    """Return each series with its role and why, the acquisition values with their origins, and what is missing.

    `options` are those of `analyze`. The result is plain data, as `econib inspect --json` prints it.
    """
    inputs, settings = split_options(options)
    catalog = None if study is None else index_study(study)
    all_series = catalog.series if catalog else []
    missing: list[Diagnostic] = []
    try:
        selection = select_inputs(catalog, inputs, settings)
    except InputError as error:
        selection = _select_without_ties(all_series, error.diagnostic)
    else:
        missing += [NO_DCE_MESSAGE] * ("dce" not in selection.series)
        has_tumor_source = inputs.tumor_mask or inputs.channel or {"t2", "flair"} & selection.series.keys()
        selection = (
            selection if has_tumor_source else replace(selection, warnings=(*selection.warnings, NO_ANATOMY_MESSAGE))
        )
    layouts = {series: _try_read_layout(series) for series in dict.fromkeys([*all_series, *selection.list_series()])}
    problems = [layout for series in selection.list_series() if isinstance(layout := layouts[series], Diagnostic)]
    values = _resolve_acquisition(selection.series, settings)
    missing = [
        *selection.refusals,
        *problems,
        *missing,
        *(value for value in values.values() if isinstance(value, Diagnostic)),
    ]
    return {
        "series": [
            _describe_series(series, _get_assignment(series, selection), layouts[series]) for series in all_series
        ],
        "inputs": {
            role: [series.label for series in group if series.label] for role, group in selection.series.items()
        },
        "acquisition": {name: _describe_value(name, value) for name, value in values.items()},
        "missing": list(map(str, missing)),
        "warnings": list(map(str, selection.warnings)),
        "diagnostics": _encode_diagnostics("missing", missing) + _encode_diagnostics("warning", selection.warnings),
        "damaged_files": [
            {"name": file.name, "reason": file.reason} for file in (catalog.corrupt_files if catalog else [])
        ],
        "skipped_files": catalog.skipped_count if catalog else 0,
    }


def _select_without_ties(all_series: Sequence[IndexedSeries], error: Diagnostic) -> Selection:
    """Return what the rules alone select, so that one tie does not hide the other roles."""
    all_roles = [assign_roles(study) for study in group_by_study(all_series)]
    assignments = {series: assignment for roles in all_roles for series, assignment in roles.assignments.items()}
    return Selection(
        all_roles[0].selected if len(all_roles) == 1 else {}, frozenset(), assignments, (), (error,), False
    )


def _get_assignment(series: IndexedSeries, selection: Selection) -> RoleAssignment:
    assignment = selection.assignments[series]
    for role, group in selection.series.items():
        if any(series.identity == other.identity for other in group):
            return RoleAssignment(role, "chosen by the user" if role in selection.user_roles else assignment.reason)
    if assignment.role and selection.is_complete:
        return RoleAssignment(None, Diagnostic("{reason}; not needed, or not chosen", reason=assignment.reason))
    return assignment


def _try_read_layout(series: IndexedSeries) -> SeriesLayout | Diagnostic:
    try:
        return series.read_layout()
    except InputError as error:
        return error.diagnostic


def _describe_series(
    series: IndexedSeries, assignment: RoleAssignment, outcome: SeriesLayout | Diagnostic
) -> InspectedSeries:
    header, protocol = series.header, series.header.protocol
    layout = outcome if isinstance(outcome, SeriesLayout) else None
    frame_count = len(layout.frame_numbers) if layout else header.frame_count
    return {
        "series": series.label,
        "description": header.description,
        "series_uid": header.series_uid,
        "file": series.first_file,
        "role": assignment.role,
        "why": str(assignment.reason),
        "frames": frame_count,
        "shape": list(header.shape),
        "tr_ms": protocol.tr_ms,
        "te_ms": protocol.te_ms,
        "flip_angle_deg": protocol.flip_angle_deg,
        "field_strength_t": protocol.field_strength_t,
        "agent": protocol.agent,
        "clock": layout.time_source if layout and frame_count > 1 else None,
        "times_s": layout.times_s.tolist() if layout and layout.times_s is not None else None,
        "problem": None if layout else str(outcome),
        "index_to_lps_mm": layout.grid.index_to_lps_mm.tolist() if layout else None,
        "warnings": list(map(str, layout.warnings)) if layout else [],
    }


def _resolve_acquisition(selected: SeriesByRole, settings: Settings) -> Mapping[str, Sourced[Any] | Diagnostic]:
    with suppress(InputError):  # a DCE series without a layout is among the problems already
        for dce in selected.get("dce", []):
            layout, protocol = dce.read_layout(), dce.header.protocol
            protocol = replace(protocol, tr_ms=None) if protocol.preparation else protocol  # not between excitations
            vfa = [series.header.protocol for series in selected.get("vfa", [])]
            headers = AcquisitionHeaders(protocol, layout.times_s, layout.time_source, vfa, "t1_map" in selected)
            return resolve_values(headers, settings)
    return {}


def _describe_value(name: str, value: Sourced[Any] | Diagnostic) -> InspectedValue:
    unit = SETTING_SPECS[name].unit
    if isinstance(value, Diagnostic):
        return {"value": None, "origin": "missing", "note": str(value), "unit": unit}
    return {"value": value.value, "origin": value.origin, "note": value.note, "unit": unit}


def _encode_diagnostics(
    severity: Literal["missing", "warning"], diagnostics: Sequence[Diagnostic]
) -> list[DiagnosticEntry]:
    return [
        {"severity": severity, "code": diagnostic.code, "parts": list(map(list, diagnostic.parts))}
        for diagnostic in diagnostics
    ]
