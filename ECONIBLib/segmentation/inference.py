"""From scans to a network's probabilities: the one path for every network, and for training's input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ECONIBLib.core.diagnostics import Diagnostic, Option
from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parallel import map_in_threads
from ECONIBLib.core.settings import ANATOMY_ROLES
from ECONIBLib.imaging.grid import Array, Grid, Volume, find_bounding_box
from ECONIBLib.imaging.motion import can_align
from ECONIBLib.imaging.registration import are_registered, register_rigid
from ECONIBLib.imaging.resample import resample_parallel_grid
from ECONIBLib.segmentation.metadata import LEVEL_AND_SPREAD, ModelMetadata
from ECONIBLib.segmentation.onnx_model import OnnxModel
from ECONIBLib.segmentation.preprocessing import (
    PreprocessedInput,
    encode_channels,
    normalize_by_median,
    resample_channel,
)
from ECONIBLib.segmentation.z_score import normalize_by_z_score

MAX_FIELD_OF_VIEW_MM = 700.0
REFINEMENT_THRESHOLD = 0.3  # the probability from which a region gets the mirrored pass
MIN_REFINEMENT_RADIUS_MM = 2.5  # smaller regions do not
REFINEMENT_MARGIN_MM = 24.0


@dataclass(frozen=True, eq=False)
class Prediction:
    """A network's output, before post-processing."""

    probabilities: dict[str, Array]  # each output's probabilities
    grid: Grid  # theirs, in the space of the first scan
    scans: dict[str, Volume]  # those that the network used, in that space
    preprocessed: PreprocessedInput | None = None  # the same, as the first pass took them


def find_input_error(scans: Mapping[str, Volume], metadata: ModelMetadata) -> Diagnostic | None:
    """Return why the network cannot segment `scans`, or None if it can."""

    def join_options(separator: str, names: list[str]) -> Diagnostic:
        return Diagnostic.join(
            separator,
            [Option(n) if n in ANATOMY_ROLES else Diagnostic("{--channel} {name}=FILE", name=n) for n in names],
        )

    if metadata.needs_one_of and not any(name in scans for name in metadata.needs_one_of):
        return Diagnostic(
            "There is no scan to segment. Give {options}, or the tumour itself with {--tumor-mask}.",
            options=join_options(" or ", metadata.needs_one_of),
        )
    if not metadata.needs_one_of and (missing := [name for name in metadata.channels if name not in scans]):
        return Diagnostic(
            "The network needs more channels. Give {options}, or another {--network}.",
            options=join_options(" and ", missing),
        )
    for name, scan in scans.items():
        extent_mm = scan.grid.spacing_mm * scan.grid.shape
        if name in metadata.channels and (extent_mm.max() > MAX_FIELD_OF_VIEW_MM or not can_align(scan.grid)):
            return Diagnostic(
                "The {name} scan spans {extent} mm, which is not a head. Give a 3D scan of the brain with its true "
                "voxel size in mm.",
                name=name,
                extent=" x ".join(f"{size_mm:.0f}" for size_mm in extent_mm),
            )
    return None


def predict_probabilities(scans: Mapping[str, Volume], model: OnnxModel, align: bool = True) -> Prediction:
    """Run `model` on the scans that it takes. With `align`, they are first registered to the first of them."""
    metadata = model.metadata
    if input_error := find_input_error(scans, metadata):
        raise InputError(input_error)
    if unknown_names := set(scans) - set(metadata.channels) - set(ANATOMY_ROLES):
        raise InputError(
            "The network has no channel {unknown}. Choose from {channels}.",
            unknown=min(unknown_names),
            channels=metadata.channels,
        )
    input_scans = {name: scan for name, scan in scans.items() if name in metadata.channels}
    if metadata.takes_one_channel:
        input_scans = dict([next(iter(input_scans.items()))])
    reference = next(iter(input_scans.values()))
    # A map has too little anatomy to be registered by, so it stays where its header puts it.
    moving_names = [name for name in list(input_scans)[1:] if align and name in ANATOMY_ROLES]
    registered = map_in_threads(lambda name: register_to_reference(reference, input_scans[name]), moving_names)
    aligned = input_scans | dict(zip(moving_names, registered, strict=True))
    preprocessed = preprocess_scans(aligned, metadata)
    if metadata.normalization == LEVEL_AND_SPREAD:
        input_channels = np.stack(encode_channels(preprocessed.scans, metadata.channels))
    else:
        input_channels = np.stack([preprocessed.scans[name].array for name in metadata.channels if name in aligned])
    probabilities = model.run(input_channels)
    if preprocessed.brain is not None:
        probabilities.setdefault("brain", preprocessed.brain)
    prediction = Prediction(probabilities, preprocessed.grid, aligned, preprocessed)
    return _refine_prediction(prediction, preprocessed, model) if metadata.uses_mirroring else prediction


def preprocess_scans(scans: Mapping[str, Volume], metadata: ModelMetadata) -> PreprocessedInput:
    """Return aligned `scans` on the grid and intensity scale that the network was trained on."""
    if metadata.normalization == LEVEL_AND_SPREAD:
        return normalize_by_median(scans, metadata.spacing_mm[0])
    brain = None
    if metadata.strip_skull:
        prediction = predict_probabilities(
            {name: scans[name] for name in scans if name in ANATOMY_ROLES}, OnnxModel(), align=False
        )
        brain = Volume(
            np.maximum(prediction.probabilities["brain"], prediction.probabilities["whole"]), prediction.grid
        )
    return normalize_by_z_score(scans, metadata, brain)


def _refine_prediction(prediction: Prediction, preprocessed: PreprocessedInput, model: OnnxModel) -> Prediction:
    """Average with a mirrored pass on the tumour's bounding box, at finer voxels if there are subregions."""
    probabilities, grid = prediction.probabilities, prediction.grid
    is_suspect = probabilities["whole"] > REFINEMENT_THRESHOLD
    if not is_suspect.any():
        return prediction
    channels = preprocessed.scans
    # An enhancing rim can be thinner than the first pass's voxels.
    if is_fine := model.metadata.refinement_spacing_mm and "t1c" in channels:
        grid = _create_fine_grid(next(iter(prediction.scans.values())), grid, model.metadata.refinement_spacing_mm)
        probabilities = {
            name: resample_parallel_grid(Volume(array, prediction.grid), grid).array
            for name, array in probabilities.items()
        }
        is_suspect = probabilities["whole"] > REFINEMENT_THRESHOLD
    voxel_mm = grid.spacing_mm[0]
    tumor = ndimage.binary_erosion(is_suspect, iterations=max(round(MIN_REFINEMENT_RADIUS_MM / voxel_mm), 1))
    if not tumor.any():
        return prediction
    box = find_bounding_box(tumor, round(REFINEMENT_MARGIN_MM / voxel_mm))
    box_grid = Volume(tumor, grid).crop(box).grid
    crops = {
        name: resample_channel(prediction.scans[name], channel, box_grid)
        if is_fine
        else replace(channel, array=channel.array[box])
        for name, channel in channels.items()
    }
    mirrored_probabilities = model.run(np.stack(encode_channels(crops, model.metadata.channels))[..., ::-1])
    for name in set(probabilities) - {"brain"}:
        probabilities[name][box] = (probabilities[name][box] + mirrored_probabilities[name][..., ::-1]) / 2
    return replace(prediction, probabilities=probabilities, grid=grid)


def _create_fine_grid(scan: Volume, coarse_grid: Grid, spacing_mm: float) -> Grid:
    """Return a grid over `coarse_grid` whose voxels are those of `scan` if that has the same spacing."""
    grid = scan.reorient_to_lps().grid.with_spacing(spacing_mm)
    return Volume(np.broadcast_to(0, grid.shape), grid).crop_to_grid(coarse_grid, 1).grid


def register_to_reference(reference: Volume, scan: Volume) -> Volume:
    """Return `scan`, positioned in the space of `reference`."""
    transform = None if are_registered(reference, scan) else register_rigid(reference, scan)
    return scan if transform is None else Volume(scan.array, scan.grid.apply_transform(np.linalg.inv(transform)))
