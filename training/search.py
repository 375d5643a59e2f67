"""A Bayesian search for depth, width and learning rate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from ECONIBLib.core.errors import InputError
from training.config import Config
from training.data.examples import Example
from training.trainer import train_network

TRIAL_EPOCHS = 2


def search_hyperparameters(
    config: Config, examples: list[Example], validation: list[Example], run_directory: Path, log: Callable[[str], None]
) -> Config:
    """The config whose training error is least after two epochs, as in the noise-robustness study.

    Depth runs from half the config's to a quarter more, and width from half to one and a half.
    """
    layer_count = len(config.widths)

    def create_config(depth: int, width: float, learning_rate: float) -> Config:
        widths = np.interp(np.linspace(0, layer_count - 1, depth), np.arange(layer_count), config.widths) * width
        return replace(config, widths=np.ceil(widths).astype(int).tolist(), learning_rate=learning_rate)

    def run_trial(trial: Any) -> float:
        trial_config = create_config(
            trial.suggest_int("depth", max(layer_count // 2, 1), layer_count + layer_count // 4),
            trial.suggest_float("width", 0.5, 1.5),
            trial.suggest_float("learning_rate", config.learning_rate / 10, config.learning_rate * 10, log=True),
        )
        log(f"Trial {trial.number + 1}: widths {trial_config.widths}, learning rate {trial_config.learning_rate:.2g}")
        short_config = replace(trial_config, epochs=TRIAL_EPOCHS, minutes=config.minutes / config.search_trials)
        return train_network(short_config, examples, validation, run_directory / f"trial-{trial.number + 1}", log)[
            1
        ].epochs[-1]["loss"]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    run_directory.mkdir(parents=True, exist_ok=True)
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(run_directory / "search.log"))
    )
    study = optuna.create_study(storage=storage, study_name="search", load_if_exists=True)
    completed_count = len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]))
    study.sampler = optuna.samplers.TPESampler(
        seed=config.seed + completed_count, n_startup_trials=config.search_trials // 3 + 1
    )
    study.optimize(run_trial, max(config.search_trials - completed_count, 0), catch=InputError)  # a trial may diverge
    return create_config(**study.best_params)
