"""Fit tissue curves, and report which parameters the data determine."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.kinetic_models import TOFTS, KineticModel, get_candidate_models
from ECONIBLib.core.parallel import get_cpu_count, map_in_threads, split_into_blocks
from ECONIBLib.imaging.grid import Array
from ECONIBLib.perfusion.bolus import check_times
from ECONIBLib.perfusion.kinetics.classification import classify_fits
from ECONIBLib.perfusion.kinetics.models import Terms
from ECONIBLib.perfusion.kinetics.solver import ModelSolver, Solution, compute_squared_norms
from ECONIBLib.perfusion.kinetics.status import Status
from ECONIBLib.perfusion.kinetics.uncertainty import compute_standard_errors
from ECONIBLib.perfusion.vif.curves import PlasmaCurve, SampledPlasmaCurve

MAX_BLOCK_CURVE_COUNT, MAX_BLOCK_SAMPLE_COUNT = 65_536, 4_000_000
MIN_THREAD_CURVE_COUNT = 8192  # for a model without iterations; fewer do not repay the start of a thread


@dataclass(frozen=True, eq=False)
class KineticFit:
    """One value for each curve, shape (n,). NaN where the model lacks a parameter or the data do not determine it."""

    ktrans: Array  # 1/min
    kep: Array  # 1/min
    ve: Array
    vp: Array
    fp: Array  # ml/100 ml/min
    ps: Array  # 1/min
    delay_s: Array  # positive when the tissue is later than the plasma curve
    r_squared: Array
    status: Array  # of `Status`
    model: Array  # `KineticModel.code`
    terms: Array  # (n, 5), in the order of `Terms`, for `compute_tissue_curve`
    ktrans_se: Array  # standard errors, with `errors`
    ve_se: Array
    vp_se: Array


def fit_curves(
    tissue_mM: ArrayLike,
    plasma_mM: ArrayLike,
    times_s: ArrayLike,
    model: str = "extended-tofts",
    fit_delay: bool = False,
    *,
    errors: bool = False,
    frames: ArrayLike | None = None,
) -> KineticFit:
    """Return the bounded least-squares fit of each row of `tissue_mM`, shape (n, t).

    `plasma_mM` is plasma, not whole blood, and is linear between its samples.
    `fit_delay` fits a delay for each row, from −16 to 32 s. `errors` adds standard errors.
    `frames` selects the samples that are fitted; the convolution still uses the whole plasma curve.
    """
    try:
        tissue = np.atleast_2d(tissue_mM)
        tissue = tissue if tissue.dtype.kind == "f" else tissue.astype(float)
        plasma, times = np.asarray(plasma_mM, float), np.asarray(times_s, float)
    except (TypeError, ValueError) as error:
        raise InputError("The curves are not arrays of numbers: {error}", error=error) from error
    if tissue.ndim != 2 or not times.shape == plasma.shape == tissue.shape[1:]:
        raise InputError(
            "tissue_mM is {tissue_shape}, plasma_mM {plasma_shape} and times_s {times_shape}. "
            "Give (n, t), (t,) and (t,).",
            tissue_shape=str(tissue.shape),
            plasma_shape=str(plasma.shape),
            times_shape=str(times.shape),
        )
    check_times(times, "times_s")
    if not np.isfinite(plasma).all() or not plasma.max() > 0:
        raise InputError("plasma_mM has NaN or never rises above zero. Give a curve with a bolus.")
    try:
        frame_indices = slice(None) if frames is None else np.arange(len(times))[np.asarray(frames)]
    except IndexError as error:
        message = "frames must be indices from 0 to {last_index}, or a boolean for each time ({error})."
        raise InputError(message, last_index=len(times) - 1, error=error) from error
    return fit_tissue(
        tissue[:, frame_indices], SampledPlasmaCurve(times, plasma), times[frame_indices], model, 0.0, fit_delay, errors
    )


def fit_tissue(
    tissue_mM: Array,
    plasma: PlasmaCurve,
    times_s: Array,
    model: str,
    delay_s: float,
    fit_delay: bool,
    errors: bool,
    baseline_frames: int = 0,
) -> KineticFit:
    """Return the fit of `tissue_mM`, shape (n, t), as `fit_curves` does, for any plasma curve later by `delay_s`.

    With `baseline_frames`, all samples of a curve share the error of the mean of that many frames.
    """
    candidates, frame_count = get_candidate_models(model), len(times_s)
    min_frame_count = max(candidate.unknown_count for candidate in candidates) + fit_delay + 1
    if frame_count < min_frame_count:
        raise InputError(
            "{frame_count} frames are too few for {model}. It needs {min_frame_count}.",
            frame_count=frame_count,
            model=model,
            min_frame_count=min_frame_count,
        )
    solvers = [ModelSolver(candidate, plasma, times_s) for candidate in candidates]
    dtype = np.float64 if fit_delay else np.result_type(*(solver.dtype for solver in solvers))
    curve_count = len(tissue_mM)
    columns = {field.name: np.full(curve_count, np.nan, np.float32) for field in fields(KineticFit)}
    columns["terms"] = np.full((curve_count, len(Terms._fields)), np.nan, np.float32)
    columns["status"] = np.full(curve_count, Status.UNUSABLE_SIGNAL, np.uint8)
    columns["model"] = np.zeros(curve_count, np.uint8)

    def fit_block(block: slice) -> None:
        with np.errstate(all="ignore"):
            curves = tissue_mM[block].astype(dtype, copy=False)
            squared_norm = compute_squared_norms(curves)
        rows = np.flatnonzero(squared_norm < 1e20)  # false for NaN
        if len(rows) < len(curves):
            curves, squared_norm = curves[rows], squared_norm[rows]
        if not len(rows):
            return
        total_variation = squared_norm - (curves @ np.ones(frame_count, curves.dtype)) ** 2 / frame_count
        best_score = np.full(len(rows), np.inf)
        nested_solutions: dict[KineticModel, Solution] = {}
        for solver in solvers:
            if fit_delay:
                optimum = solver.solve_with_delay(curves, delay_s)
                nested_solutions.clear()  # each model has its own delays
            else:
                optimum = solver.solve(curves, delay_s, squared_norm)
            degrees_of_freedom = frame_count - solver.model.unknown_count - fit_delay
            noise_variance = (optimum.cost + 1e-6 * squared_norm + 1e-30) / degrees_of_freedom
            solution, values = classify_fits(
                solver, optimum, curves, noise_variance, baseline_frames, model != TOFTS.name, nested_solutions
            )
            values["delay_s"] = solution.delay_s
            values["model"] = np.full(len(rows), solver.model.code, np.uint8)
            values["terms"] = np.stack(solution.terms, axis=1)
            values["r_squared"] = 1 - solution.cost / np.where(total_variation > 0, total_variation, np.nan)
            if errors:
                values |= compute_standard_errors(solver, solution, values, fit_delay, baseline_frames)
            selected: Array | slice = slice(None)
            if len(solvers) > 1:  # the Bayesian information criterion
                cost = np.where(values["status"] == Status.FAST_LEAK_OR_VP, optimum.cost, solution.cost)
                score = frame_count * np.log(cost + 1e-6 * squared_norm + 1e-30)
                score += solver.model.unknown_count * np.log(frame_count)
                if solver.model.has_two_compartments:  # without a leak, this is the Tofts model with more unknowns
                    score[np.isin(values["status"], [Status.NO_LEAK, Status.FAST_LEAK_OR_VP])] = np.inf
                selected, best_score = score < best_score, np.minimum(score, best_score)
                values = {field.name: np.full(len(rows), np.nan) for field in fields(KineticFit)} | values
            is_whole_block = len(rows) == block.stop - block.start and len(solvers) == 1
            for name, column in values.items():
                columns[name][block][slice(None) if is_whole_block else rows[selected]] = column[selected]

    max_block_size = min(MAX_BLOCK_CURVE_COUNT, MAX_BLOCK_SAMPLE_COUNT // frame_count)
    is_iterative = fit_delay or any(candidate.second_basis == "convolution" for candidate in candidates)
    thread_count = min(get_cpu_count(), max(curve_count // (2048 if is_iterative else MIN_THREAD_CURVE_COUNT), 1))
    block_count = thread_count * max(math.ceil(curve_count / (thread_count * max_block_size)), 1)
    map_in_threads(fit_block, split_into_blocks(curve_count, max(math.ceil(curve_count / block_count), 1)))
    return KineticFit(**columns)
