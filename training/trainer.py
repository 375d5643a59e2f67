"""The resumable training loop, for every recipe."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ECONIBLib.core.atomic import stage_file
from ECONIBLib.core.errors import InputError
from training.augmentation.fields import DEVICE, copy_to_device
from training.config import Config
from training.cuda_graph import GraphedFunction
from training.data.examples import Example
from training.export import load_weights
from training.optimizers import FixedRateUpdater, MuonEmaUpdater
from training.recipes import Sampler, build_recipe

CHECKPOINT_INTERVAL_S = 60
LOSS_WEIGHTS = {"brain": 0.3, "cavity": 0.5}  # any other output has 1
SPATIAL_AXES = (2, 3, 4)


@dataclass
class TrainingState:
    """What a checkpoint records beside the weights."""

    step: int = 0
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # since the last validation
    epochs: list[dict[str, float]] = field(default_factory=list)  # step, minutes, loss and validation Dice

    def get_budget_fraction(self, config: Config) -> float:
        """Return the used fraction of the steps, or of the minutes if that is larger."""
        return max(self.step / config.steps, self.seconds / 60 / config.minutes if config.minutes else 0)

    def is_budget_exhausted(self, config: Config) -> bool:
        """Return whether the steps or the minutes are used up."""
        return self.get_budget_fraction(config) >= 1

    def should_stop_early(self, config: Config) -> bool:
        """Return whether validation Dice has gained less than `least_gain` in `patience` epochs."""
        dice, patience = [epoch["dice"] for epoch in self.epochs], config.patience
        return 0 < patience < len(dice) and max(dice[-patience:]) < max(dice[:-patience]) + config.least_gain


def train_network(
    config: Config, examples: list[Example], validation: list[Example], run_directory: Path, log: Callable[[str], None]
) -> tuple[nn.Module, TrainingState]:
    """Train, or resume from the checkpoint in `run_directory`.

    Returns the weights that validated best; with Muon, whose rate falls to zero, the last.
    """
    torch.manual_seed(config.seed)
    torch.backends.cudnn.benchmark = True
    recipe = build_recipe(config)
    network = recipe.network().to(DEVICE)
    if config.start_from:
        load_weights(network, Path(config.start_from))
    for parameter in (parameter for parameter in network.parameters() if parameter.ndim > 3):
        parameter.data = _convert_to_channels_last(parameter.data)
    updater = (FixedRateUpdater if recipe.optimizer else MuonEmaUpdater)(network, recipe, config)
    best_network = copy.deepcopy(network) if recipe.optimizer else updater.candidate
    parts, checkpoint, progress = [*updater.parts, best_network], run_directory / "checkpoint.pt", TrainingState()
    if checkpoint.exists():
        stored, states = torch.load(checkpoint, map_location=DEVICE)
        progress = TrainingState(**stored)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    if progress.is_budget_exhausted(config) or progress.should_stop_early(config):
        return best_network, progress

    uses_bfloat16 = _supports_bfloat16(config.patch, [recipe.stride * size for size in recipe.metadata.size_multiple])

    def forward(model: nn.Module, input_channels: Tensor) -> Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=uses_bfloat16, cache_enabled=False):
            logits: Tensor = model(_convert_to_channels_last(input_channels))
        return logits.float().contiguous()

    sampler, validation_sampler = (recipe.sampler(cases, config, recipe.metadata) for cases in (examples, validation))
    weights = copy_to_device([LOSS_WEIGHTS.get(name, 1.0) for name in recipe.metadata.outputs])

    def run_step(input_channels: Tensor, targets: Tensor, is_labeled: Tensor) -> Tensor:
        network.zero_grad()
        loss = _compute_loss(forward(network, input_channels), targets, is_labeled * weights)
        torch.autograd.backward(loss)
        updater.step()
        return loss.detach()

    step_function = GraphedFunction(run_step) if DEVICE.type == "cuda" else run_step
    network.train()
    step_start_s = last_save_s = time.monotonic()
    losses = []  # reading each as it comes would leave a GPU idle
    for input_channels, targets, is_labeled in _iter_batches(
        sampler, config, range(progress.step + 1, config.steps + 1)
    ):
        progress.step += 1
        torch.manual_seed(config.seed + progress.step)  # so that dropout resumes too
        updater.update_schedule(progress.step, progress.get_budget_fraction(config))
        losses.append(step_function(input_channels, targets, is_labeled))
        progress.seconds += time.monotonic() - step_start_s
        step_start_s = time.monotonic()
        ends_epoch = progress.step % config.steps_per_epoch == 0 or progress.is_budget_exhausted(config)
        if not ends_epoch and step_start_s < last_save_s + CHECKPOINT_INTERVAL_S:
            continue

        progress.losses, losses = progress.losses + torch.stack(losses).tolist(), []
        if not np.isfinite(progress.losses).all():
            raise InputError("The loss is no longer a number at step {step}. Lower learning_rate.", step=progress.step)
        if ends_epoch:
            batches = _iter_batches(validation_sampler, config, range(config.validation_batches))
            dice = _compute_validation_dice(
                lambda input_channels: forward(updater.candidate.eval(), input_channels), batches
            )
            network.train()
            if dice >= max((epoch["dice"] for epoch in progress.epochs), default=0):
                best_network.load_state_dict(updater.candidate.state_dict())
            epoch = {"step": progress.step, "minutes": progress.seconds / 60, "loss": float(np.mean(progress.losses))}
            progress.epochs, progress.losses = [*progress.epochs, epoch | {"dice": dice}], []
            log(
                "step {step}, {minutes:.1f} min: loss {loss:.3f}, validation Dice {dice:.3f}".format(**epoch, dice=dice)
            )
        with stage_file(checkpoint) as staged_path:
            torch.save((asdict(progress), [part.state_dict() for part in parts]), staged_path)
        if progress.is_budget_exhausted(config) or progress.should_stop_early(config):
            break
        step_start_s = last_save_s = time.monotonic()
    return best_network, progress


def _supports_bfloat16(patch: list[int], multiple: list[int]) -> bool:
    """On the CPU, torch 2.13's bfloat16 gradients are wrong where a feature map is narrower than its kernel."""
    if DEVICE.type == "cuda":
        return bool(torch.cuda.is_bf16_supported())
    narrowest = min(size // step for size, step in zip(patch, multiple, strict=True) if size > 1)
    return bool(narrowest >= 3 and torch.cpu.get_capabilities().get("avx512_bf16"))


def _convert_to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last_3d if tensor.ndim == 5 else torch.channels_last)


def _iter_batches(sampler: Sampler, config: Config, steps: range) -> Iterator[list[Tensor]]:
    for step in steps:
        patches = (sampler.draw(np.random.default_rng([config.seed, step, n])) for n in range(config.batch))
        input_channels, targets, is_labeled = zip(*patches, strict=True)
        yield [torch.stack(input_channels), torch.stack(targets), copy_to_device(is_labeled)]


def _compute_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross entropy and soft Dice. `weights` is zero for the outputs whose truth a patch lacks."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    probabilities = torch.sigmoid(logits)
    # With squares, the optimum is the true fraction of a boundary voxel; the constant stabilizes empty patches.
    dice = ((probabilities - targets) ** 2).sum(SPATIAL_AXES) / (
        (probabilities**2 + targets**2).sum(SPATIAL_AXES) + 200
    )
    return ((2 * entropy.mean(SPATIAL_AXES) + dice) * weights).sum(1).mean()


@torch.no_grad()
def _compute_validation_dice(forward: Callable[[Tensor], Tensor], batches: Iterable[list[Tensor]]) -> float:
    """The whole tumour's Dice, pooled over the same patches each time."""
    overlap = size = 0
    for input_channels, targets, _ in batches:
        prediction, truth = forward(input_channels)[:, 0] > 0, targets[:, 0] > 0.5
        overlap, size = overlap + int((prediction & truth).sum()), size + int(prediction.sum() + truth.sum())
    return 2 * overlap / max(size, 1)
