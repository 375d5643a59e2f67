"""Score an ONNX network through the product's own inference, on the cases' own voxels."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ECONIBLib.imaging.grid import Array, Volume
from ECONIBLib.imaging.resample import resample_antialiased, resample_volume
from ECONIBLib.segmentation.inference import predict_probabilities
from ECONIBLib.segmentation.metadata import ModelMetadata
from ECONIBLib.segmentation.onnx_model import OnnxModel
from ECONIBLib.segmentation.postprocessing import postprocess_prediction, threshold_to_labels
from training.data.cases import Case, split_regions
from training.evaluation.corruptions import add_simulated_skull, thicken_slices
from training.evaluation.metrics import compute_metrics
from training.evaluation.tables import Row

SLICE_MM = 5.5


def has_required_channels(case: Case, metadata: ModelMetadata) -> bool:
    """Return whether the network can run on `case`."""
    present = [name in case.files for name in metadata.needs_one_of or metadata.channels]
    return (any if metadata.needs_one_of else all)(present)


def score_cases(model: OnnxModel, cases: list[Case], log: Callable[[str], None]) -> list[Row]:
    """Return a row for each case, input, region and stage. The stage `raw` precedes post-processing."""
    metadata, rows = model.metadata, []
    for number, case in enumerate(cases, 1):
        log(f"Scoring {number} of {len(cases)}")
        scans = case.read_scans(metadata.channels)
        first = next(iter(scans.values()))
        labels = Volume(case.read_labels(first, metadata.classes), first.grid).reorient_to_lps()
        true_masks = _add_exclusive_regions(case.split_regions(labels.array, metadata.classes))
        for condition, input_scans in _iter_input_conditions(case, scans, metadata):
            for stage, masks in _predict_stages(model, input_scans, labels).items():
                rows += [
                    {"case": case.name, "patient": case.patient, "kind": case.case_type, "input": condition}
                    | {"region": name, "stage": stage, "true_ml": float(true_masks[name].sum() * labels.grid.voxel_ml)}
                    | {"found_ml": float(mask.sum() * labels.grid.voxel_ml)}
                    | compute_metrics(mask, true_masks[name], labels.grid)
                    for name, mask in masks.items()
                    if name in true_masks
                ]
    return rows


def split_predicted_regions(labels: Array, metadata: ModelMetadata, channels: list[str]) -> dict[str, Array]:
    """Return the boolean masks of the regions that a network distinguishes with these `channels`."""
    nested = "core" in metadata.outputs and ("t1c" in channels or "t1c" not in metadata.channels)
    return split_regions(labels, metadata.classes) if nested or metadata.classes else {"whole": labels > 0}


def _iter_input_conditions(
    case: Case, scans: dict[str, Volume], metadata: ModelMetadata
) -> Iterator[tuple[str, dict[str, Volume]]]:
    """Yield all scans together and, if one suffices, each alone and with thick slices and a skull."""
    single_channels = [name for name in metadata.needs_one_of if name in scans]
    if not single_channels or (len(scans) == len(metadata.channels) and not metadata.takes_one_channel):
        yield "+".join(scans), scans
    heads = (
        add_simulated_skull(scans, np.random.default_rng(0))
        if single_channels and case.case_type == "stripped"
        else scans
    )
    for name in single_channels:
        yield name, {name: scans[name]}
        skull = ", simulated skull" * (heads is not scans)
        yield f"{name}{skull}, {SLICE_MM} mm slices", {name: thicken_slices(heads[name], SLICE_MM)}


def _predict_stages(model: OnnxModel, scans: dict[str, Volume], truth: Volume) -> dict[str, dict[str, Array]]:
    prediction, metadata = predict_probabilities(scans, model), model.metadata
    labels = postprocess_prediction(prediction, model).labels
    if np.isclose(labels.grid.voxel_ml, truth.grid.voxel_ml):
        resampled = resample_volume(labels, truth.grid, "nearest").array
    else:
        resampled = (
            resample_antialiased(Volume(labels.array > 0, labels.grid).reorient_to_lps(), truth.grid).array > 0.5
        ).astype(np.uint8)
    final = split_predicted_regions(resampled, metadata, list(scans))
    stages = {"final": _add_exclusive_regions(final)}
    if metadata.postprocessing == "size":
        raw = {
            name: threshold_to_labels([prediction.probabilities[name]], [], prediction.grid, truth.grid).array > 0
            for name in final
        }
        stages["raw"] = _add_exclusive_regions(raw)
    return stages


def _add_exclusive_regions(masks: dict[str, Array]) -> dict[str, Array]:
    if not {"core", "enhancing"} <= set(masks):
        return masks
    return masks | {"oedema": masks["whole"] & ~masks["core"], "necrosis": masks["core"] & ~masks["enhancing"]}
