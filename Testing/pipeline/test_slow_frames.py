"""The input function that reaches the fit, wherever the bolus falls between slow frames."""

import numpy as np
import pytest

from ECONIBLib.simulation.circulation import Circulation
from Testing.support.studies import SMALL, analyze_with_true_mask, simulate_scans

FINE_TIMES_S = np.arange(25, 90, 0.01)
METHODS = {"cubic": {"vif": "cubic"}, "linear": {"vif": "linear"}, "paper": {"method": "paper"}}


def simulate_phase(interval_s, phase):
    circulation = Circulation(injection_at_s=32 + phase * interval_s)
    exam = SMALL | {"frames": 300 // interval_s, "interval_s": interval_s, "circulation": circulation}
    return simulate_scans(**exam), circulation


# At the default phases, the samples alone do not determine the first pass.
@pytest.mark.parametrize(("interval_s", "default_phase"), [(6, 2 / 3), (12, 0.75), (16, 0.5)])
def test_ktrans_and_first_pass_area_hold_at_any_bolus_phase(
    interval_s, default_phase, full_size, tmp_path, record_metric
):
    methods = METHODS | ({"measured": {}, "biexponential": {"vif": "biexponential"}} if full_size else {})
    errors = {name: [] for name in methods}
    for phase in np.arange(12) / 12 if full_size else [default_phase]:
        scans, circulation = simulate_phase(interval_s, phase)
        true_area = circulation.sinus_mM(FINE_TIMES_S).sum() / (1 - circulation.hematocrit)
        for name, options in methods.items():
            result = analyze_with_true_mask(tmp_path, scans, motion="none", **options)
            plasma_mM, enhancing = result.vif_estimate.vif.plasma.evaluate_mM(FINE_TIMES_S), scans.truth.enhancing
            ktrans_ratios = (
                np.nan_to_num(result.maps["Ktrans"].array[enhancing]) / scans.truth.maps["Ktrans"][enhancing]
            )
            errors[name].append([np.median(ktrans_ratios) - 1, plasma_mM.sum() / true_area - 1])
            assert plasma_mM.min() >= 0

    for name, values in errors.items():
        lowest, highest = np.min(values, axis=0), np.max(values, axis=0)
        record_metric(
            f"Phases at {interval_s} s, {name}: range of Ktrans error, then of area error", *np.c_[lowest, highest].flat
        )
        assert lowest[1] > -0.25 and highest[1] < 0.25
        # The paper's Tofts model assigns the plasma term to Ktrans.
        assert lowest[0] > -0.25 and highest[0] < (0.65 if name == "paper" else 0.25)


def test_first_pass_setting_is_independent_of_delay(tmp_path):
    scans, _ = simulate_phase(12, 0.75)

    no_delay = analyze_with_true_mask(tmp_path, scans, motion="none", delay="none").summary["vif"]
    assert no_delay["first_pass_recovered"] and no_delay["delay_s"] == 0

    sampled = analyze_with_true_mask(tmp_path, scans, motion="none", first_pass="sampled")
    vif = sampled.summary["vif"]
    assert not vif["first_pass_recovered"] and vif["delay_s"] != 0
    expected_mM = np.interp(FINE_TIMES_S, vif["times_s"], np.clip(vif["plasma_mM"], 0, None))
    assert sampled.vif_estimate.vif.plasma.evaluate_mM(FINE_TIMES_S) == pytest.approx(expected_mM, abs=1e-5)
