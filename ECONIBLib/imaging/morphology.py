"""Connected components of masks. Slicer's own Python lacks scikit-image, so only the worker may import this."""

from __future__ import annotations

import numpy as np
from skimage import measure

from ECONIBLib.imaging.grid import Array


def label_components(mask: Array, connectivity: int = 1) -> Array:
    """Return labels from 1 up in the shape of the boolean `mask`. `connectivity` 1 joins by faces, 3 by corners too."""
    return np.asarray(measure.label(mask, connectivity=connectivity))


def count_component_voxels(labels: Array) -> Array:
    """Return each label's voxel count, shape (labels + 1,), with zero for the background."""
    return np.bincount(labels[labels > 0], minlength=1)


def select_largest_component(mask: Array, connectivity: int = 1) -> Array:
    """Return the largest connected component of the boolean `mask`; an empty mask stays empty."""
    labels = label_components(mask, connectivity)
    return np.asarray(mask & (labels == count_component_voxels(labels).argmax()))
