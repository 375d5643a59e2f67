"""The first paper's 2D U-Net: blocks of three convolutions, all of one width."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _create_block(channel_count: int, width: int) -> nn.Sequential:
    layers = [nn.Conv2d(input_width, width, 3, padding=1) for input_width in (channel_count, width, width)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))


class SliceUNet(nn.Module):
    """Each axial slice is segmented by itself."""

    def __init__(self, channel_count: int, widths: list[int]) -> None:
        super().__init__()
        self.encode = nn.ModuleList(map(_create_block, [channel_count, *widths], widths))
        self.decode = nn.ModuleList(_create_block(width + below, width) for width, below in pairwise(widths))
        self.head = nn.Conv2d(widths[0], 1, 1)
        nn.init.constant_(self.head.get_parameter("bias"), -3)

    def forward(self, input_channels: Tensor) -> Tensor:
        """Return the logits, (batch, outputs, k, j, i), for (batch, channels, k, j, i)."""
        batch, channels, slices, rows, columns = input_channels.shape
        flat = input_channels.transpose(1, 2).reshape(-1, channels, rows, columns)
        levels = [self.encode[0](flat)]
        for encode in self.encode[1:]:
            levels.append(encode(functional.max_pool2d(levels[-1], 2)))
        features = levels.pop()
        for decode in self.decode[::-1]:
            features = decode(torch.cat([functional.interpolate(features, scale_factor=2.0), levels.pop()], 1))
        logits: Tensor = self.head(features).reshape(batch, 1, slices, rows, columns)
        return logits
