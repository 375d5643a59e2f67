"""The second paper's three binary 3D Dense-UNets."""

from __future__ import annotations

import torch
from torch import Tensor, nn

LAYER_COUNT = 5
LEVEL_COUNT = 3  # transitions down, and as many up, round the fourth of seven dense blocks
COMPRESSION = 0.75
DROPOUT = 0.05  # the paper gives no rate


def _create_unit(channel_count: int, filters: int, kernel: int) -> list[nn.Module]:
    return [nn.BatchNorm3d(channel_count), nn.ReLU(), nn.Conv3d(channel_count, filters, kernel, padding=kernel // 2)]


class DenseBlock(nn.Module):
    """A layer that would get more than `stem_width` feature maps reduces them to a quarter beforehand."""

    def __init__(self, channel_count: int, stem_width: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for input_width in range(channel_count, channel_count + LAYER_COUNT * growth, growth):
            reduced = input_width // 4 if input_width > stem_width else input_width
            reduction = _create_unit(input_width, reduced, 1) if input_width > stem_width else []
            self.layers.append(nn.Sequential(*reduction, *_create_unit(reduced, growth, 3), nn.Dropout3d(DROPOUT)))
        self.width = round((channel_count + LAYER_COUNT * growth) * COMPRESSION)
        self.compress = nn.Sequential(*_create_unit(channel_count + LAYER_COUNT * growth, self.width, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Return the output features for (batch, channels, k, j, i)."""
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        compressed: Tensor = self.compress(features)
        return compressed


class DenseUNet(nn.Module):
    """One binary Dense-UNet."""

    def __init__(self, channel_count: int, stem_width: int, growth: int) -> None:
        super().__init__()
        self.stem = nn.Conv3d(channel_count, stem_width, 3, padding=1)
        blocks = [DenseBlock(stem_width, stem_width, growth)]
        self.down, self.up, self.decode = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for _ in range(LEVEL_COUNT):
            width = blocks[-1].width
            self.down.append(nn.Sequential(*_create_unit(width, width, 1), nn.Dropout3d(DROPOUT), nn.MaxPool3d(2)))
            blocks.append(DenseBlock(width, stem_width, growth))
        self.encode, width = nn.ModuleList(blocks), blocks[-1].width
        for skip in blocks[-2::-1]:
            upsampling = nn.ConvTranspose3d(width, stem_width, 2, 2)
            self.up.append(nn.Sequential(nn.BatchNorm3d(width), nn.ReLU(), upsampling, nn.Dropout3d(DROPOUT)))
            self.decode.append(block := DenseBlock(stem_width + skip.width, stem_width, growth))
            width = block.width
        self.head = nn.Conv3d(width, 1, 1)

    def forward(self, input_channels: Tensor) -> Tensor:
        """Return the logits, (batch, outputs, k, j, i), for (batch, channels, k, j, i)."""
        levels = [self.encode[0](self.stem(input_channels))]
        for down, encode in zip(self.down, self.encode[1:], strict=True):
            levels.append(encode(down(levels[-1])))
        features = levels.pop()
        for up, decode in zip(self.up, self.decode, strict=True):
            features = decode(torch.cat([up(features), levels.pop()], 1))
        logits: Tensor = self.head(features)
        return logits


class DenseTriple(nn.Module):
    """For the whole tumour, the core and the enhancing part. They share no weight, so each learns alone."""

    def __init__(self, channel_count: int, stem_width: int, growth: int) -> None:
        super().__init__()
        self.networks = nn.ModuleList(DenseUNet(channel_count, stem_width, growth) for _ in range(3))

    def forward(self, input_channels: Tensor) -> Tensor:
        """Return the logits, (batch, outputs, k, j, i), for (batch, channels, k, j, i)."""
        return torch.cat([network(input_channels) for network in self.networks], 1)
