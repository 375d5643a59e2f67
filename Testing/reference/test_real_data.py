"""Real scans, against what other programs or a certificate give."""

import nibabel
import numpy as np
import pydicom
import pytest
from scipy.signal import lfilter

import ECONIBLib
from ECONIBLib.imaging.files import write_nrrd
from ECONIBLib.perfusion.vif.curves import SampledPlasmaCurve
from ECONIBLib.perfusion.vif.delay import fit_vif_delay, select_reference_curves
from ECONIBLib.perfusion.vif.input_function import InputFunction
from Testing.support.command import read_stored_array, run_econib
from Testing.support.shared import get_shared_path
from Testing.support.studies import write_mask


def read_unscaled_array(path):
    array = np.asarray(nibabel.load(path).dataobj.get_unscaled(), np.float32)
    return array.reshape(*array.shape[:2], -1).T


def compute_median_difference(actual, reference):
    return np.median(np.nan_to_num(np.abs(actual / reference - 1), nan=1))


@pytest.mark.parametrize("visit", [1, 2, 3])
def test_glioblastoma_agrees_with_the_published_maps(visit, record_metric):
    data = np.load(get_shared_path(f"data/brain_tcga_gbm/exam{visit}.npz"))
    is_plausible = (
        (data["ktrans"] > 0.01) & (data["ve"] > 0.01) & (data["ve"] < 1) & (data["vp"] > 0) & (data["vp"] < 1)
    )
    fit = ECONIBLib.fit_curves(data["tissue_mM"][is_plausible], data["plasma_mM"], data["times_s"])
    difference = compute_median_difference(fit.ktrans, data["ktrans"][is_plausible])
    record_metric(f"TCGA visit {visit} median difference of Ktrans", difference)
    assert difference < 0.02


@pytest.mark.parametrize("visit", [1, 2, 3])
@pytest.mark.parametrize("phase", [0, 1])
def test_glioblastoma_first_pass_area_is_recovered_from_every_second_frame(visit, phase, record_metric):
    data = np.load(get_shared_path(f"data/brain_tcga_gbm/exam{visit}.npz"))
    full_rate = SampledPlasmaCurve(data["times_s"], data["plasma_mM"])
    half_rate = SampledPlasmaCurve(data["times_s"][phase::2], data["plasma_mM"][phase::2])
    curves = select_reference_curves(data["tissue_mM"][:, phase::2])

    vif = fit_vif_delay(curves, InputFunction(half_rate, half_rate), half_rate.times_s, "extended-tofts", True, False)

    window_s = full_rate.times_s[full_rate.values_mM.argmax()] + np.arange(-30, 30, 0.1)
    area_ratio = vif.plasma.evaluate_mM(window_s).sum() / full_rate.evaluate_mM(window_s).sum()
    record_metric(
        f"TCGA visit {visit}, half rate, phase {phase}: first-pass area over that at the full rate", area_ratio
    )
    assert area_ratio == pytest.approx(1, abs=0.25) and vif.plasma.evaluate_mM(window_s).min() >= 0


@pytest.fixture
def rocketship_options(tmp_path):
    """Its brain as the tumour, its vessel mask and T1 map, and the acquisition values that its headers lack."""
    directory = get_shared_path("data/brain_rocketship/x3")
    grid = ECONIBLib.read_series(directory / "Dynamic_t1w.nii").grid
    tissue, vessel = (
        read_unscaled_array(next(directory.rglob(pattern))) for pattern in ("*brain_roi.nii", "*AIF_roi.nii")
    )
    write_nrrd(tmp_path / "t1.nrrd", np.maximum(tissue, vessel), grid)
    return {
        "dce": directory / "Dynamic_t1w.nii",
        "t1_map": tmp_path / "t1.nrrd",
        "tumor_mask": write_mask(tmp_path / "tissue.nrrd", tissue > 0, grid),
        "vif_mask": write_mask(tmp_path / "vessel.nrrd", vessel > 0, grid),
        **{"frame_interval_s": 15.84, "flip_angle_deg": 15, "tr_ms": 8.29, "relaxivity": 3.6, "hematocrit": 0.42},
        "blood_t1_ms": vessel[vessel > 0].mean(),
    }


def read_rocketship_ktrans(model_name):
    return read_unscaled_array(next(get_shared_path("data/brain_rocketship").rglob(f"*1_{model_name}_fit_Ktrans.nii*")))


def test_rocketship_with_default_method_agrees_with_published_median(rocketship_options, record_metric):
    result = ECONIBLib.analyze(**rocketship_options)

    ktrans, status = result.maps["Ktrans"].array, result.maps["status"].array
    expected = np.median(read_rocketship_ktrans("ex_tofts")[result.tumor.array > 0])
    ratio = result.summary["regions"]["tumor"]["Ktrans"]["median"] / expected
    record_metric("ROCKETSHIP with the default method: ratio of medians", ratio)
    assert ratio == pytest.approx(1, abs=0.15)
    plasma_mM = result.vif_estimate.vif.plasma.evaluate_mM(np.arange(0, 1000, 0.1))
    assert plasma_mM.min() >= 0 and plasma_mM.max() < 2 * max(result.summary["vif"]["plasma_mM"])
    assert ktrans[status == ECONIBLib.Status.NO_LEAK].max() < 0.01


def test_rocketship_without_vessel_mask_is_refused_for_its_single_slice(rocketship_options):
    with pytest.raises(ECONIBLib.InputError, match=r"too few slices \(1\).*inflow.*--vif-mask"):
        ECONIBLib.analyze(**rocketship_options | {"vif_mask": None})


@pytest.mark.parametrize(("model", "name"), [("tofts", "tofts"), ("extended-tofts", "ex_tofts"), ("patlak", "patlak")])
def test_rocketship_maps_match_through_command(rocketship_options, tmp_path, model, name, record_metric):
    run_econib("analyze", out=tmp_path / "out", baseline_frames=2, delay="none", model=model, **rocketship_options)
    in_tumor = read_stored_array(tmp_path / "out", "tumor") > 0
    reference, actual = read_rocketship_ktrans(name)[in_tumor], read_stored_array(tmp_path / "out", "Ktrans")[in_tumor]
    ratio, difference = (
        np.nanmedian(actual) / np.median(reference),
        compute_median_difference(actual, reference + 1e-12),
    )
    record_metric(f"ROCKETSHIP {model} ratio of medians, median difference", ratio, difference)
    assert abs(ratio - 1) < 0.1 and difference < 0.1


def test_sepal_patlak_fit_matches_with_b1_and_r2_star(record_metric):
    def load_value(name):
        return np.load(get_shared_path(f"data/brain_sepal/DCE_ROI_data/{name}.npy"))

    tissue, blood = (
        ECONIBLib.concentration_mM(
            load_value(f"signal_{n}"),
            load_value(f"signal_{n}")[:3].mean(),
            1000 * load_value(f"t1_{n}"),
            **{
                "tr_ms": 3.4,
                "te_ms": 1.7,
                "flip_angle_deg": 15 * load_value(f"k_{n}"),
                "relaxivity": 5,
                "r2_star": 7.1,
            },
        ).ravel()
        for n in ("tissue", "vif")
    )
    fit = ECONIBLib.fit_curves(tissue, blood / 0.605, 39.6 * (np.arange(32) + 0.5), "patlak", frames=range(7, 32))
    record_metric("SEPAL vp and PS", fit.vp[0], fit.ktrans[0])
    assert (fit.vp[0], fit.ktrans[0]) == pytest.approx((0.0139, 1.87e-4), rel=0.005)


def test_madym_abdomen_is_not_aligned_or_searched_as_a_head():
    directory = get_shared_path("data/madym_example")
    options = {"dce": directory / "dynamic", "tumor_mask": directory / "roi/tumour.hdr"}
    options |= {"tissue_t1_ms": 926, "blood_t1_ms": 1440}
    with pytest.raises(ECONIBLib.InputError, match=r"not of a head.*--vif-mask"):
        ECONIBLib.analyze(**options)

    # Its AIF mask has inflow, so the fit is poor and many voxels are ambiguous.
    result = ECONIBLib.analyze(**options, vif_mask=directory / "madym_output/slice_0-4_Auto_AIF.hdr", region="tumor")

    assert result.summary["motion"] == {"method": "none"} and "not of a head" in " ".join(result.messages)
    no_leak_ktrans = result.maps["Ktrans"].array[result.maps["status"].array == ECONIBLib.Status.NO_LEAK]
    assert (no_leak_ktrans < 0.01).all() and "wrong vessel" in " ".join(result.messages)


def test_madym_maps_match_with_voxelwise_delay(tmp_path, record_metric):
    directory = get_shared_path("data/madym_example")
    output = next(directory.rglob("madym_output"))
    minutes, blood = np.loadtxt(output / "slice_0-4_Auto_AIF.txt").T
    np.savetxt(tmp_path / "aif.csv", np.transpose([minutes, blood]), delimiter=",", header="time (min),blood (mM)")
    result = ECONIBLib.analyze(
        dce=next(directory.rglob("dynamic")),
        vfa=sorted(directory.rglob("vfa/FA_?.hdr")),
        tumor_mask=next(directory.rglob("tumour.hdr")),
        **{"vif": tmp_path / "aif.csv", "relaxivity": 3.4, "hematocrit": 0.42, "baseline_frames": 7},
        **{"delay": "voxel", "region": "tumor"},
    )
    in_tumor = result.tumor.array > 0
    t1_ms, ktrans, ve, vp, delay_min = (
        read_unscaled_array(output / f"{n}.hdr")[in_tumor] for n in ("T1", "Ktrans", "v_e", "v_p", "tau_a")
    )
    assert result.maps["T1"].array[in_tumor] == pytest.approx(t1_ms, rel=0.003)
    # The whole chain removes the noise floor, which Madym leaves in; the baseline SNR is only 4.
    record_metric(
        "Madym whole chain: median Ktrans", median_ktrans := result.summary["regions"]["tumor"]["Ktrans"]["median"]
    )
    assert median_ktrans == pytest.approx(0.269, rel=0.15)

    signal = result.aligned.dce.array[:, in_tumor].T
    tissue = ECONIBLib.concentration_mM(
        signal, signal[:, :7].mean(axis=1), t1_ms, tr_ms=4, flip_angle_deg=20, relaxivity=3.4
    )
    fit = ECONIBLib.fit_curves(tissue, blood / 0.58, 60 * minutes, fit_delay=True)
    medians = np.nanmedian([fit.ktrans, fit.ve, fit.vp], axis=1)
    record_metric("Madym tumour medians of Ktrans, ve and vp", *medians)
    record_metric(
        "Madym median voxel difference of Ktrans and ve",
        compute_median_difference(fit.ktrans, ktrans),
        compute_median_difference(fit.ve, ve),
    )
    assert medians == pytest.approx([0.269, 0.409, 0.048], rel=0.05)
    assert compute_median_difference(fit.ktrans, ktrans) < 0.02

    fine_min = np.arange(0, minutes[-1], 0.002)
    madym_costs = []
    for curve, k, voxel_ve, voxel_vp, voxel_delay_min in zip(tissue, ktrans, ve, vp, delay_min, strict=True):
        plasma = np.interp(fine_min - voxel_delay_min, minutes, blood / 0.58, left=0)
        interstitial_mM = k * 0.002 * (lfilter([1], [1, -np.exp(-0.002 * k / voxel_ve)], plasma) - plasma / 2)
        madym_costs.append(((np.interp(minutes, fine_min, interstitial_mM + voxel_vp * plasma) - curve) ** 2).sum())
    econib_costs = (1 - fit.r_squared) * tissue.var(axis=1) * len(minutes)
    record_metric(
        "Madym fraction of voxels that we fit better, and worse, by 1%",
        np.mean(econib_costs < 0.99 * np.array(madym_costs)),
        np.mean(econib_costs > 1.01 * np.array(madym_costs)),
    )
    assert np.mean(econib_costs > 1.01 * np.array(madym_costs)) < 0.03


@pytest.mark.parametrize(
    ("step_s", "max_median_error", "max_error", "max_delay_error_s"),
    [(1, 0.001, 0.004, 0.15), (3, 0.005, 0.05, 1.6), (5, 0.01, 0.08, 2.5)],
)
def test_pkmodeling_phantom_is_recovered_with_voxelwise_delay(
    step_s, max_median_error, max_error, max_delay_error_s, record_metric
):
    series = ECONIBLib.read_series(
        max(get_shared_path("data/pkmodeling/DROs/Input").glob(f"DRO*min{step_s}secinf.nrrd"))
    )
    signal = series.array[:, 0].T.astype(float)  # x, y, t

    def convert_to_mM(curves, t1_ms):
        baseline = curves[..., series.times_s < 15].mean(axis=-1)
        return ECONIBLib.concentration_mM(curves, baseline, t1_ms, tr_ms=5, flip_angle_deg=15, relaxivity=3.7)

    tissue = convert_to_mM(signal[1:, 1:], 1434).reshape(180, -1)
    fit = ECONIBLib.fit_curves(tissue, convert_to_mM(signal[0, 0], 1629) / 0.55, series.times_s, fit_delay=True)
    x = np.arange(180) // 12
    errors = np.abs(fit.ktrans / np.array([0.05, 0.1, 0.2, 0.3, 0.4])[x // 3] - 1)
    delay_errors_s = np.abs(fit.delay_s - 2 * (x % 3))
    record_metric(
        f"PkModeling at {step_s} s: median and worst Ktrans error, worst delay error",
        np.median(errors),
        errors.max(),
        delay_errors_s.max(),
    )
    assert (
        np.median(errors) < max_median_error and errors.max() < max_error and delay_errors_s.max() < max_delay_error_s
    )


def test_nist_phantom_t1_matches_reference_fit(record_metric):
    series = [
        ECONIBLib.read_series(directory)
        for directory in sorted(get_shared_path("data/vfa_nist_siemens_dicom").glob("fa??"))
    ]
    spheres = [(78, 127), (86, 156), (111, 176), (145, 178), (169, 162), (181, 131), (171, 100)]
    spheres += [(147, 81), (115, 78), (88, 97), (109, 107), (106, 147), (148, 150), (150, 109)]
    expected_t1_ms = [1694, 1297, 1035, 807, 574, 412, 304, 217, 132, 77.2, 68.4, 46.2, 36.6, 26.4]
    rows, columns = np.indices((256, 256))
    k = find_slice_index(17, series[0].grid)
    signals = [
        [angle_series.array[0, k][np.hypot(rows - r, columns - c) <= 3].mean() for angle_series in series]
        for r, c in spheres
    ]
    actual = ECONIBLib.fit_t1_ms(
        signals, [angle_series.protocol.flip_angle_deg for angle_series in series], series[0].protocol.tr_ms
    )
    record_metric("NIST phantom worst difference from a plain fit", np.abs(actual / expected_t1_ms - 1).max())
    assert actual == pytest.approx(expected_t1_ms, rel=0.02)


def find_slice_index(instance_number, grid):
    headers = (
        pydicom.dcmread(path, stop_before_pixels=True)
        for path in get_shared_path("data/vfa_nist_siemens_dicom/fa02").iterdir()
    )
    return round(
        grid.to_index(
            next(header for header in headers if header.InstanceNumber == instance_number).ImagePositionPatient
        )[0]
    )
