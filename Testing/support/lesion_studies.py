"""Simulated heads with further lesions, and with the structures that enhance in every normal brain."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ECONIBLib.imaging.grid import Volume
from ECONIBLib.simulation import tissues
from ECONIBLib.simulation.head import compute_axes_mm

ENHANCING_TISSUE = {"t1_ms": 1700, "m0": 0.85, "t2": 1.6, "flair": 1.5, "Ktrans": 0.15, "ve": 0.3, "vp": 0.03}


def add_tissue(head, voxels, tumor_label=0, **properties):
    """Return `head` with a new tissue in the boolean `voxels`."""
    properties = ENHANCING_TISSUE | properties
    table = {name: np.append(values, properties[name]) for name, values in head.table.items()}
    labels = np.where(voxels, len(table["m0"]) - 1, head.labels.array).astype(np.uint8)
    scans = {name: np.where(voxels, np.float32(properties[name]), scan) for name, scan in head.scans.items()}
    tumor = np.where(voxels, tumor_label, head.tumor).astype(np.uint8)
    return replace(head, labels=Volume(labels, head.labels.grid), table=table, scans=scans, tumor=tumor)


def draw_sphere(grid, center_mm, radius_mm):
    """`grid` is upright."""
    return sum(axis_mm**2 for axis_mm in compute_axes_mm(grid, np.array(center_mm))) < radius_mm**2


def add_lesion(head, center_mm, volume_ml, edema_mm=0, is_segmented=True, **properties):
    """Return `head` with an enhancing sphere. Unless `is_segmented`, the true mask and the FLAIR do not show it."""
    grid, radius_mm = head.labels.grid, (750 * volume_ml / np.pi) ** (1 / 3)
    if edema_mm:
        edema = {name: values[tissues.EDEMA] for name, values in head.table.items()}
        head = add_tissue(head, draw_sphere(grid, center_mm, radius_mm + edema_mm), 2, **edema)
    properties |= {} if is_segmented else {"t2": 0.8, "flair": 0.9}
    return add_tissue(head, draw_sphere(grid, center_mm, radius_mm), 3 * is_segmented, **properties)


def add_normal_enhancement(head):
    """Return the made-up `head` with dura over the convexity, a falx, and choroid plexus in both ventricles."""
    labels = head.labels.array
    left, posterior, superior = compute_axes_mm(head.labels.grid, np.zeros(3))
    inner = ndimage.binary_fill_holes(np.isin(labels, [*tissues.BRAIN, *tissues.ARTERY, tissues.FLUID]))
    is_falx = (np.abs(left) < 1.3) & ((np.abs(posterior) > 34) | (superior > 20))
    dura = inner & (~ndimage.binary_erosion(inner, iterations=2) | is_falx) & (head.tumor == 0)
    head = add_tissue(head, dura, t2=0.7, flair=0.8, t1_ms=1400, Ktrans=0.2, ve=0.3, vp=0.05)
    offsets_mm = np.abs(left) - 6 - posterior**2 / 90, superior - 9 + posterior**2 / 130
    plexus = (offsets_mm[0] ** 2 + offsets_mm[1] ** 2 < 3.6**2) & (np.abs(posterior - 13) < 11)
    return add_tissue(head, plexus & (labels == tissues.FLUID), flair=0.9, t1_ms=2000, Ktrans=0.3, ve=0.35, vp=0.08)


def scale_ktrans(head, factor):
    """Return `head` with `factor` times the Ktrans in its enhancing tumour."""
    table = {name: values.copy() for name, values in head.table.items()}
    table["Ktrans"][tissues.ENHANCING] *= factor
    return replace(head, table=table)


def remove_enhancement(head):
    """Return `head` with a low-grade glioma: its whole tumour is like oedema, with a very small leak."""
    edema = {name: values[tissues.EDEMA] for name, values in head.table.items()}
    return add_tissue(head, head.tumor > 0, 2, **edema | {"Ktrans": 0.0012, "vp": 0.012})
