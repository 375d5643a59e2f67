"""Open any one input: DICOM in a directory or zip, or image files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import StrPath
from ECONIBLib.dicom.classification import is_stray
from ECONIBLib.dicom.roles import (
    FIRST_ECHO_PREFERENCES,
    RECONSTRUCTION_PREFERENCES,
    assign_roles,
    filter_by_preferences,
    is_magnitude,
)
from ECONIBLib.imaging.files import is_image_file
from ECONIBLib.imaging.series import Series
from ECONIBLib.imaging.series_header import IndexedSeries
from ECONIBLib.inputs.catalogs import index_input
from ECONIBLib.inputs.file_series import FileSeries, ImageFile

MAX_LISTED_SERIES = 12


def read_series(path: StrPath) -> Series:
    """Return the series in a file, or the one series in a directory or zip; its one time series if it has several."""
    return open_input(Path(path), "dce").read_pixels()


def open_input(path: Path, role: str) -> IndexedSeries:
    """Return the one series at `path` that can have `role`."""
    return select_series(path, list_input_series(path, role), role)


def list_input_series(path: Path, role: str) -> Sequence[IndexedSeries]:
    """Return every series at `path`, which the user gave for `role`."""
    if is_image_file(path) and not path.is_dir():
        return [FileSeries([ImageFile.read(path)])]
    all_series = index_input(path, role == "dce").series
    for series in all_series:
        if isinstance(series, FileSeries):
            series.label = ""  # it would be mistaken for a series of the study
    return all_series


def select_series(source: object, candidates: Sequence[IndexedSeries], role: str) -> IndexedSeries:
    """Return the series that the user means by `source`, a path or series number that holds the `candidates`."""
    if len({series.header.patient.key for series in candidates}) > 1:
        raise InputError("{source} holds images of several patients. Give one patient's directory.", source=source)
    remaining = list(candidates)
    if len(remaining) > 1:
        remaining = assign_roles(candidates).list_candidates(role)
    if not remaining:
        is_dce = role == "dce"
        preferences = [
            is_magnitude,
            lambda series: is_dce and series.header.frame_count > 1,
            lambda series: not is_stray(series),
            *(FIRST_ECHO_PREFERENCES if is_dce else RECONSTRUCTION_PREFERENCES),
        ]
        remaining = filter_by_preferences(candidates, preferences)
    if len(remaining) == 1:
        return remaining[0]
    if {"CONTROL", "LABEL"} <= {flag for series in remaining for flag in series.header.image_type_flags}:
        raise InputError(
            "{source} is arterial spin labelling: it has a control and a label image for each slice and time, so it is "
            "not one time series. Give the DCE series.",
            source=source,
        )
    raise InputError(
        "{source} holds {series_count} series that could be meant: {names}. Give a file or directory with one of "
        "them, or give the study and choose by series number.",
        source=source,
        series_count=len(remaining),
        names=[series.name for series in remaining[:MAX_LISTED_SERIES]],
    )
