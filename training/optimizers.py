"""The weight update rules. An updater's `candidate` is the network to validate."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

from training.augmentation.fields import DEVICE
from training.config import Config
from training.recipes import Recipe

IS_CUDA = DEVICE.type == "cuda"
MOMENTUM = 0.95
WARM_UP_STEPS = 100
DECAY_FRACTION = 0.6  # the learning rate falls to zero over this last part of the run
WEIGHT_DECAY = 0.3  # with no normalisation layers, less lets the gains grow until the loss spikes


class FixedRateUpdater:
    """The papers' rule: one optimizer at a constant learning rate."""

    def __init__(self, network: nn.Module, recipe: Recipe, config: Config) -> None:
        assert recipe.optimizer
        self.optimizer = recipe.optimizer(network.parameters(), config.learning_rate, capturable=IS_CUDA)
        self.candidate = network
        self.parts: list[nn.Module | torch.optim.Optimizer] = [network, self.optimizer]

    def update_schedule(self, step: int, budget_fraction: float) -> None:
        """The learning rate is constant."""

    def step(self) -> None:
        """Apply the current gradients."""
        self.optimizer.step()


class MuonEmaUpdater:
    """Muon on the inner kernels, a decaying learning rate, and an exponential moving average (EMA) of the weights."""

    def __init__(self, network: nn.Module, recipe: Recipe, config: Config) -> None:
        self.network, self.config, self.candidate = network, config, copy.deepcopy(network)
        parameters = dict(network.named_parameters())
        kernel_names = [
            name for name in parameters if parameters[name].ndim > 3 and not name.startswith(("stem", "head"))
        ]
        head_parameters = [parameters.pop(name) for name in list(parameters) if name.startswith("head")]
        other_parameters = [parameters[name] for name in parameters if name not in kernel_names]
        # Tensors, so that a CUDA graph reads their current values.
        learning_rate, head_rate, self.ema_weight = (torch.zeros((), device=DEVICE) for _ in range(3))
        self.optimizers: list[torch.optim.Optimizer] = [
            Muon([parameters[name] for name in kernel_names], {"lr": learning_rate}),
            torch.optim.AdamW(other_parameters, learning_rate, weight_decay=0, capturable=IS_CUDA),
            torch.optim.AdamW(head_parameters, head_rate, weight_decay=0, capturable=IS_CUDA),
        ]
        self.parts: list[nn.Module | torch.optim.Optimizer] = [network, self.candidate, *self.optimizers]

    def update_schedule(self, step: int, budget_fraction: float) -> None:
        """Set the rates for `step`. `budget_fraction` is the fraction of the run's steps or minutes that is used."""
        factor = min(step / WARM_UP_STEPS, 1, (1.005 - min(budget_fraction, 1)) / DECAY_FRACTION)
        for optimizer, rate_factor in zip(self.optimizers, (1, 1, self.config.head_rate_factor), strict=True):
            optimizer.param_groups[0]["lr"].fill_(self.config.learning_rate * factor * rate_factor)
        self.ema_weight.fill_(max(0.002, 10 / (step + 9)))

    def step(self) -> None:
        """Apply the clipped gradients, and update the average."""
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        for optimizer in self.optimizers:
            optimizer.step()
        for mean, value in zip(self.candidate.parameters(), self.network.parameters(), strict=True):
            mean.data.lerp_(value.data, self.ema_weight)


class Muon(torch.optim.Optimizer):
    """Momentum whose singular values are brought near one.

    torch's own takes no kernels, and works in bfloat16, which is very slow on a processor that lacks it.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Apply one orthogonalized momentum step to each kernel."""
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - MOMENTUM)
            update = _orthogonalize(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            size = 0.2 * max(update.shape) ** 0.5  # that of AdamW's steps, so that one rate serves both
            kernel.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update.view(kernel.shape).float() * (group["lr"] * size))


def _orthogonalize(matrix: Tensor) -> Tensor:
    """By five Newton-Schulz steps with the coefficients of Jordan et al. (2024)."""
    matrix = matrix / (matrix.square().sum().sqrt() + 1e-7)
    if matrix.is_cuda:
        matrix = matrix.bfloat16()
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
