"""The DICOM Parametric Maps."""

from __future__ import annotations

import highdicom as hd
import numpy as np
from pydicom.dataset import Dataset

from ECONIBLib.core.quantities import QUANTITIES
from ECONIBLib.imaging.grid import Array
from ECONIBLib.outputs.dicom import codes
from ECONIBLib.outputs.dicom.source import ReferencedSeries, create_series_attributes


def create_parametric_map(name: str, values: Array, source: ReferencedSeries) -> Dataset:
    """Return the map `name` of `values`: float32, shape (k, j, i), in the quantity's unit, NaN where there is none."""
    concept, unit = codes.MAPS[name]
    finite_values = values[np.isfinite(values)]
    extent = float(finite_values.min(initial=0)), float(finite_values.max(initial=1))
    mapping = hd.pm.RealWorldValueMapping(name, concept.meaning, unit, extent, 1.0, 0.0, quantity_definition=concept)
    display_max = QUANTITIES[name].display_max
    image = hd.pm.ParametricMap(
        source.images,
        values,
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        window_center=display_max / 2,
        window_width=max(display_max, 1),
        content_label=name.upper(),
        image_flavor="PERFUSION",
        **source.create_geometry_arguments(),
        **create_series_attributes(1 + list(codes.MAPS).index(name), name),
    )
    image.Modality, image.BodyPartExamined = "MR", "BRAIN"
    # Only this VOI LUT function admits a window narrower than 1.
    window = image.SharedFunctionalGroupsSequence[0].FrameVOILUTSequence[0]
    window.VOILUTFunction, window.WindowWidth = "LINEAR_EXACT", display_max
    return image
