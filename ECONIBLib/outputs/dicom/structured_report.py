"""The TID 1500 measurement report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from highdicom import sr
from highdicom.seg import Segmentation
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code

from ECONIBLib.analysis.statistics import HOT_SPOT_QUANTITIES
from ECONIBLib.analysis.summary_schema import RegionSummary, Summary
from ECONIBLib.outputs.dicom import codes
from ECONIBLib.outputs.dicom.segmentations import MeasuredSegment
from ECONIBLib.outputs.dicom.source import ReferencedSeries, create_series_attributes
from ECONIBLib.outputs.findings import format_finding, get_hot_spot, get_ktrans_interval
from ECONIBLib.outputs.tables import RESEARCH_USE, format_assumptions

DEVICE_UID = uid.generate_uid(entropy_srcs=["ECONIB"])


def create_structured_report(
    summary: Summary,
    segmentations: Sequence[tuple[Segmentation, Sequence[MeasuredSegment]]],
    source: ReferencedSeries,
    maps: Sequence[Dataset],
) -> Dataset:
    """Return a report with a group for each segment. The primary region's is first, and has the comments."""
    entries = [(seg, number, item) for seg, segments in segmentations for number, item in enumerate(segments, 1)]
    entries.sort(key=lambda entry: entry[2].statistics is not summary["regions"][summary["primary_region"]])
    series = sr.SourceSeriesForSegmentation(source.images[0].SeriesInstanceUID)
    groups: list[sr.VolumetricROIMeasurementsAndQualitativeEvaluations] = []
    method = codes.MODELS.get(summary["settings"]["model"]["value"])
    for seg, number, item in entries:
        group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(seg.get_segment_description(number).tracking_uid, item.segment.key),
            referenced_segment=sr.ReferencedSegment(seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=series),
            finding_type=codes.get_segment_code(item.segment),
            finding_sites=[sr.FindingSite(codes.BRAIN)],
            measurements=list(_iter_measurements(item.statistics, method)),
        )
        comments = [*([] if groups else _list_general_comments(summary)), *_describe_segment(item)]
        group[0].ContentSequence.extend([sr.TextContentItem(codes.COMMENT, text, "CONTAINS") for text in comments])
        groups.append(group)
    device = sr.ObserverContext(
        sr.CodedConcept.from_code(codes.DEVICE), sr.DeviceObserverIdentifyingAttributes(DEVICE_UID, "ECONIB")
    )
    report = sr.MeasurementReport(sr.ObservationContext(observer_device_context=device), codes.BRAIN_MRI, groups)
    evidence = [*source.images, *(seg for seg, _ in segmentations), *maps]
    return sr.ComprehensiveSR(evidence, report, is_complete=True, **create_series_attributes(20, "measurements"))


def _list_general_comments(summary: Summary) -> list[str]:
    comments = [format_finding(summary), *summary["warnings"], format_assumptions(summary)]
    if factors := get_ktrans_interval(summary):
        comments.append(f"The systematic interval of Ktrans is {factors[0]:.2f} to {factors[1]:.2f} times its value.")
    return [*comments, RESEARCH_USE]


def _describe_segment(item: MeasuredSegment) -> list[str]:
    row = item.statistics
    if "side" not in row:
        return [f"Region: {item.segment.name}"]
    part = "enhancing part" if row["statistics_region"] == "enhancing" else "whole volume"
    doubt = " The network is uncertain that it is tumour." * row["uncertain"]
    return [f"{item.segment.name}, {row['side']}. The maps' statistics are of its {part}.{doubt}"]


def _iter_measurements(region: RegionSummary, method: Code | None) -> Iterator[sr.Measurement]:
    yield sr.Measurement(codes.VOLUME, round(region["volume_ml"], 3), codes.MILLILITER)
    yield sr.Measurement(codes.COVERAGE, round(100 * (region["slab_coverage"] or 0), 1), codes.PERCENT)
    for name, (concept, unit) in codes.MAPS.items():
        values: Mapping[str, float | None] = region.get(name, {})
        statistics = {statistic: values.get(statistic) for statistic in ("median", "mean")}
        if name in HOT_SPOT_QUANTITIES:
            statistics |= {"p90": values["p90"], "p95": values["p95"], "hot_spot": get_hot_spot(region, name)}
        for statistic, value in statistics.items():
            if value is not None:
                derivation, model = codes.DERIVATIONS[statistic], None if name in ("T1", "iAUC") else method
                yield sr.Measurement(concept, float(f"{value:.6g}"), unit, derivation=derivation, method=model)
    if (relative_vp := region["vp"]["relative"]) is not None:
        yield sr.Measurement(codes.RELATIVE_VP, float(f"{relative_vp:.6g}"), codes.MAPS["vp"][1])
    if "diameters_mm" in region:
        yield sr.Measurement(codes.ENHANCING_VOLUME, round(region["enhancing_volume_ml"], 3), codes.MILLILITER)
        for concept, length_mm in zip((codes.LONG_AXIS, codes.SHORT_AXIS), region["diameters_mm"], strict=True):
            yield sr.Measurement(concept, length_mm, codes.MILLIMETER)
