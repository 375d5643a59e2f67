"""Find the one visit to analyse in a catalog that holds several studies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ECONIBLib.core.diagnostics import Diagnostic, Identifying
from ECONIBLib.core.errors import InputError
from ECONIBLib.dicom.classification import classify_series
from ECONIBLib.imaging.series_header import IndexedSeries

type StudySeries = list[IndexedSeries]

MAX_LISTED_STUDIES = 8


def group_by_study(all_series: Sequence[IndexedSeries]) -> list[StudySeries]:
    """Return the series of each patient and study."""
    studies = defaultdict(list)
    for series in all_series:
        studies[series.header.patient.key, series.header.study_uid].append(series)
    return list(studies.values())


def select_visit(studies: Sequence[StudySeries], named: Sequence[IndexedSeries]) -> list[StudySeries]:
    """Return the study of the `named` series or of the only DCE series, and then the rest of its visit.

    A restart of the console splits a visit. Its further studies have the same patient and date, and no DCE series.
    """
    if len(studies) == 1:
        return list(studies)
    named_uids = {series.header.study_uid for series in named}
    patient_count = len({study[0].header.patient.key for study in studies})
    with_dce = [study for study in studies if any(classify_series(series).role == "dce" for series in study)]
    candidates = [study for study in studies if study[0].header.study_uid in named_uids]
    is_one_visit = all(_is_same_day(studies[0], study) for study in studies)
    if is_one_visit and len(with_dce) < 2:
        candidates = with_dce or [max(studies, key=len)]
    elif not candidates and patient_count == 1:
        candidates = with_dce
    if len(candidates) != 1:
        raise InputError(
            "The directory holds {study_count} studies of {patient_count} patient{plural}: {studies}. Give one study's "
            "directory, or choose it with {--dce} and a series number.",
            study_count=len(studies),
            patient_count=patient_count,
            plural="s" * (patient_count > 1),
            studies=Diagnostic.join("; ", map(_describe_study, studies[:MAX_LISTED_STUDIES])),
        )
    (main,) = candidates
    return [main, *(study for study in studies if study not in (main, *with_dce) and _is_same_day(main, study))]


def _is_same_day(first: StudySeries, second: StudySeries) -> bool:
    header, other = first[0].header, second[0].header
    is_same_patient = header.patient.key == other.patient.key and not header.patient.differs_from(other.patient)
    return is_same_patient and bool(header.study_date) and header.study_date == other.study_date


def _describe_study(study: StudySeries) -> Diagnostic:
    header = study[0].header
    is_session = header.study_uid.startswith("sub-")
    name = header.study_uid if is_session else f"{header.patient.key} {header.study_date}".strip()
    return Diagnostic("{name} with series {labels}", name=Identifying(name), labels=[series.label for series in study])
