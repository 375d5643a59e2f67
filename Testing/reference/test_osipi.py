"""Every case of OSIPI's code collection, within OSIPI's tolerances."""

import csv
from itertools import groupby

import numpy as np
import pytest

import ECONIBLib
from Testing.support.shared import get_shared_path

# Column: the field of the fit, and the absolute and relative tolerance.
TOLERANCES = {
    "Ktrans": ("ktrans", 0.005, 0.1),
    "ps": ("ps", 0.005, 0.1),
    "ve": ("ve", 0.05, 0),
    "vp": ("vp", 0.025, 0),
    "fp": ("fp", 5, 0.1),
    "arterial_delay": ("delay_s", 1, 0),
}


def read_cases(pattern):
    rows = []
    for path in sorted(get_shared_path("data/osipi").rglob(pattern)):
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows += csv.DictReader(file)
    assert rows
    return rows


def parse_curve(text):
    return np.array(text.split(), float)


def assert_within_tolerance(fit, row, model):
    for column, (field, absolute, relative) in TOLERANCES.items():
        if column in row:
            actual = getattr(fit, "ktrans" if (model, field) == ("patlak", "ps") else field)[0]
            assert abs(actual - float(row[column])) <= absolute + relative * float(row[column]), (row["label"], column)


@pytest.mark.parametrize("delay_s", [0, 5])
@pytest.mark.parametrize("model", ["tofts", "extended-tofts"])
def test_tofts_models_are_within_tolerance(model, delay_s):
    for row in read_cases(f"dce_DRO_data_{model.replace('-', '_')}.csv"):
        times = parse_curve(row["t"])
        tissue = np.interp(times - delay_s, times, parse_curve(row["C"]), left=0)
        plasma = np.interp(times, parse_curve(row["ta"]), parse_curve(row["ca"]))
        assert_within_tolerance(
            ECONIBLib.fit_curves(tissue, plasma, times, model, bool(delay_s)), row | {"arterial_delay": delay_s}, model
        )


@pytest.mark.parametrize("delay_s", [0, 5])
@pytest.mark.parametrize(("name", "model"), [("patlak", "patlak"), ("2cum", "uptake"), ("2cxm", "exchange")])
def test_patlak_and_two_compartment_models_are_within_tolerance(name, model, delay_s):
    for _, group in groupby(read_cases(f"{name}_sd_*_delay_{delay_s}.csv"), lambda row: (row["t"], row["cp_aif"])):
        rows = list(group)
        tissue = [parse_curve(row["C_t"]) for row in rows]
        fit = ECONIBLib.fit_curves(
            tissue, parse_curve(rows[0]["cp_aif"]), parse_curve(rows[0]["t"]), model, bool(delay_s)
        )
        for index, row in enumerate(rows):
            assert_within_tolerance(
                type(fit)(**{name: values[index:] for name, values in vars(fit).items()}), row, model
            )


@pytest.mark.parametrize(
    ("name", "ms_per_tr_unit", "r1_per_s"),
    [
        ("brain", 1000, lambda row: float(row["R1"])),
        ("quiba", 1000, lambda row: 1000 * float(row["R1"])),
        ("prostate", 1, lambda row: 1000 / float(row[" T1 nonlinear"])),
    ],
)
def test_t1_is_within_tolerance(name, ms_per_tr_unit, r1_per_s):
    for row in read_cases(f"t1_{name}_data.csv"):
        actual = (
            1000
            / ECONIBLib.fit_t1_ms(
                parse_curve(row["s"]), parse_curve(row["FA"]), parse_curve(row["TR"]) * ms_per_tr_unit
            )[0]
        )
        assert abs(actual - r1_per_s(row)) <= 0.05 + 0.05 * r1_per_s(row), row["label"]


def test_concentration_is_within_tolerance():
    for row in read_cases("SI2Conc_data.csv"):
        signal = parse_curve(row["s"])
        actual = ECONIBLib.concentration_mM(
            signal,
            signal[1 : int(row["numbaselinepts"])].mean(),
            1000 * float(row["T1base"]),
            tr_ms=1000 * float(row["TR"]),
            flip_angle_deg=float(row["FA"]),
            relaxivity=float(row["r1"]),
        )
        np.testing.assert_allclose(actual, parse_curve(row["conc"]), rtol=1e-5, atol=1e-5)


def test_parker_curve_is_within_tolerance():
    rows = read_cases("Parker*_ref*.csv")
    minutes, delay_s, blood = (np.array([float(row[name]) for row in rows]) for name in ("time", "delay", "Cb"))
    errors = np.abs(ECONIBLib.parker_blood_mM(60 * minutes - delay_s) - blood)
    assert (errors <= np.where(delay_s > 0, 0.1 + 0.1 * blood, 1e-4 + 0.01 * blood)).all()
