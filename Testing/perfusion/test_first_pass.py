import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ECONIBLib.perfusion.kinetics.fit import fit_tissue
from ECONIBLib.perfusion.vif.curves import SampledPlasmaCurve
from ECONIBLib.perfusion.vif.delay import fit_vif_delay
from ECONIBLib.perfusion.vif.input_function import InputFunction
from ECONIBLib.simulation.circulation import Circulation


@settings(max_examples=12)
@given(st.floats(30, 42), st.floats(2, 7), st.floats(4, 10), st.floats(1, 4.5))
def test_ktrans_is_accurate_at_any_bolus_phase(injection_at_s, duration_s, stage_count, delay_s):
    circulation = Circulation(injection_at_s, duration_s, lung_stage_count=stage_count, sinus_delay_s=delay_s)
    random, times_s = np.random.default_rng(0), 12.0 * np.arange(25)
    truth = random.uniform([0.05, 0.2, 0.01], [0.25, 0.45, 0.05], (60, 3))
    curves = circulation.tissue_mM(times_s, *truth.T) + random.normal(0, 0.004, (60, 25))
    sinus = SampledPlasmaCurve(times_s, circulation.sinus_mM(times_s) / 0.55)
    vif = fit_vif_delay(curves, InputFunction(sinus, sinus), times_s, "extended-tofts", True, False)
    fit = fit_tissue(curves, vif.plasma, times_s, "extended-tofts", vif.delay_s, False, False)
    assert np.median(np.abs(fit.ktrans / truth[:, 0] - 1)) < 0.1
