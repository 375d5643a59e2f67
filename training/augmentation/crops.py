"""The patch samplers of the three papers."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ECONIBLib.imaging.grid import Array
from ECONIBLib.segmentation.metadata import ModelMetadata
from training.augmentation.fields import create_device_cache, create_sampling_grid, sample_volumes
from training.config import Config
from training.data.examples import Example

MAX_CENTER_COUNT = 20_000  # that are kept for each case and class


class CropSampler(ABC):
    """Draws patches around centres from per-example masks."""

    def __init__(self, examples: list[Example], config: Config, metadata: ModelMetadata) -> None:
        self.examples, self.config, self.metadata = examples, config, metadata
        self.get_tensors = create_device_cache(examples)
        self.patch_centers = {
            example: [_subsample_indices(mask) for mask in self.list_center_masks(example) if mask.any()]
            for example in examples
        }

    def list_center_masks(self, example: Example) -> list[Array]:
        """Return boolean masks, shape (k, j, i), each of which supplies a patch centre equally often."""
        return [example.targets["whole"] > 0.5]

    @abstractmethod
    def position_patch(self, random: np.random.Generator, center: Array, extent: Array) -> tuple[Array, Array]:
        """Return a patch's centre and its axes, in the case's voxels."""

    def is_trainable(self, target: Tensor) -> bool:
        """Return whether an output with this `target` contributes to the loss."""
        return True

    def draw(self, random: np.random.Generator) -> tuple[Tensor, Tensor, list[bool]]:
        """Return one patch; see `Sampler.draw`."""
        example, shape = self.examples[random.integers(len(self.examples))], tuple(self.config.patch)
        extent, pools = np.array(example.targets["whole"].shape), self.patch_centers[example]
        center = random.choice(pools[random.integers(len(pools))]) if pools else extent // 2
        center, axes = self.position_patch(random, center, extent)
        points = create_sampling_grid(shape, axes, np.round(center) + (np.array(shape) + 1) % 2 / 2)
        scans, labels = self.get_tensors(example)
        channels = [random.choice(list(scans))] if self.metadata.takes_one_channel else self.metadata.channels
        images = sample_volumes({name: scans[name] for name in channels}, points, "border")
        targets = sample_volumes(labels, points)
        outputs = self.metadata.outputs
        is_labeled = [name in targets and self.is_trainable(targets[name]) for name in outputs]
        input_channels, blank = list(images.values()), torch.zeros_like(targets["whole"])
        return torch.stack(input_channels), torch.stack([targets.get(name, blank) for name in outputs]), is_labeled


class SliceSampler(CropSampler):
    """Any axial slice, as it is. A patch that is smaller than the slice is a crop, near the tumour half the time."""

    def position_patch(self, random: np.random.Generator, center: Array, extent: Array) -> tuple[Array, Array]:
        """Return the centre of a random slice, or of a crop that lies within one."""
        patch = np.array(self.config.patch)
        margin = np.minimum(patch // 2, extent // 2)
        is_near_tumor = (patch[1:] < extent[1:]).any() and random.random() < 0.5
        center = center + random.uniform(-0.4, 0.4, 3) * patch if is_near_tumor else random.integers(extent)
        return np.clip(center, margin, extent - margin), np.eye(3)


class OverlappingSampler(CropSampler):
    """Patches that overlap by three quarters and hold tumour: flipped, turned, and at times from a 128³ copy."""

    def position_patch(self, random: np.random.Generator, center: Array, extent: Array) -> tuple[Array, Array]:
        """Return a centre on the stride, with randomly transformed axes."""
        stride = np.array(self.config.patch) // 4
        center = (center // stride + random.integers(-1, 3, 3)) * stride
        rotation = Rotation.from_rotvec([random.uniform(-20, 20) * (random.random() < 0.5), 0, 0], degrees=True)
        zoom = np.array([155, 240, 240]) / 128 if random.random() < 0.1 else 1
        return center, rotation.as_matrix() * zoom * [1, *random.choice([-1, 1], 2)]

    def is_trainable(self, target: Tensor) -> bool:
        """Each network learns from the patches that hold its own region."""
        return bool(target.any())


class BalancedSampler(CropSampler):
    """The centre is of the background or of each class equally often. Three in four are turned in the plane."""

    def list_center_masks(self, example: Example) -> list[Array]:
        """Return the background and each class."""
        classes = [example.targets[name] > 0.5 for name in self.metadata.classes if name in example.targets]
        return [example.targets["whole"] < 0.5, *classes]

    def position_patch(self, random: np.random.Generator, center: Array, extent: Array) -> tuple[Array, Array]:
        """Return `center`, with axes that are usually rotated in the plane."""
        angle = random.uniform(0, 360) * (random.random() < 0.75)
        return center, Rotation.from_rotvec([angle, 0, 0], degrees=True).as_matrix()


def _subsample_indices(mask: Array) -> Array:
    voxels = np.flatnonzero(mask)
    return np.transpose(np.unravel_index(voxels[:: len(voxels) // MAX_CENTER_COUNT + 1], mask.shape))
