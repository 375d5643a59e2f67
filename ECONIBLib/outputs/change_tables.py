"""A comparison as sentences and table rows, the same in the command, the panel and the report."""

from __future__ import annotations

from collections.abc import Iterator

from ECONIBLib.core.regions import REGION_NAMES
from ECONIBLib.outputs.comparison_schema import ComparisonSummary, PairedChange, TrackSummary
from ECONIBLib.outputs.findings import NO_VALUE, format_count, format_diameters, format_number, format_volume

OUTCOMES = {"no change": "No change beyond repeatability", "rise": "Ktrans rose", "fall": "Ktrans fell"}


def format_change_verdict(comparison: ComparisonSummary) -> str:
    """Return the comparison in a few sentences: any new lesion first, then the verdict on Ktrans."""
    return " ".join([*_iter_lesion_sentences(comparison), *_iter_ktrans_sentences(comparison)])


def format_track_name(lesion: TrackSummary) -> str:
    """Return a tracked lesion's number, side and state."""
    flags = [name for name in ("merged", "split", "unsegmented") if lesion[name]]
    return f"#{lesion['id']} {lesion['side']}: {', '.join([lesion['state'], *flags])}"


def format_lesion_changes(comparison: ComparisonSummary) -> list[list[str]]:
    """Return a header, then each lesion's change against the first visit, the previous one and the nadir."""
    rows = [["Lesion", "Against", "Volume", "Enhancing\nvolume", "Diameter\nproduct", "Mean\nKtrans", "Ktrans verdict"]]
    for lesion in comparison["lesions"]:
        changes = {change["visit"]: change for change in lesion["changes"].values()}
        for index, (number, change) in enumerate(sorted(changes.items())):
            roles = [role for role, entry in lesion["changes"].items() if entry["visit"] == number]
            against = f"visit {number}" + f" ({', '.join(roles)})" * (len(comparison["visits"]) > 2)
            ktrans = change["ktrans"]
            percents = [change["volume_percent"], change["enhancing_volume_percent"]]
            percents += [change["diameter_product_percent"], ktrans["change_percent"]]
            verdict = ", ".join(filter(None, [ktrans["verdict"], ktrans["grade"]]))
            verdict = verdict if lesion["visits"][number - 1]["volume_ml"] else "absent at that visit"
            rows.append([format_track_name(lesion) * (not index), against, *map(_format_percent, percents), verdict])
    return rows


def format_lesion_history(comparison: ComparisonSummary) -> list[list[str]]:
    """Return a header, then each lesion's size and Ktrans at each visit."""
    header = ["Lesion", "Visit", "In that visit's report", "Volume", "Enhancing", "Diameters\n(mm)"]
    rows = [[*header, "Median Ktrans\n(1/min)", "The same,\nstandardised"]]
    for lesion in comparison["lesions"]:
        for index, visit in enumerate(lesion["visits"]):
            names = [*(f"lesion {number}" for number in visit["lesion_ids"])]
            names += [f"focus {number}" for number in visit["focus_ids"]]
            rows.append(
                [
                    format_track_name(lesion) * (not index),
                    str(visit["visit"]),
                    ", ".join(names) or "absent",
                    format_volume(visit["volume_ml"]),
                    format_volume(visit["enhancing_volume_ml"]),
                    format_diameters(visit["diameters_mm"]),
                    format_number(visit["ktrans"]),
                    format_number(visit["standardized_ktrans"]),
                ]
            )
    return rows


def format_visit_table(comparison: ComparisonSummary) -> list[list[str]]:
    """Return a header, then each visit's registration, and its normal tissue relative to the first visit's."""
    rows = [["Visit", "Day", "Position", "Normal-brain vp", "VIF tail", "Normal-brain T1", "Factor on Ktrans"]]
    for visit in comparison["visits"]:
        registration, day = visit["registration"], NO_VALUE if visit["days"] is None else str(visit["days"])
        position = f"moved {registration['moved_mm']:.1f} mm" if "moved_mm" in registration else registration["method"]
        ratios = [visit["vp_ratio"], visit["tail_ratio"], visit["t1_ratio"], visit["factor"]]
        rows.append([str(visit["number"]), day, position, *(format_number(ratio, 2) for ratio in ratios)])
    return rows


def format_change_table(comparison: ComparisonSummary) -> list[list[str]]:
    """Return a header, then each region's volume and medians as measured; changes.csv has the other statistics."""
    rows = [["Region", "Quantity", "First visit", "Last visit", "Change, as measured"]]
    for row in comparison["changes"]:
        is_shown = row["quantity"] == "volume_ml" or (row["statistic"] == "median" and row["quantity"] != "kep")
        is_shown &= row["region"] != "reference" or row["quantity"] in ("vp", "T1")  # its Ktrans is only noise
        if is_shown and (row["before"] or row["after"]):
            label = f"{row['quantity']} median" if row["statistic"] else "Volume"
            values = [format_number(row["before"], 1), format_number(row["after"], 1)]
            percent = _format_percent(row["change_percent"])
            rows.append([REGION_NAMES[row["region"]], f"{label} ({row['unit']})", *values, percent])
    return rows


def _iter_lesion_sentences(comparison: ComparisonSummary) -> Iterator[str]:
    lesions = comparison["lesions"]
    if new_lesions := [lesion for lesion in lesions if lesion["state"] == "new"]:
        descriptions = "; ".join(_describe_new_lesion(lesion, len(comparison["visits"])) for lesion in new_lesions[:4])
        yield f"{format_count(len(new_lesions), 'new lesion')}: {descriptions}{'; …' * (len(new_lesions) > 4)}."
    for lesion in lesions:
        if lesion["state"] == "persistent" and lesion["new_enhancement_ml"]:
            yield f"Lesion #{lesion['id']} has {format_volume(lesion['new_enhancement_ml'])} of new enhancement."
    if resolved := [f"#{lesion['id']}" for lesion in lesions if lesion["state"] == "resolved"]:
        yield f"No longer found: {', '.join(resolved)}."


def _describe_new_lesion(lesion: TrackSummary, visit_count: int) -> str:
    last = lesion["visits"][-1]
    is_enhancing = bool(last["enhancing_volume_ml"])
    size = (
        f"{format_volume(last['enhancing_volume_ml'])} enhancing" if is_enhancing else format_volume(last["volume_ml"])
    )
    parts = [f"#{lesion['id']}", lesion["side"], size, f"median Ktrans {format_number(last['ktrans'])} /min"]
    parts += ["outside the mask"] * lesion["unsegmented"]
    parts += [f"first seen at visit {lesion['first_visit']}"] * (visit_count > 2)
    return ", ".join(parts) + f" ({lesion['note']})" * bool(lesion["note"])


def _iter_ktrans_sentences(comparison: ComparisonSummary) -> Iterator[str]:
    row, limit = comparison["ktrans"], comparison["limit"]
    visits = "both visits" if len(comparison["visits"]) == 2 else "the first and the last visit"
    if row["verdict"] == "not measured":
        yield f"Too little fitted tumour is present at {visits} to judge a change in Ktrans."
    elif row["verdict"] == "too low to judge":
        yield f"Ktrans is near zero in the tumour that is present at {visits}, so no change in it can be judged."
    else:
        yield (
            f"{OUTCOMES[str(row['verdict'])]} in the tumour that is present at {visits}: its mean in "
            f"{row['voxels']:,} voxels went from {format_number(row['before'])} to {format_number(row['after'])} /min "
            f"({_format_percent(row['change_percent'])}){_format_standardization(row)}."
        )
        narrow = f"the limit of {limit['percent']:g}% ({limit['source']})"
        wide = f"that of {limit['wide_percent']:g}% ({limit['wide_source']})"
        yield {
            None: f"That is within {narrow}; compare {wide}.",
            "between the limits": f"That exceeds {narrow}, but not {wide}, so it may be measurement error.",
            "beyond both limits": f"That exceeds {narrow} and {wide}.",
        }[row["grade"]]
    for lesion in comparison["lesions"]:
        change = lesion["changes"]["first"]["ktrans"]
        if change["grade"] and change["verdict"] != row["verdict"]:
            outcome = OUTCOMES[str(change["verdict"])]
            yield f"{outcome} in #{lesion['id']} ({_format_percent(change['change_percent'])})."


def _format_standardization(row: PairedChange) -> str:
    if not row["factor"] or abs(row["factor"] - 1) < 0.02:
        return ""
    return f", standardised by normal brain; as measured, {_format_percent(row['measured_change_percent'])}"


def _format_percent(percent: float | None) -> str:
    return NO_VALUE if percent is None else f"{round(percent):+}%"
