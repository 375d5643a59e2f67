"""The papers' preprocessing: registration to a template, skull stripping, N4 and z-scores."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.settings import ANATOMY_ROLES
from ECONIBLib.imaging.grid import Array, Grid, Volume, find_bounding_box, zero_nonfinite
from ECONIBLib.imaging.registration import register_rigid
from ECONIBLib.imaging.resample import convert_to_sitk, resample_parallel_grid, resample_volume
from ECONIBLib.segmentation.metadata import ModelMetadata, unpack_template
from ECONIBLib.segmentation.preprocessing import (
    MARGIN_MM,
    NormalizedChannel,
    PreprocessedInput,
    find_head_mask,
    resample_isotropic,
)

MASK_SPACING_MM = 2.0
BIAS_FIELD_SPACING_MM = 5.0  # the field is smooth, so it is fitted on a coarse grid


def normalize_by_z_score(
    scans: Mapping[str, Volume], metadata: ModelMetadata, brain: Volume | None
) -> PreprocessedInput:
    """Return `scans` z-scored inside `brain`, or inside the head, on a grid in the first scan's space."""
    name, first = next(iter(scans.items()))
    coarse_scan = resample_isotropic(first, MASK_SPACING_MM)
    inside = brain or Volume(find_head_mask(name, coarse_scan.array), coarse_scan.grid)
    if metadata.template:
        masked_scan = Volume(coarse_scan.array * resample_volume(inside, coarse_scan.grid).array, coarse_scan.grid)
        coarse_scan = resample_isotropic(unpack_template(metadata.template), MASK_SPACING_MM)
        if (transform := register_rigid(coarse_scan, masked_scan)) is None:
            raise InputError(
                "The {name} scan cannot be registered to the network's template. Give a whole head.", name=name
            )
        coarse_scan = Volume(coarse_scan.array, coarse_scan.grid.apply_transform(transform))
    covered = resample_volume(inside, coarse_scan.grid).array > 0.5
    if not covered.any():
        raise InputError("The {name} scan shows no brain. Choose a scan of the whole brain.", name=name)
    grid = coarse_scan.crop(find_bounding_box(covered, round(MARGIN_MM / MASK_SPACING_MM))).grid.with_spacing(
        metadata.spacing_mm
    )
    fraction = resample_volume(inside, grid).array
    channels = {name: _compute_z_scores(name, scan, grid, fraction > 0.5, metadata) for name, scan in scans.items()}
    return PreprocessedInput(channels, grid, fraction if brain else None)


def _compute_z_scores(name: str, scan: Volume, grid: Grid, mask: Array, metadata: ModelMetadata) -> NormalizedChannel:
    """A map's voxels without a value count as zero."""
    finite_scan = Volume(zero_nonfinite(scan.array), scan.grid).reorient_to_lps()
    spacing_mm = np.maximum(finite_scan.grid.spacing_mm, metadata.spacing_mm)
    image = (
        resample_volume(resample_parallel_grid(finite_scan, finite_scan.grid.with_spacing(spacing_mm)), grid).array
        * mask
    )
    if not image[mask].std() > 0:
        raise InputError("The {name} scan is blank, or does not overlap the other scans. Choose another.", name=name)
    if metadata.n4 and name in ANATOMY_ROLES:
        image /= estimate_bias_field(Volume(image, grid), mask)
    mean, std = metadata.mean_and_std
    return NormalizedChannel(((image - image[mask].mean()) / image[mask].std() * std + mean).astype(np.float32), 1.0)


def estimate_bias_field(scan: Volume, mask: Array) -> Array:
    """Return the multiplicative N4 field, shape (k, j, i), fitted inside the boolean `mask`."""
    grid = scan.grid.with_spacing(BIAS_FIELD_SPACING_MM)
    coarse = resample_parallel_grid(scan, grid)
    inside = Volume((resample_parallel_grid(Volume(mask, scan.grid), grid).array > 0.9) & (coarse.array > 0), grid)
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    corrector.SetMaximumNumberOfIterations([50, 50, 30])
    corrector.Execute(convert_to_sitk(coarse), convert_to_sitk(inside))
    field = np.exp(sitk.GetArrayFromImage(corrector.GetLogBiasFieldAsImage(convert_to_sitk(coarse))))
    return resample_parallel_grid(Volume(field, grid), scan.grid).array
