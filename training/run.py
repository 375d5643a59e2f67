"""From a config and a directory of cases to scored ONNX files."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parallel import map_in_threads
from ECONIBLib.segmentation.onnx_model import OnnxModel
from training.config import Config
from training.data.cases import Case, Split, split_by_patient
from training.data.examples import Example, load_example
from training.data.layouts import find_cases
from training.evaluation.plots import plot_learning
from training.evaluation.scoring import has_required_channels, score_cases
from training.evaluation.tables import Row, format_score_table, write_rows
from training.export import export_onnx
from training.recipes import build_recipe
from training.search import search_hyperparameters
from training.trainer import train_network

RESUMABLE_SETTINGS = ("epochs", "minutes", "patience", "least_gain")  # when a run is resumed
Logger = Callable[[str], None]


def run_training(config: Config, cases_directory: Path, run_directory: Path, log: Logger = print) -> list[Row]:
    """Train, or resume the run in `run_directory`, and return the test cases' scores."""
    metadata = build_recipe(config).metadata

    def is_selected(case: Case) -> bool:
        is_skull_donor = case.case_type == "clean_t1" and config.recipe == "shipped" and "brain" in case.files
        return (is_skull_donor or has_required_channels(case, metadata)) and case.case_type in (
            config.kinds or [case.case_type]
        )

    splits = [
        {subset: list(filter(is_selected, cases))[: config.most_cases or None] for subset, cases in split.items()}
        for split in split_by_patient(find_cases(cases_directory, config.classes), config)
    ]
    for subset in (subset for split in splits for subset, cases in split.items() if not cases):
        raise InputError(
            "No case with {value} is left for {subset}. Check `channels`, and give more patients.",
            value=", ".join(config.channels),
            subset=subset,
        )
    _prepare_run_directory(run_directory, config, splits)
    rows = []
    for number, split in enumerate(splits, 1):
        directory = run_directory / f"fold-{number}" if config.folds else run_directory
        log(f"{directory}: " + ", ".join(f"{len(cases)} {subset}" for subset, cases in split.items()) + " cases")
        rows += _train_split(config, split, directory, run_directory / "cache", log)
    write_scores(run_directory, rows)
    return rows


def write_scores(directory: Path, rows: list[Row]) -> None:
    """Write scores.csv and scores.md into `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    write_rows(directory / "scores.csv", rows)
    (directory / "scores.md").write_text(format_score_table(rows), encoding="utf-8")


def _train_split(config: Config, split: Split, directory: Path, cache_directory: Path, log: Logger) -> list[Row]:
    metadata = build_recipe(config).metadata
    examples = {
        subset: map_in_threads(lambda case: load_example(case, metadata, cache_directory), cases)
        for subset, cases in split.items()
    }
    _check_distinct(split, examples)
    if config.search_trials:
        config = search_hyperparameters(config, examples["train"], examples["validation"], directory / "search", log)
        log(f"Chosen: widths {config.widths}, learning rate {config.learning_rate:.2g}")
    network, progress = train_network(config, examples["train"], examples["validation"], directory, log)
    write_rows(directory / "learning.csv", progress.epochs)
    plot_learning(directory / "learning.png", progress.epochs)
    difference = export_onnx(network, metadata, directory / "network.onnx")
    log(f"Wrote {directory / 'network.onnx'}, which differs from torch by at most {difference:.1g}")
    return score_cases(OnnxModel(directory / "network.onnx"), split["test"], log)


def _check_distinct(split: Split, examples: dict[str, list[Example]]) -> None:
    seen: dict[str, tuple[str, str]] = {}
    for subset, cases in split.items():
        for case, example in zip(cases, examples[subset], strict=True):
            other_subset, other = seen.setdefault(example.fingerprint, (subset, case.name))
            if other_subset != subset:
                raise InputError(
                    "{other} ({other_side}) and {name} ({subset}) have the very same tumour, so one patient is on both "
                    "sides of the split. Remove one, or give both one patient in cases.csv.",
                    other=other,
                    other_side=other_subset,
                    name=case.name,
                    subset=subset,
                )


def _prepare_run_directory(run_directory: Path, config: Config, splits: list[Split]) -> None:
    """A run resumes only with its own settings and split, or a test case could have been trained on."""
    names = [{subset: [case.name for case in cases] for subset, cases in split.items()} for split in splits]
    content, record_path = asdict(config) | {"splits": names}, run_directory / "run.json"
    if record_path.exists():
        stored = json.loads(record_path.read_bytes())
        if changed := [
            name for name in content if name not in RESUMABLE_SETTINGS and stored.get(name) != content[name]
        ]:
            raise InputError(
                "{run} was started with other {value}. Choose a new directory.",
                run=run_directory,
                value=" and ".join(changed),
            )
    elif run_directory.exists() and any(run_directory.iterdir()):
        raise InputError(
            "{run} holds files that are not a training run. Choose a new or empty directory.", run=run_directory
        )
    run_directory.mkdir(parents=True, exist_ok=True)
    record_path.write_text(json.dumps(content, indent=1))
