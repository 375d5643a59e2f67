"""Each recipe: its network, its patch sampler, and the metadata of its ONNX file.

Every network takes (batch, channels, k, j, i) and gives a logit for each of its outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ECONIBLib.core.errors import InputError
from ECONIBLib.imaging.files import read_volume
from ECONIBLib.segmentation.metadata import LEVEL_AND_SPREAD, Z_SCORE, ModelMetadata, pack_template
from ECONIBLib.segmentation.preprocessing import resample_isotropic
from training.augmentation.crops import BalancedSampler, OverlappingSampler, SliceSampler
from training.augmentation.patches import CHANNELS, OUTPUTS, PatchSampler
from training.config import Config
from training.data.examples import Example
from training.networks.deepmedic import CONTEXT_STRIDE, DeepMedic
from training.networks.dense import DenseTriple
from training.networks.slices import SliceUNet
from training.networks.unet import UNet


class Sampler(Protocol):
    """Draws training patches."""

    def draw(self, random: np.random.Generator) -> tuple[Tensor, Tensor, list[bool]]:
        """Return a patch's input, (channels, k, j, i), its targets, (outputs, k, j, i), and which are labelled."""


@dataclass(frozen=True)
class Recipe:
    """All that differs between the recipes."""

    metadata: ModelMetadata
    network: Callable[[], nn.Module]
    sampler: Callable[[list[Example], Config, ModelMetadata], Sampler]
    optimizer: Callable[..., torch.optim.Optimizer] | None  # None is Muon
    stride: int = 1  # of the coarsest feature map, where the input need not be a multiple of it


def build_recipe(config: Config) -> Recipe:
    """Return the recipe that `config` names, or raise InputError if its sizes do not suit it."""
    widths, channel_count, size_multiple = config.widths, len(config.channels), 2 ** (len(config.widths) - 1)
    if bool(config.classes) != (config.recipe == "deepmedic"):
        raise InputError("The recipe deepmedic needs `classes`, and no other takes them. Correct the config.")
    if config.any_channel and config.recipe != "slices":
        raise InputError("any_channel is for the recipe slices, not {recipe}. Remove it.", recipe=config.recipe)
    create_network: Callable[[], nn.Module]
    match config.recipe:
        case "shipped":
            if config.channels != list(CHANNELS) or len(set(config.spacing_mm)) > 1:
                raise InputError("The recipe shipped takes {channels} and equal spacings.", channels=list(CHANNELS))
            sizes = config.spacing_mm, [1, 1, 1]
            metadata = ModelMetadata(config.channels, ["t2", "flair"], list(OUTPUTS), *sizes, LEVEL_AND_SPREAD, "sure")
            # The threshold is the best on the validation patients.
            metadata = replace(metadata, uses_mirroring=True, whole_threshold=0.4, refinement_spacing_mm=config.fine_mm)
            create_network = partial(UNet, metadata.input_channel_count, len(OUTPUTS), widths)
            recipe = Recipe(metadata, create_network, PatchSampler, None, size_multiple)
        case "slices":
            metadata = _create_paper_metadata(config, ["whole"], [1, size_multiple, size_multiple], tile=[4, 0, 0])
            metadata = replace(metadata, needs_one_of=config.channels if config.any_channel else [])
            create_network = partial(SliceUNet, metadata.input_channel_count, widths)
            recipe = Recipe(metadata, create_network, SliceSampler, torch.optim.NAdam)
        case "dense":
            metadata = _create_paper_metadata(
                config, ["whole", "core", "enhancing"], [8, 8, 8], tile=config.patch, overlap=config.overlap
            )
            recipe = Recipe(
                metadata,
                lambda: DenseTriple(channel_count, widths[0], widths[-1]),
                OverlappingSampler,
                torch.optim.Adam,
            )
        case "deepmedic":
            tiles = {"tile": [4 * config.patch[0], *config.patch[1:]], "overlap": config.overlap}
            outputs = ["whole", *config.classes]
            metadata = _create_paper_metadata(
                config, outputs, list(CONTEXT_STRIDE), classes=config.classes, mean_and_std=[0.25, 0.25], **tiles
            )
            recipe = Recipe(
                metadata, lambda: DeepMedic(channel_count, len(outputs), widths), BalancedSampler, torch.optim.Adam
            )
        case _:
            raise InputError(
                "There is no recipe '{recipe}'. Choose from shipped, slices, dense, deepmedic.", recipe=config.recipe
            )
    if any(size % multiple for size, multiple in zip(config.patch, metadata.size_multiple, strict=True)):
        raise InputError(
            "The patch {patch} is no multiple of {size_multiple}, as this network needs.",
            patch=config.patch,
            size_multiple=metadata.size_multiple,
        )
    return replace(recipe, optimizer=None) if config.muon else recipe


def _create_paper_metadata(config: Config, outputs: list[str], multiple: list[int], **fields: Any) -> ModelMetadata:
    template = pack_template(resample_isotropic(read_volume(Path(config.template)), 2.5)) if config.template else None
    fields |= {"strip_skull": config.strip_skull, "n4": config.n4, "template": template}
    return ModelMetadata(config.channels, [], outputs, config.spacing_mm, multiple, Z_SCORE, "size", **fields)
