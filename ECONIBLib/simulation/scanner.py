"""Scan a simulated head: oblique grids, partial volume, coil fields, motion and Rician noise."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, sparse
from scipy.interpolate import BarycentricInterpolator
from scipy.spatial.transform import Rotation

from ECONIBLib.imaging.grid import Array, Grid, Volume, compute_dice
from ECONIBLib.imaging.resample import resample_parallel_grid, resample_volume
from ECONIBLib.imaging.series import AcquisitionParameters, Series
from ECONIBLib.simulation import tissues
from ECONIBLib.simulation.circulation import Circulation
from ECONIBLib.simulation.head import HeadPhantom
from ECONIBLib.simulation.imperfections import CoilFields, Imperfections, draw_coil_fields

GAIN = 15_000  # stored signal for an M0 of 1
RELAXIVITY = 4.97  # gadobutrol at 3 T, 1/(mM s)
SUBVOXEL_MM = 1.1
B1_NODE_COUNT = 4  # the signal is interpolated between this many flip angles
VFA_GAP_S = 60.0  # between the flip-angle series and the DCE series


@dataclass(frozen=True)
class Exam:
    """The protocol and the subject's movement. Shapes and voxel sizes are in array order, (k, j, i)."""

    circulation: Circulation = field(default_factory=Circulation)
    imperfections: Imperfections = field(default_factory=Imperfections)
    frames: int = 50
    interval_s: float = 6.0
    shape: tuple[int, int, int] = (20, 128, 112)
    voxel_mm: tuple[float, float, float] = (4.0, 1.75, 1.75)
    tilt_deg: tuple[float, float, float] = (9.0, -4.0, 5.0)
    tr_ms: float = 4.5
    te_ms: float = 1.8
    flip_angle_deg: float = 20.0
    vfa_deg: tuple[float, ...] = (2.0, 8.0, 15.0)
    snr: float = 70.0  # of white matter before the bolus
    anatomy: str = "flair"
    anatomy_shape: tuple[int, int, int] = (52, 224, 192)
    anatomy_voxel_mm: tuple[float, float, float] = (3.0, 1.0, 1.0)
    drift: tuple[float, float] = (0.0, 0.0)  # mm and degrees, from the first frame to the last
    moved_between: tuple[float, float] = (0.0, 0.0)  # the other scans' distance from the first frame
    pose: tuple[float, float] = (0.0, 0.0)  # of the whole head, as at another visit


@dataclass(frozen=True, eq=False)
class Truth:
    """The true values. Arrays are on the DCE grid, as means over each voxel."""

    maps: dict[str, Array]  # Ktrans, ve, vp, T1 without contrast agent, and B1
    enhancing: Array  # the voxels that are over three quarters enhancing tumour
    sinus: Array  # the volume fraction of each voxel
    tumor: Volume  # in the space of the anatomical scan
    frame_poses: Array  # (t, 4, 4); each takes LPS positions in the first frame to the same tissue in that frame

    def error(self, name: str, fitted: Volume) -> float:
        """Return the median of |fitted / true − 1| in the enhancing tumour. A voxel with no value counts as 1."""
        errors = np.abs(fitted.array[self.enhancing] / self.maps[name][self.enhancing] - 1)
        return float(np.median(np.nan_to_num(errors, nan=1)))

    def compute_regional_error(self, name: str, fitted: Volume) -> float:
        """Return the signed relative error of the enhancing tumour's median; 1 if over a tenth has no value."""
        values = fitted.array[self.enhancing]
        if np.isnan(values).mean() > 0.1:
            return 1.0
        return float(np.nanmedian(values) / np.median(self.maps[name][self.enhancing]) - 1)

    def dice(self, mask: Volume) -> float:
        """Return the Dice coefficient of `mask` and the true tumour."""
        return compute_dice(resample_volume(self.tumor, mask.grid, "nearest").array > 0, mask.array > 0)


@dataclass(frozen=True, eq=False)
class Scans:
    """The series of one simulated study."""

    anatomy: Series
    vfa: list[Series]
    dce: Series
    truth: Truth


def scan_head(head: HeadPhantom, exam: Exam, random: np.random.Generator) -> Scans:
    """Return the series of `exam` and their truth."""
    table, center_mm, imperfections = head.table, head.labels.grid.center_lps_mm, exam.imperfections
    no_agent_mM = np.zeros((len(table["m0"]), 1))
    noise_sigma = _compute_signal(table, no_agent_mM, exam, exam.flip_angle_deg)[tissues.WHITE, 0] / exam.snr
    direction, axis = Rotation.random(2, random).apply([1, 0, 0])

    def create_pose(distance_mm: float, angle_deg: float) -> Array:
        return _create_rigid_transform(axis * angle_deg, center_mm, direction * distance_mm)

    def create_parameters(flip_angle_deg: float) -> AcquisitionParameters:
        return AcquisitionParameters(exam.tr_ms, exam.te_ms, flip_angle_deg, 3.0, "Gadovist")

    pose = create_pose(*exam.pose)
    other_pose = pose @ create_pose(*exam.moved_between)
    slab_center_mm = np.array([center_mm[0], center_mm[1], head.tumor_center_mm[2]])
    slab = _create_grid(exam.shape, exam.voxel_mm, exam.tilt_deg, slab_center_mm)
    vfa_slab = slab.derive(np.add(exam.shape, (2, 0, 0)), (-1, 0, 0))
    fractions = _compute_fractions(head, slab.apply_transform(pose))
    vfa_fractions = _compute_fractions(head, vfa_slab.apply_transform(other_pose))
    labels = np.arange(len(table["m0"]))
    brain = (vfa_fractions @ np.isin(labels, tissues.BRAIN).astype(np.float32)).reshape(vfa_slab.shape) > 0.5
    vfa_fields = draw_coil_fields(head, vfa_slab, brain, imperfections, random)
    fields = CoilFields(vfa_fields.b1[1:-1], vfa_fields.sensitivity[1:-1])

    times_s = exam.interval_s * np.arange(exam.frames)
    agent_mM = _compute_agent_mM(table, exam, times_s)
    poses = [pose @ create_pose(*np.multiply(exam.drift, part)) for part in np.linspace(0, 1, exam.frames)]
    if any(exam.drift):
        moved_fractions = (_compute_fractions(head, slab.apply_transform(frame_pose)) for frame_pose in poses)
        frames = zip(moved_fractions, agent_mM.T[..., None], strict=True)
        images = np.concatenate([_render(table, *frame, exam, exam.flip_angle_deg, fields) for frame in frames])
    else:
        images = _render(table, fractions, agent_mM, exam, exam.flip_angle_deg, fields)
    dce_array = _add_noise(images, noise_sigma, imperfections.compute_frame_gains(exam.frames), random)
    dce = Series(dce_array, slab, times_s, protocol=create_parameters(exam.flip_angle_deg))

    vfa_time_s = {"before preload": -1e4, "before DCE": -VFA_GAP_S, "after DCE": times_s[-1] + VFA_GAP_S}
    vfa_agent_mM = _compute_agent_mM(table, exam, np.array([vfa_time_s[imperfections.vfa_timing]]))
    vfa = []
    for index, angle_deg in enumerate(exam.vfa_deg):
        actual_deg = imperfections.vfa_actual_deg.get(index, angle_deg)
        image = _render(table, vfa_fractions, vfa_agent_mM, exam, actual_deg, vfa_fields)
        array = _add_noise(image, noise_sigma, np.array([imperfections.vfa_gains.get(index, 1)]), random)
        vfa.append(Series(array, vfa_slab, protocol=create_parameters(angle_deg)))
    anatomy = _scan_anatomy(head, exam, other_pose, random)

    def compute_mean(values: Array) -> Array:
        return np.asarray(fractions @ values.astype(np.float32)).reshape(slab.shape)

    maps = {name: compute_mean(table[name]) for name in ("Ktrans", "vp")}
    maps["ve"] = compute_mean(table["ve"] * (table["Ktrans"] > 0.01))
    maps |= {"T1": compute_mean(table["t1_ms"]), "B1": fields.b1}
    tumor = Volume(head.tumor, head.labels.grid.apply_transform(np.linalg.inv(other_pose)))
    enhancing, sinus = compute_mean(np.isin(labels, tissues.ENHANCING)) > 0.75, compute_mean(labels == tissues.SINUS)
    return Scans(anatomy, vfa, dce, Truth(maps, enhancing, sinus, tumor, np.linalg.solve(poses, pose)))


def _scan_anatomy(head: HeadPhantom, exam: Exam, pose: Array, random: np.random.Generator) -> Series:
    grid = _create_grid(exam.anatomy_shape, exam.anatomy_voxel_mm, (-5, 3, -2), head.labels.grid.center_lps_mm)
    fine_grid = grid.with_spacing(np.minimum(grid.spacing_mm, 1.5))
    image = resample_volume(Volume(head.scans[exam.anatomy], head.labels.grid), fine_grid.apply_transform(pose)).array
    blurred = ndimage.gaussian_filter(resample_parallel_grid(Volume(image, fine_grid), grid).array, (0, 0.7, 0.7))
    tr_ms, te_ms = (9000, 110) if exam.anatomy == "flair" else (4500, 100)
    array = _add_noise(500 * blurred[None], 14, np.ones(1), random)
    return Series(array, grid, protocol=AcquisitionParameters(tr_ms, te_ms, 150, 3.0))


def _add_noise(images: Array, sigma: float, gains: Array, random: np.random.Generator) -> Array:
    """Return the magnitudes of `images`, (t, k, j, i), with complex noise, each times its receiver gain."""
    frames = np.empty(images.shape, np.float32)
    for frame, image, gain in zip(frames, images, gains, strict=True):
        real, imaginary = np.float32(sigma) * random.standard_normal((2, *image.shape), np.float32)
        frame[:] = np.float32(gain) * np.hypot(image + real, imaginary)
    return frames


def _compute_agent_mM(table: dict[str, Array], exam: Exam, times_s: Array) -> Array:
    """Return the concentration, (labels, times), from the DCE's injection and any preload."""
    circulation, imperfections = exam.circulation, exam.imperfections
    preload_times_s = times_s + imperfections.preload_lead_s + circulation.injection_at_s
    all_times_s = np.append(times_s, preload_times_s)
    agent_mM = circulation.tissue_mM(all_times_s, table["Ktrans"], table["ve"], table["vp"])
    agent_mM[tissues.SINUS] = circulation.sinus_mM(all_times_s)
    agent_mM[tissues.ARTERY] = circulation.artery_mM(all_times_s)
    main_mM, preload_mM = np.split(np.where(all_times_s < 0, 0, agent_mM), 2, axis=1)
    return np.asarray(main_mM + imperfections.preload_dose * preload_mM)


def _render(
    table: dict[str, Array],
    fractions: sparse.csr_array,
    agent_mM: Array,
    exam: Exam,
    flip_angle_deg: float,
    fields: CoilFields,
) -> Array:
    """Return noise-free images, (t, k, j, i), for `agent_mM` of shape (labels, t)."""
    b1 = fields.b1.ravel()
    nodes = np.unique(np.linspace(b1.min(), b1.max(), B1_NODE_COUNT, dtype=float))
    weights = BarycentricInterpolator(nodes, np.eye(len(nodes)))(b1) if len(nodes) > 1 else np.ones((b1.size, 1))
    images = np.zeros((b1.size, agent_mM.shape[1]), np.float32)
    for node, weight in zip(nodes, weights.T * fields.sensitivity.ravel(), strict=True):
        signal = _compute_signal(table, agent_mM, exam, node * flip_angle_deg)
        images += weight.astype(np.float32)[:, None] * (fractions @ signal)
    return images.T.reshape(-1, *fields.b1.shape)


def _compute_signal(table: dict[str, Array], agent_mM: Array, exam: Exam, flip_angle_deg: float) -> Array:
    """Return the spoiled gradient echo signal, (labels, times). Blood that enters the slab is not yet saturated."""
    imperfections, r1_per_s = exam.imperfections, 1000 / table["t1_ms"][:, None] + RELAXIVITY * agent_mM
    flip_rad, recovery = np.radians(flip_angle_deg), np.exp(-r1_per_s * exam.tr_ms / 1000)
    longitudinal = (1 - recovery) / (1 - np.cos(flip_rad) * recovery)
    longitudinal[tissues.ARTERY] += tissues.INFLOW[:, None] * (1 - longitudinal[tissues.ARTERY])
    r2_star = np.full((len(agent_mM), 1), float(imperfections.tissue_r2_star))
    r2_star[[tissues.SINUS, *tissues.ARTERY]] = imperfections.blood_r2_star
    signal = GAIN * table["m0"][:, None] * np.sin(flip_rad) * longitudinal
    signal *= np.exp(-r2_star * agent_mM * exam.te_ms / 1000)
    signal[tissues.SINUS] += (1 - imperfections.sinus_fraction) * (signal[tissues.GRAY] - signal[tissues.SINUS])
    return np.asarray(signal, np.float32)


def _compute_fractions(head: HeadPhantom, grid: Grid) -> sparse.csr_array:
    """Return each tissue's volume fraction in each voxel, (voxels, labels), from points spread through the voxel."""
    divisions = np.maximum(np.round(grid.spacing_mm / SUBVOXEL_MM), 1).astype(int)
    fine_grid = grid.derive(divisions * grid.shape, (1 / divisions - 1) / 2, 1 / divisions)
    labels = resample_volume(head.labels, fine_grid, "nearest").array
    labels = labels.reshape(np.ravel([grid.shape, divisions], "F")).transpose(0, 2, 4, 1, 3, 5).ravel()
    row_starts = np.arange(0, labels.size + 1, divisions.prod(), dtype=np.int32)
    weights = np.full(labels.size, 1 / divisions.prod(), np.float32)
    shape = (len(row_starts) - 1, len(head.table["m0"]))
    return sparse.csr_array((weights, labels.astype(np.int32), row_starts), shape)


def _create_rigid_transform(rotation_deg: Array, center_mm: Array, translation_mm: Array) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(rotation_deg, degrees=True).as_matrix()
    matrix[:3, 3] = center_mm - matrix[:3, :3] @ center_mm + translation_mm
    return matrix


def _create_grid(
    shape: tuple[int, ...], voxel_mm: tuple[float, ...], tilt_deg: tuple[float, ...], center_mm: Array
) -> Grid:
    upright = Grid(shape, np.diag([*voxel_mm[::-1], 1.0]))
    offset_mm = center_mm - upright.center_lps_mm
    return upright.apply_transform(_create_rigid_transform(np.array(tilt_deg), upright.center_lps_mm, offset_mm))
