"""Extended Tofts on 60 noisy frames, beside the other open fitters."""

import time
from functools import partial

import numpy as np
from scipy.optimize import curve_fit

from ECONIBLib import fit_curves
from ECONIBLib.simulation.circulation import Circulation
from Testing.benchmarks.timing import measure_seconds

ERROR_CURVE_COUNT = 1000  # curves that every fitter gets, on which the errors are measured
ROUND_COUNT = 3


def simulate_curves(count, frames=60):
    """Each curve is one of 200 simulated tissues, with noise of its own."""
    random, circulation, times_s = np.random.default_rng(7), Circulation(), np.arange(frames) * 240 / frames
    truth = random.uniform([0.03, 0.1, 0.01], [0.4, 0.6, 0.08], (200, 3))
    tissue_indices = np.arange(count) % len(truth)
    tissue_mM = circulation.tissue_mM(times_s, *truth.T)[tissue_indices] + random.normal(0, 0.02, (count, frames))
    return tissue_mM, circulation.artery_mM(times_s).clip(0) / 0.55, times_s, truth[tissue_indices]


def fit_with_econib(tissue_mM, plasma_mM, times_s, **options):
    fit = fit_curves(tissue_mM, plasma_mM, times_s, **options)
    return fit.ktrans, fit.ve, fit.vp


def fit_with_osipy(tissue_mM, plasma_mM, times_s):
    from osipy.dce import fit_model

    maps = fit_model("extended_tofts", tissue_mM[:, None, None], plasma_mM, times_s).parameter_maps
    return [maps[name].values.ravel() for name in ("Ktrans", "ve", "vp")]


def fit_with_qbipy(tissue_mM, plasma_mM, times_s):
    """Its linear least squares, which has no bounds."""
    from QbiPy.dce_models import dce_aif, tofts_model

    aif = dce_aif.Aif(dce_aif.AifType.ARRAY, times=times_s / 60, base_aif=plasma_mM)
    return np.transpose([tofts_model.solve_LLS(curve, aif, 0.0) for curve in tissue_mM])


def fit_with_dcmri(tissue_mM, plasma_mM, times_s):
    """Its model under scipy's `curve_fit`, as its own classes fit, without their signal equation."""
    from dcmri import conc_tissue

    def model(times_s, ktrans, ve, vp):
        return conc_tissue(plasma_mM, times_s, kinetics="HF", H=0, vi=ve, vb=vp, PS=ktrans / 60)

    bounds = ([0, 1e-3, 0], [5, 1, 1])
    return np.transpose([curve_fit(model, times_s, curve, [0.1, 0.3, 0.03], bounds=bounds)[0] for curve in tissue_mM])


def fit_with_p_brain(tissue_mM, plasma_mM, times_s):
    """Its default, a search over 400 values of kep with clipped amplitudes. Its Ktrans is in ml/100 g/min."""
    from pbrain.models.base import CurveInputs
    from pbrain.models.extended_tofts import PLUGIN

    maps = PLUGIN.fit(CurveInputs(tissue_mM.T, plasma_mM, times_s)).maps
    return maps["ktrans"] / 100, maps["ve"], maps["vp"]


def measure_rows(directory):
    """Each fitter's speed is its best of `ROUND_COUNT` rounds, so that drift in the machine's speed favours none."""
    tissue_mM, plasma_mM, times_s, truth = simulate_curves(400_000)
    normal_brain_mM = 0.02 * plasma_mM + np.random.default_rng(7).normal(0, 0.02, (100_000, len(times_s)))
    fitters = {  # the function, its curves, its calls in each round, and whether its model is that of the curves
        "osipy": (fit_with_osipy, tissue_mM[:10_000], 1, True),
        "qbipy": (fit_with_qbipy, tissue_mM[:2000], 1, True),
        "dcmri": (fit_with_dcmri, tissue_mM[:100], 1, True),
        "p-brain": (fit_with_p_brain, tissue_mM[:10_000], 1, True),
        "ECONIB": (fit_with_econib, tissue_mM, 1, True),
        "ECONIB, 10,000 curves": (fit_with_econib, tissue_mM[:10_000], 5, True),
        "ECONIB, no enhancement": (fit_with_econib, normal_brain_mM, 1, False),
        "ECONIB, with standard errors": (partial(fit_with_econib, errors=True), tissue_mM[:200_000], 1, True),
        "ECONIB, a delay for each voxel": (partial(fit_with_econib, fit_delay=True), tissue_mM[:100_000], 1, True),
    }
    for model, count in {
        "patlak": 200_000,
        "tofts": 200_000,
        "uptake": 100_000,
        "exchange": 30_000,
        "auto": 30_000,
    }.items():
        fitter = partial(fit_with_econib, model=model)
        fitters[f"ECONIB, model {model}"] = fitter, tissue_mM[:count], 1, model in ("exchange", "auto")
    yield (
        "Fitter",
        "Curves",
        "Curves a second",
        "Times osipy",
        "The same in CPU time",
        "Median error of Ktrans (%)",
        "ve",
        "vp",
    )
    errors, rates = {}, {}
    for name, (fitter, _, _, has_true_model) in fitters.items():
        try:
            parameters = np.transpose(fitter(tissue_mM[:ERROR_CURVE_COUNT], plasma_mM, times_s))
        except ImportError as error:
            yield name, f"not installed: {error}"
            continue
        relative_errors = np.nan_to_num(np.abs(parameters / truth[:ERROR_CURVE_COUNT] - 1), nan=1)
        errors[name] = (100 * np.median(relative_errors, axis=0)).tolist() if has_true_model else []
    for name in list(errors) * ROUND_COUNT:
        fitter, curves, call_count, _ = fitters[name]
        for _ in range(call_count):
            start_cpu_s = time.process_time()
            wall_s = measure_seconds(partial(fitter, curves, plasma_mM, times_s))
            rates[name] = np.maximum(
                rates.get(name, 0), len(curves) / np.array([wall_s, time.process_time() - start_cpu_s])
            )
    for name, rate in rates.items():
        ratios = rate / rates.get("osipy", np.nan)
        yield name, f"{len(fitters[name][1]):,}", f"{rate[0]:,.0f}", *ratios.tolist(), *errors[name]
