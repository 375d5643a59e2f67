"""A training run's settings, read from a TOML file."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_origin, get_type_hints

from ECONIBLib.core.errors import InputError

CONFIG_DIRECTORY = Path(__file__).parent / "configs"


@dataclass(frozen=True)
class Config:
    """The field names are the keys of the TOML file. Triples are (k, j, i), with k across the axial slices."""

    recipe: str  # shipped, slices, dense or deepmedic
    channels: list[str]
    spacing_mm: list[float]
    widths: list[int]  # filters at each level or layer
    patch: list[int]
    batch: int
    learning_rate: float
    epochs: int
    steps_per_epoch: int  # each epoch ends with a validation
    seed: int = 1
    minutes: float = 0.0  # stop after this much training; 0 is no limit
    patience: int = 0  # stop after this many epochs in which validation Dice gains less than `least_gain`
    least_gain: float = 0.002
    validation_batches: int = 16
    validation_share: float = 0.15  # of the patients
    test_share: float = 0.15
    folds: int = 0  # cross-validate in place of one test set
    most_cases: int = 0  # in each subset, for a trial run
    kinds: list[str] = field(default_factory=list)  # use only the cases of these kinds
    classes: dict[str, int] = field(default_factory=dict)  # deepmedic: each class's label
    overlap: float = 0.25  # of the tiles at inference
    fine_mm: float = 0.0  # shipped: the spacing of the mirrored pass for the subregions; 0 means `spacing_mm`
    cavity_share: float = 0.13  # shipped: of the patches of gliomas without skull, that get a simulated cavity
    head_rate_factor: float = 1.0  # shipped: on the last layer's learning rate; a newly added output needs about 15
    any_channel: bool = False  # slices: one input channel, which takes any one of `channels`
    muon: bool = False  # replace a paper's optimizer by that of `shipped`, which needs far fewer steps
    noise_augmentation: bool = True  # shipped
    strip_skull: bool = False
    n4: bool = False
    template: str = ""  # an image to register to, relative to the config file
    start_from: str = ""  # shipped: an ONNX file of the same widths to continue from, relative to the config file
    search_trials: int = 0  # of a Bayesian search for depth, width and learning rate

    def __post_init__(self) -> None:
        for name, value_type in get_type_hints(Config).items():
            value = getattr(self, name)
            if not isinstance(value, int | float if value_type is float else get_origin(value_type) or value_type):
                raise ValueError(f"{name} is {value!r}, but must be of type {value_type.__name__}")
        sizes = [*self.spacing_mm, *self.widths, *self.patch, self.batch, self.epochs, self.steps_per_epoch]
        if len(self.spacing_mm) != 3 or len(self.patch) != 3 or min(*sizes, self.learning_rate) <= 0:
            raise ValueError("spacing_mm and patch need three numbers, and sizes and rates must be above zero")
        fractions = self.validation_share, self.test_share
        if min(fractions) <= 0 or sum(fractions) >= 1 or self.folds == 1:
            raise ValueError(
                "validation_share and test_share must be positive with a sum under 1, and folds must be 0 or over 1"
            )

    @property
    def steps(self) -> int:
        """The total number of optimizer steps."""
        return self.epochs * self.steps_per_epoch


def read_config(name: str, changes: Sequence[str] = ()) -> Config:
    """Return the config in the file `name`, or that of the recipe `name`. Each of `changes` is a line of TOML."""
    path = Path(name) if Path(name).is_file() else CONFIG_DIRECTORY / f"{name}.toml"
    try:
        values: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig")) | tomllib.loads("\n".join(changes))
        files = {name: values[name] for name in ("template", "start_from") if values.get(name)}
        values |= {name: str((path.parent / file).resolve()) for name, file in files.items()}
        return Config(**values)
    except (OSError, TypeError, ValueError) as error:
        recipe_names = ", ".join(sorted(config_path.stem for config_path in CONFIG_DIRECTORY.iterdir()))
        raise InputError(
            "The config {name} cannot be used: {error}. Start from one of {own}.",
            name=name,
            error=error,
            own=recipe_names,
        ) from error
