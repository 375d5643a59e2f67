"""Bidimensional measurement, as the RANO criteria define it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ECONIBLib.imaging.grid import Array, Volume, find_bounding_box

MEASURED_SLICE_COUNT = 3  # those with the largest area
MAX_CONTOUR_POINTS = 300
CHORD_SAMPLE_COUNT = 24
MIN_CHORD_LEVEL = 0.35  # of the interpolated mask; under 0.5, so that a chord may run along a stepped edge
MAX_RASTER_SIZE = 160


@dataclass(frozen=True, eq=False)
class Diameters:
    """The longest chord in one axial slice, and the longest chord perpendicular to it."""

    end_points_mm: Array  # (2 chords, 2 ends, 3), LPS

    @property
    def lengths_mm(self) -> Array:
        """The two lengths, the longer first."""
        return np.asarray(np.linalg.norm(self.end_points_mm[:, 1] - self.end_points_mm[:, 0], axis=1))


def measure_diameters(mask: Volume, excluded: Array | None = None) -> Diameters | None:
    """Return the diameters of the boolean `mask` with the largest product; None if it is empty.

    Both chords lie inside one connected component. They may cross an enclosed necrotic centre, but not the boolean
    `excluded`, a resection cavity. The slices are those of the mask's grid that are nearest to axial.
    """
    if not mask.array.any():
        return None
    box = find_bounding_box(mask.array)
    cropped = mask.crop(box)
    codes = cropped.array.astype(np.uint8) if excluded is None else np.where(excluded[box], 2, cropped.array)
    upright = Volume(codes, cropped.grid).reorient_to_lps()
    planes = np.pad(upright.array, ((0, 0), (2, 2), (2, 2)))
    # Closing bridges a gap of one or two pixels in a rim. It only decides what is enclosed, and adds no pixel itself.
    closed = ndimage.minimum_filter(ndimage.maximum_filter(planes == 1, (1, 3, 3)), (1, 3, 3))
    in_plane = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
    outside = ndimage.label(~closed, in_plane)[0]
    components = ndimage.label((outside != outside[:, :1, :1]) & (planes != 2), in_plane)[0]
    areas = np.bincount(components[components > 0], minlength=1)
    measurements = []
    for label in np.argsort(-areas, kind="stable")[: min(MEASURED_SLICE_COUNT, np.count_nonzero(areas))]:
        slice_index = int((components == label).any(axis=(1, 2)).argmax())
        end_points = _measure_plane(components[slice_index] == label, upright.grid.spacing_mm[1:]) - 2
        measurements.append(Diameters(upright.grid.to_lps(np.insert(end_points, 0, slice_index, axis=2))))
    return max(measurements, key=lambda diameters: float(diameters.lengths_mm.prod()), default=None)


def _measure_plane(plane: Array, spacing_mm: Array) -> Array:
    """Return the chords' end points as continuous indices, shape (2, 2, 2). `plane` has a border of zeros."""
    image = plane.astype(np.float32)

    def interpolate(points_mm: Array) -> Array:
        return np.asarray(ndimage.map_coordinates(image, np.moveaxis(points_mm / spacing_mm, -1, 0), order=1))

    # The contour runs through the midpoints of the pixel edges, as marching squares draws it.
    edges = [np.argwhere(np.diff(plane, axis=axis)) + 0.5 * np.eye(2)[axis] for axis in (0, 1)]
    contour_mm = np.concatenate(edges) * spacing_mm
    contour_mm = contour_mm[:: len(contour_mm) // MAX_CONTOUR_POINTS + 1]
    first, second = np.triu_indices(len(contour_mm), 1)
    order = np.argsort(-((contour_mm[first] - contour_mm[second]) ** 2).sum(axis=1))
    fractions = np.linspace(0, 1, CHORD_SAMPLE_COUNT)[:, None, None]
    for batch in np.array_split(order, [50, 500, 5000]):
        starts_mm, ends_mm = contour_mm[first[batch]], contour_mm[second[batch]]
        is_inside = (interpolate(starts_mm + fractions * (ends_mm - starts_mm)) > MIN_CHORD_LEVEL).all(axis=0)
        if is_inside.any():
            break
    major_mm = np.array([starts_mm[is_inside.argmax()], ends_mm[is_inside.argmax()]])

    length_mm = float(np.linalg.norm(major_mm[1] - major_mm[0]))
    normal = (major_mm[1] - major_mm[0])[::-1] * (1, -1) / length_mm
    along_mm = np.linspace(major_mm[0], major_mm[1], MAX_RASTER_SIZE // 4)[:, None]
    distances_mm = np.linspace(0, length_mm, MAX_RASTER_SIZE)
    extents_mm = []
    for direction in (normal, -normal):
        is_outside = interpolate(along_mm + distances_mm[:, None] * direction) < 0.499
        is_outside[:, -1] = True
        extents_mm.append((distances_mm[is_outside.argmax(axis=1)] - distances_mm[1] / 2).clip(min=0))
    widths_mm = extents_mm[0] + extents_mm[1]
    best = int(widths_mm.argmax())
    scale = min(1, length_mm / max(widths_mm[best], 1e-9))
    minor_mm = along_mm[best] + scale * np.outer([extents_mm[0][best], -extents_mm[1][best]], normal)
    return np.asarray(np.array([major_mm, minor_mm]) / spacing_mm)
