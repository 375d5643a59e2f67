"""Tiny DICOM studies, for tests of roles and loading that run no analysis."""

from dataclasses import replace

from ECONIBLib.core.settings import split_options
from ECONIBLib.imaging.series import AcquisitionParameters
from ECONIBLib.pipeline.prepare import load_study
from Testing.support.small_series import create_instances, make_series
from Testing.support.vendors import set_elements


def create_scan(number, tr_ms, te_ms, flip_deg=90, frames=1, description=None, key="tiny", value=None, **elements):
    """Return a series of 8 slices that starts `2 * number` minutes into the study. `value` makes it uniform."""
    series = make_series(frames, 8, AcquisitionParameters(tr_ms, te_ms, flip_deg, 3.0))
    series = series if value is None else replace(series, array=0 * series.array + value)
    images = create_instances(series, number, description or f"series {number}", key)
    return [set_elements(image, **elements) for image in images]


def create_minimal_study(**elements):
    """Series 7 is FLAIR, 8 and 9 are flip angles, and 10 is the DCE."""
    return [
        *create_scan(7, 9000, 110, **elements),
        *create_scan(8, 5, 2, 2, **elements),
        *create_scan(9, 5, 2, 15, **elements),
        *create_scan(10, 5, 2, 20, 8, **elements),
    ]


def load_inputs(study=None, **options):
    """Return the `Study` that `analyze` would read."""
    return load_study(study, *split_options(options), {})
