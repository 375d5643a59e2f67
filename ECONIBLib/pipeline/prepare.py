"""Read, segment and align a study: the steps that a refit does not repeat."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ECONIBLib.analysis.acquisition import resolve_acquisition
from ECONIBLib.analysis.annotations import Annotations, Detection
from ECONIBLib.analysis.enhancement import measure_enhancement
from ECONIBLib.analysis.foci import detect_foci
from ECONIBLib.analysis.masks import Mask, align_region_mask, align_tumor_mask, create_tumor_mask
from ECONIBLib.analysis.provenance import NetworkRecord, Provenance
from ECONIBLib.analysis.study import AlignedStudy, Study
from ECONIBLib.analysis.vif_estimate import create_dce_signal
from ECONIBLib.core.diagnostics import Diagnostic, ProgressCallback, Step
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parallel import run_in_background
from ECONIBLib.core.regions import CAVITY
from ECONIBLib.core.settings import ANATOMY_ROLES, Inputs, Settings
from ECONIBLib.imaging.grid import Volume
from ECONIBLib.imaging.resample import resample_volume
from ECONIBLib.inputs.catalogs import StudySource, index_study
from ECONIBLib.inputs.loading import read_study
from ECONIBLib.inputs.scene_override import SceneOverride
from ECONIBLib.inputs.selection import ROLES, select_inputs
from ECONIBLib.perfusion.concentration import estimate_series_noise
from ECONIBLib.pipeline.registration import register_study
from ECONIBLib.pipeline.subregions import divide_tumor
from ECONIBLib.segmentation.inference import find_input_error, register_to_reference
from ECONIBLib.segmentation.onnx_model import PAPER_MODEL_PATH, SHIPPED_MODEL_PATH, OnnxModel, open_model
from ECONIBLib.segmentation.postprocessing import Segmentation, segment_scans


@dataclass(frozen=True, eq=False)
class PreparedStudy:
    """The input of the fit, and the warnings that arose on the way, not redacted."""

    aligned: AlignedStudy
    tumor: Mask
    annotations: Annotations
    warnings: list[Diagnostic]
    divide_tumor: Callable[[], Mask | None] = lambda: None  # deferred, so that it can run beside the fit


def load_study(
    source: StudySource | None,
    inputs: Inputs,
    settings: Settings,
    scene_overrides: Mapping[str, Mapping[str, Any]],
    roles: Sequence[str] = ROLES,
) -> Study:
    """Select and read the series of `roles`. `scene_overrides` has the fields of a `SceneOverride` by series label."""
    selection = select_inputs(None if source is None else index_study(source), inputs, settings, roles)
    return read_study(selection, {label: SceneOverride(**fields) for label, fields in scene_overrides.items()})


def load_model(settings: Settings, is_tumor_supplied: bool = False) -> OnnxModel:
    """Return the network that `settings` select. The paper's has no use beside a supplied tumour."""
    uses_paper_model = settings.method == "paper" and not is_tumor_supplied
    return open_model(Path(settings.network or (PAPER_MODEL_PATH if uses_paper_model else SHIPPED_MODEL_PATH)))


def check_scans(study: Study, model: OnnxModel) -> None:
    """Raise InputError, with the series that were set aside, if the scans of `study` do not suit `model`."""
    if error := find_input_error(study.scans, model.metadata):
        raise InputError(study.explain_empty_role(error))


def prepare_study(
    study: Study,
    settings: Settings,
    supplied_tumor: Volume | None,
    has_vessel_mask: bool,
    progress: ProgressCallback,
    on_segmented: Callable[[Volume], None] | None = None,
) -> PreparedStudy:
    """Segment and align `study`. This takes over its DCE buffer, since a second copy would double the peak memory."""
    use_registration = settings.motion == "rigid"
    model = _select_model(study, settings, supplied_tumor is not None)
    names = [name for name in study.scans if not model or name in model.metadata.channels]
    anatomy = study.scans[names[0]] if names else None

    def run_network() -> Segmentation | None:
        segmentation = segment_scans(study.scans, model, use_registration) if model else None
        if segmentation and on_segmented and not supplied_tumor:
            on_segmented(segmentation.tumor)
        return segmentation

    progress(Step.SEGMENT if model else Step.ALIGN)
    with run_in_background(run_network) as future:
        registered = register_study(study, anatomy, settings, has_vessel_mask)
    segmentation, dce, alignment = future.result(), registered.dce, registered.alignment
    if segmentation:
        progress(Step.ALIGN)
    warnings = [*study.warnings, *registered.warnings]
    if not supplied_tumor:
        warnings += _list_segmentation_warnings(study, segmentation)
    brain, network_record = None, None
    if segmentation:
        network_record = NetworkRecord(tuple(segmentation.channels), segmentation.device, segmentation.network_sha256)
    if segmentation and segmentation.brain:
        brain = resample_volume(segmentation.brain, dce.grid.apply_transform(alignment.dce_to_anatomy)).array > 0.5
    aligned = AlignedStudy(
        dce=dce,
        vfa=alignment.vfa,
        vfa_parameters=[series.protocol for series in study.vfa],
        t1_map_ms=alignment.t1_map_ms,
        b1=alignment.b1,
        anatomy=anatomy,
        dce_to_anatomy=alignment.dce_to_anatomy,
        brain=brain,
        provenance=Provenance(
            inputs=study.sources,
            is_tumor_supplied=supplied_tumor is not None,
            network=network_record,
            motion=registered.motion,
            registration_shifts_mm=alignment.shifts_mm,
            warnings=tuple(warning.redact() for warning in warnings),
            frame_steps=registered.frame_steps,
        ),
        other_scans=_align_other_scans(study, anatomy, segmentation, registered.is_rigid),
    )
    if supplied_tumor:
        return PreparedStudy(aligned, align_tumor_mask(supplied_tumor, "supplied", aligned), Annotations(), warnings)
    if not segmentation:
        foci = _segment_from_dce(aligned, settings, registered.baseline_frames)
        return PreparedStudy(aligned, foci, Annotations(), warnings)
    annotations = Annotations(
        cavity=align_region_mask(segmentation.cavity, CAVITY, "automatic", aligned) if segmentation.cavity else None,
        detections=tuple(
            Detection(lesion.centroid_lps_mm, lesion.volume_ml, lesion.confidence, lesion.is_uncertain)
            for lesion in segmentation.lesions
        ),
    )
    assert model and segmentation.preprocessed
    tumor = create_tumor_mask(segmentation.tumor, "automatic", aligned)
    division = partial(divide_tumor, model, segmentation.preprocessed, aligned, tumor)
    return PreparedStudy(aligned, tumor, annotations, warnings, division)


def _segment_from_dce(study: AlignedStudy, settings: Settings, baseline_frames: int) -> Mask:
    """Return the enhancing foci as the tumour mask."""
    noise_sigma = estimate_series_noise(study.dce.array, baseline_frames)
    dce_signal = create_dce_signal(study, resolve_acquisition(study.headers, settings), baseline_frames, noise_sigma)
    foci = detect_foci(measure_enhancement(study, dce_signal, settings.dose_mmol_per_kg))
    return create_tumor_mask(Volume(foci.view(np.uint8), study.dce.grid), "automatic", study)


def _align_other_scans(
    study: Study, anatomy: Volume | None, segmentation: Segmentation | None, use_registration: bool
) -> dict[str, Volume]:
    """Return the anatomical scans besides `anatomy`, in its space. The network has registered those that it used."""
    scans = {role: scan for role, scan in study.scans.items() if role in ANATOMY_ROLES and scan is not anatomy}
    registered = segmentation.scans if segmentation else {}
    return {
        role: registered.get(role) or (register_to_reference(anatomy, scan) if anatomy and use_registration else scan)
        for role, scan in scans.items()
    }


def _select_model(study: Study, settings: Settings, is_tumor_supplied: bool) -> OnnxModel | None:
    """Beside a supplied tumour, the network runs only if its brain mask is needed and the scans allow it."""
    if is_tumor_supplied and not (study.scans and settings.region == "brain"):
        return None
    if not (settings.network or {"t2", "flair"} & study.scans.keys()):
        return None
    model = load_model(settings, is_tumor_supplied)
    if is_tumor_supplied and find_input_error(study.scans, model.metadata):
        return None
    check_scans(study, model)
    return model


def _list_segmentation_warnings(study: Study, segmentation: Segmentation | None) -> list[Diagnostic]:
    if not segmentation:
        message = Diagnostic(
            "There is no scan to segment, so the tumour mask is the enhancing foci of the DCE series, without any "
            "oedema or non-enhancing tumour. For those, give {--t2}, {--flair} or {--tumor-mask}."
        )
        return [study.explain_empty_role(message)]
    # A quality check names the uncertain lesions, once the DCE series has confirmed those that it can.
    return [warning for warning in segmentation.diagnostics if warning.code != "uncertain_lesions"]
