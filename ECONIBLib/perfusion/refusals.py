"""Errors for a series without a detectable bolus or a usable vessel. Each names the cause and its remedy."""

from __future__ import annotations

from enum import Enum

from ECONIBLib.core.diagnostics import Diagnostic
from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.bolus import MIN_FRAME_COUNT, MIN_RELATIVE_ENHANCEMENT

_MASK_OR_PARKER = "Mark the core of a large vein with {--vif-mask}, or use the population curve with {--vif} parker."


class VesselFailure(Enum):
    """Why the vessel search failed, with the remedy. Where several apply, the first in this order is the cause."""

    NOT_A_HEAD = (
        "{size_error}. Outside the head, kidney or liver can pass for blood. Mark a vessel that is free of inflow "
        "with {--vif-mask}, or give a curve with {--vif}."
    )
    SHORT_SERIES = (
        "the series has too few frames: {frame_count} frames, which end {duration_s:.0f} s after the bolus "
        "arrives. The search needs the first pass and the washout. Give the whole series, or mark a large vein "
        "with {--vif-mask}."
    )
    NOISE = (
        "the series is too noisy, with a baseline SNR of {snr:.1f} in the voxels that enhance most. " + _MASK_OR_PARKER
    )
    NO_BASELINE = (
        "the vessels hold contrast agent in the first frame, so the series has no baseline. Give a series that "
        "starts before the bolus."
    )
    PRELOAD = (
        "the blood is already {brightness:.1f} times as bright as the tissue before the bolus, evenly along the "
        "vessel, as after an earlier dose of contrast agent (a preload). Give a vein with {--vif-mask} together with "
        "the blood's shortened T1 as {--blood-t1-ms}, or use {--vif} parker."
    )
    LOW_CONCENTRATION = (
        "the purest vessel holds only {washout_mM:.2f} mM after the first pass, so the dose was very low or the "
        "vessel is diluted by other tissue. Check {--flip-angle-deg} and {--tr-ms}. " + _MASK_OR_PARKER
    )
    FEW_SLICES = (
        "the series has too few slices ({slice_count}): no vessel in them has {min_voxel_count} voxels of pure blood "
        "that are free of inflow. " + _MASK_OR_PARKER
    )
    THIN_VESSELS = (
        "the slab has no vein, or its veins are too thin for voxels of {voxel_size} mm: none has {min_voxel_count} "
        "voxels without partial volume. " + _MASK_OR_PARKER
    )
    INFLOW = "every vessel outside the tumour is bright before the bolus, as inflow makes it. " + _MASK_OR_PARKER
    NO_FIRST_PASS = (
        "nothing outside the tumour has a first pass followed by washout. The slab may hold no large vessel, or the "
        "injection was slow, or the frames missed the peak. " + _MASK_OR_PARKER
    )
    PAPER_RULES = "the paper's brightness and shape rules leave no voxel that enhances. " + _MASK_OR_PARKER

    def create_error(self, **values: object) -> InputError:
        """Return the error, with `values` for the fields of its template. Its code is `vessel_<name>`."""
        cause = Diagnostic(self.value, "", **values)
        return InputError(
            "No trustworthy vessel was found for the vascular input function: {cause}",
            code=f"vessel_{self.name.lower()}",
            cause=cause,
        )


def create_no_bolus_error(signal: Array, region_name: str) -> InputError:
    """Return the error for a region whose mean `signal`, shape (t,), has no bolus arrival."""
    if signal[1:3].min() > (1 + MIN_RELATIVE_ENHANCEMENT) * signal[-2] > 0:
        return InputError(
            "The DCE series has no baseline: {region_name} is brightest in the first frames, so the bolus arrived "
            "before them. Give a series that starts before the bolus.",
            region_name=region_name,
        )
    if len(signal) < MIN_FRAME_COUNT:
        return InputError(
            "No contrast bolus was found in {region_name}, with only {frame_count} frames to find it in. Give the "
            "whole DCE series, from before the bolus to its washout.",
            region_name=region_name,
            frame_count=len(signal),
        )
    return InputError(
        "No contrast bolus was found: {region_name} does not brighten after the first frames. Check that this is the "
        "DCE series, that the agent was injected, and that the series starts before it arrives.",
        region_name=region_name,
    )
