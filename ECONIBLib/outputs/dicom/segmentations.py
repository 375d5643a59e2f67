"""The DICOM Segmentations: one of the tumour and its parts, and one of the regions outside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import highdicom as hd
import numpy as np
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from ECONIBLib import __version__
from ECONIBLib.analysis.result import Result
from ECONIBLib.analysis.summary_schema import RegionSummary
from ECONIBLib.core.regions import ENHANCING, FOCUS, REFERENCE, SUBREGIONS, TUMOR, Segment
from ECONIBLib.imaging.grid import Array, Grid
from ECONIBLib.outputs.dicom import codes
from ECONIBLib.outputs.dicom.source import ReferencedSeries, create_series_attributes
from ECONIBLib.outputs.findings import format_lesion_name
from ECONIBLib.outputs.segmentation_file import list_further_segments

type AlgorithmType = Literal["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"]

MAX_SEGMENT_COUNT = 20  # of lesions, of foci and of ROIs, since highdicom needs a whole volume for each
ALGORITHM_TYPES: dict[str, AlgorithmType] = {"automatic": "AUTOMATIC", "edited": "SEMIAUTOMATIC", "supplied": "MANUAL"}


@dataclass(frozen=True, eq=False)
class MeasuredSegment:
    """A segment, whose key is its tracking ID, with its voxels and its entry in the summary."""

    segment: Segment
    voxels: Array  # boolean, on the source series' grid
    statistics: RegionSummary
    algorithm_type: AlgorithmType
    is_network_output: bool = False
    category: Code = codes.ALTERED_STRUCTURE


def list_tumor_segments(result: Result, grid: Grid) -> list[MeasuredSegment]:
    """Return the whole tumour, its subregions and its lesions on `grid`, which is in the space of the maps."""
    summary, measurements, source = result.summary, result.measurements, result.summary["segmentation"]["source"]
    lesion_ids, algorithm_type = measurements.lesion_ids.resample_to(grid), ALGORITHM_TYPES[result.tumor.origin]
    whole = MeasuredSegment(
        TUMOR,
        lesion_ids > 0,
        summary["regions"][TUMOR.key],
        "MANUAL" if source == "user" else algorithm_type,
        source == "network",
    )
    segments = [whole]
    if result.tumor.has_subregions:
        labels = result.tumor.resample_to(grid) * whole.voxels
        segments += [
            replace(whole, segment=segment, voxels=labels == segment.label, statistics=summary["regions"][segment.key])
            for segment in SUBREGIONS
        ]
    else:
        voxels = _resample_voxels(result, measurements.regions[ENHANCING.key].voxels, grid) & whole.voxels
        segment = replace(ENHANCING, key="enhancing_dce")  # it is no label of the mask, if this file is read as one
        segments.append(MeasuredSegment(segment, voxels, summary["regions"][ENHANCING.key], "AUTOMATIC"))
    for row in summary["lesions"][:MAX_SEGMENT_COUNT]:
        segment = replace(TUMOR, key=f"lesion_{row['id']}", name=format_lesion_name(row))
        segments.append(replace(whole, segment=segment, voxels=lesion_ids == row["id"], statistics=row))
    return [segment for segment in segments if segment.voxels.any()]


def list_other_segments(result: Result, grid: Grid) -> list[MeasuredSegment]:
    """Return the unsegmented foci, the reference region, any cavity and the ROIs on `grid`."""
    summary, segments = result.summary, []
    for row, focus in list(zip(summary["foci"], result.measurements.foci, strict=True))[:MAX_SEGMENT_COUNT]:
        segment = replace(FOCUS, key=f"focus_{focus.id}", name=format_lesion_name(row, is_focus=True))
        segments.append(MeasuredSegment(segment, _resample_voxels(result, focus.whole.voxels, grid), row, "AUTOMATIC"))
    for segment, mask in list_further_segments(result)[: MAX_SEGMENT_COUNT + 2]:
        is_roi = segment.key not in summary["regions"]
        statistics = summary["rois"][segment.name] if is_roi else summary["regions"][segment.key]
        category = (
            codes.SPATIAL_CONCEPT if is_roi else codes.TISSUE if segment is REFERENCE else codes.ALTERED_STRUCTURE
        )
        voxels, algorithm_type = mask.resample_to(grid) > 0, ALGORITHM_TYPES[mask.origin]
        segments.append(MeasuredSegment(segment, voxels, statistics, algorithm_type, category=category))
    return [segment for segment in segments if segment.voxels.any()]


def create_segmentation(
    segments: Sequence[MeasuredSegment], source: ReferencedSeries, number_offset: int, description: str
) -> hd.seg.Segmentation:
    """Return a binary Segmentation of `source`, whose segments are numbered from 1 in the order of `segments`."""
    descriptions = []
    for number, item in enumerate(segments, 1):
        family = codes.NEURAL_NETWORK if item.is_network_output else codes.HISTOGRAM_ANALYSIS
        algorithm = hd.AlgorithmIdentificationSequence("ECONIB", family, __version__)
        descriptions.append(
            hd.seg.SegmentDescription(
                number,
                item.segment.name,
                item.category,
                codes.get_segment_code(item.segment),
                item.algorithm_type,
                None if item.algorithm_type == "MANUAL" else algorithm,
                tracking_uid=generate_uid(None),
                tracking_id=item.segment.key,
                anatomic_regions=[codes.BRAIN],
                display_color=hd.color.CIELabColor.from_rgb(*(round(255 * channel) for channel in item.segment.color)),
            )
        )
    layers = np.stack([item.voxels for item in segments], axis=-1)
    arguments = source.create_geometry_arguments() | create_series_attributes(number_offset, description)
    return hd.seg.Segmentation(source.images, layers, "BINARY", descriptions, **arguments)


def _resample_voxels(result: Result, voxels: Array, grid: Grid) -> Array:
    """`voxels` are boolean, on the DCE grid."""
    return replace(result.vif_mask, array=voxels.view(np.uint8)).resample_to(grid) > 0
