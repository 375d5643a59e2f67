"""`econib analyze`, `segment`, `refit` and `inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import ECONIBLib
from ECONIBLib.cli.console import create_progress_printer, print_warnings, show_result, show_table
from ECONIBLib.cli.options import add_options
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import OPTION_SPECS
from ECONIBLib.outputs.tables import format_series_table, format_settings_table, format_study_notes

StudyArgument = Annotated[
    Path | None, typer.Argument(help="A DICOM directory or zip, a BIDS session, or what dcm2niix wrote.")
]
ResultArgument = Annotated[Path, typer.Argument(metavar="OUT", help="A result folder.")]
DicomOption = Annotated[bool, typer.Option("--dicom", help="Also write the results as DICOM objects.")]
FormatOption = Annotated[
    Any, typer.Option("--format", metavar="nrrd|nifti", parser=str, help="nifti adds NIfTI copies of maps and masks.")
]


@add_options(OPTION_SPECS)
def analyze(
    out: Annotated[Path, typer.Option("--out", "-o", help="The result folder.")],
    study: StudyArgument = None,
    dicom: DicomOption = False,
    image_format: FormatOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a result that has edits or other inputs.")
    ] = False,
    **options: Any,
) -> None:
    """Segment the tumour, find the input function, fit the maps and write the report.

    An INPUT is a file, a DICOM directory or a series number in STUDY; `none` leaves its role empty.
    """
    show_result(
        ECONIBLib.analyze(
            study,
            out,
            dicom=dicom,
            format=image_format,
            overwrite=overwrite,
            progress=create_progress_printer(),
            **options,
        )
    )


@add_options([name for name, spec in OPTION_SPECS.items() if spec.refit], show_defaults=False)
def refit(
    directory: ResultArgument,
    dicom: DicomOption = False,
    image_format: FormatOption = None,
    restore_mask: Annotated[bool, typer.Option("--restore-mask", help="Go back to the first tumour mask.")] = False,
    **options: Any,
) -> None:
    """Update a result after an edit, or with other settings. The study is not needed."""
    show_result(
        ECONIBLib.refit(
            directory,
            dicom=dicom,
            format=image_format,
            restore_mask=restore_mask,
            progress=create_progress_printer(),
            **options,
        )
    )


@add_options(["t2", "flair", "t1", "t1c", "channel", "network", "motion"])
def segment(
    out: Annotated[Path, typer.Option("--out", "-o", help="The tumour's labels, as .nrrd, .nii or .nii.gz.")],
    study: StudyArgument = None,
    brain: Annotated[Path | None, typer.Option(help="Also write the brain mask here.")] = None,
    **options: Any,
) -> None:
    """Segment the tumour alone, from T2, FLAIR or both."""
    from ECONIBLib.imaging.files import check_mask_path, write_mask

    for path in filter(None, (out, brain)):
        check_mask_path(path)
    segmentation = ECONIBLib.segment(study, **options)
    if brain:
        if not segmentation.brain:
            raise InputError("This network gives no brain mask. Leave out {--brain}.")
        write_mask(brain, segmentation.brain_mask())
    write_mask(out, segmentation.labels)
    print_warnings(segmentation.warnings)
    volume_ml = (segmentation.tumor.array > 0).sum() * segmentation.tumor.grid.voxel_ml
    outcome = f"{volume_ml:.1f} ml of tumour" if volume_ml else "No tumour"
    print(f"{outcome}, found in {' and '.join(segmentation.channels)} on the {segmentation.device}: {out}")


@add_options(OPTION_SPECS)
def inspect(
    study: StudyArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    **options: Any,
) -> None:
    """List each series, its role and why, the frame times, and what is missing."""
    inspection = ECONIBLib.inspect_study(study, **options)
    if as_json:
        print(json.dumps(inspection, indent=1))
        return
    for rows in (format_series_table(inspection), format_settings_table(inspection["acquisition"])):
        if len(rows) > 1:
            show_table(rows)
    print(*format_study_notes(inspection), sep="\n")
