"""The result of an analysis, with all that a refit needs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, cast

import numpy as np

from ECONIBLib.analysis.acquisition import Acquisition, resolve_acquisition
from ECONIBLib.analysis.annotations import Annotations
from ECONIBLib.analysis.enhancement import measure_enhancement
from ECONIBLib.analysis.foci import detect_foci
from ECONIBLib.analysis.masks import Mask, create_mask
from ECONIBLib.analysis.measurements import Measurements, RegionMasks, compute_measurements
from ECONIBLib.analysis.reference import find_reference_voxels
from ECONIBLib.analysis.study import AlignedStudy
from ECONIBLib.analysis.summary_schema import Summary
from ECONIBLib.analysis.vif_estimate import VifEstimate, create_dce_signal
from ECONIBLib.core.patient import PatientRecord
from ECONIBLib.core.regions import REFERENCE
from ECONIBLib.core.settings import Settings
from ECONIBLib.imaging.grid import Array, Volume
from ECONIBLib.perfusion.concentration import DceSignal
from ECONIBLib.perfusion.kinetics.maps import VoxelFitter


@dataclass(frozen=True, eq=False)
class VoxelCurve:
    """One voxel's concentration and its fit. Each array has shape (t,), with NaN where there is no value."""

    times_s: Array
    measured_mM: Array
    fitted_mM: Array


@dataclass(frozen=True, eq=False)
class Result:
    """The maps and masks of one study. docs/results.md gives each map's unit."""

    maps: dict[str, Volume]  # Ktrans, kep, ve, vp, T1, status and more, on the DCE grid
    tumor: Mask
    original_tumor: Mask  # before any edit
    settings: Settings
    aligned: AlignedStudy
    vif_estimate: VifEstimate
    patient: PatientRecord | None
    annotations: Annotations = field(default_factory=Annotations)
    summary: Summary = field(default_factory=lambda: cast(Summary, {}))  # empty until the maps are summarized
    folder: Path | None = None  # the result directory
    messages: list[str] = field(default_factory=list)  # the summary's warnings, not redacted

    @property
    def vif_mask(self) -> Mask:
        """The vessel, on the DCE grid."""
        return self.vif_estimate.vessel

    @cached_property
    def acquisition(self) -> Acquisition:
        """The acquisition values of the fit."""
        return resolve_acquisition(self.aligned.headers, self.settings)

    @cached_property
    def dce_signal(self) -> DceSignal:
        """The DCE series with the parameters of its conversion to concentration."""
        estimate = self.vif_estimate
        signal = create_dce_signal(self.aligned, self.acquisition, estimate.baseline_frames, estimate.noise_sigma)
        signal = replace(signal, b1=self.maps["B1"].array) if "B1" in self.maps else signal
        return signal.add_t2_star_loss(estimate.calibration.t2_star_loss_per_mM if estimate.calibration else 0)

    @cached_property
    def fitter(self) -> VoxelFitter:
        """Fits any voxel as the maps were fitted."""
        t1_ms, settings = self.maps["T1"].array, self.settings
        return VoxelFitter(self.dce_signal, t1_ms, self.vif_estimate.vif, settings.model, settings.delay == "voxel")

    @cached_property
    def region_masks(self) -> RegionMasks:
        """The masks of all regions, with the enhancement, foci and reference region that the DCE series gives."""
        study, annotations = self.aligned, self.annotations
        enhancement = measure_enhancement(study, self.dce_signal, self.settings.dose_mmol_per_kg)
        foci, reference = detect_foci(enhancement), annotations.reference
        if not reference:
            abnormal = foci | (self.tumor.dce_labels > 0)
            abnormal |= annotations.cavity.dce_labels > 0 if annotations.cavity else False
            voxels = find_reference_voxels(enhancement, abnormal).view(np.uint8)
            reference = create_mask(Volume(voxels, study.dce.grid), (REFERENCE,), "automatic", "dce", study)
        return RegionMasks(self.tumor, reference, annotations, enhancement, foci, study.get_scans().get("t1c"))

    @cached_property
    def measured_maps(self) -> dict[str, Volume]:
        """`maps`, with those voxels of the reference region, cavity, ROIs and foci fitted that `--region` left out."""
        masks = self.region_masks
        further_masks = filter(None, [masks.reference, self.annotations.cavity, *self.annotations.rois.values()])
        is_missing = reduce(np.logical_or, (mask.dce_labels for mask in further_masks), masks.foci)
        is_missing &= self.maps["status"].array == 0
        if not is_missing.any():
            return self.maps
        arrays = {name: self.maps[name].array.copy() for name in self.fitter.get_fill_values()}
        self.fitter.fill_maps(arrays, np.flatnonzero(is_missing))
        return self.maps | {name: Volume(array, self.aligned.dce.grid) for name, array in arrays.items()}

    @cached_property
    def measurements(self) -> Measurements:
        """The regions, lesions and statistics."""
        return compute_measurements(self.measured_maps, self.region_masks)

    def replace_records(self, **records: Any) -> Result:
        """Return a copy with another `summary`, `folder` or `messages`, which keeps the cached properties."""
        result = replace(self, **records)
        vars(result).update(vars(self) | records)
        return result

    def get_bolus_frame(self) -> Volume:
        """Return the DCE frame in which the vessels are brightest."""
        frame_index = self.vif_estimate.vif.samples.evaluate_mM(self.dce_signal.times_s).argmax()
        return Volume(np.nan_to_num(self.aligned.dce.array[frame_index]), self.aligned.dce.grid)

    def curve(self, kji: tuple[int, ...]) -> VoxelCurve:
        """Return the measured and fitted concentration of the voxel at the array index `kji`."""
        voxel = int(np.ravel_multi_index(kji, self.aligned.dce.grid.shape))
        return VoxelCurve(self.dce_signal.times_s, *self.fitter.compute_voxel_curves(voxel))
