"""DeepMedic: one pathway at full resolution, and one that sees three times as far."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTEXT_STRIDE = (1, 3, 3)  # the slices are thick already


def _create_layer(channel_count: int, filters: int, kernel: tuple[int, int, int]) -> nn.Sequential:
    padding = (kernel[0] // 2, kernel[1] // 2, kernel[2] // 2)
    return nn.Sequential(
        nn.Conv3d(channel_count, filters, kernel, padding=padding), nn.BatchNorm3d(filters), nn.PReLU()
    )


def _create_pathway(channel_count: int, widths: list[int]) -> nn.Sequential:
    """Every second layer looks across slices, so that eight layers see the nine of a patch."""
    pairs = enumerate(zip([channel_count, *widths], widths, strict=False))
    return nn.Sequential(
        *(_create_layer(input_width, width, (3 if n % 2 else 1, 3, 3)) for n, (input_width, width) in pairs)
    )


class DeepMedic(nn.Module):
    """`outputs` counts the classes and the background, whose complement is returned as the whole tumour."""

    def __init__(self, channel_count: int, outputs: int, widths: list[int]) -> None:
        super().__init__()
        self.detail, self.context = _create_pathway(channel_count, widths), _create_pathway(channel_count, widths)
        hidden = 3 * widths[-1]
        self.classify = nn.Sequential(
            _create_layer(2 * widths[-1], hidden, (1, 1, 1)),
            _create_layer(hidden, hidden, (1, 1, 1)),
            nn.Conv3d(hidden, outputs, 1),
        )
        self.outputs = outputs

    def forward(self, input_channels: Tensor) -> Tensor:
        """Return the logits, (batch, outputs, k, j, i), for (batch, channels, k, j, i)."""
        context = functional.interpolate(
            self.context(functional.avg_pool3d(input_channels, CONTEXT_STRIDE)), scale_factor=CONTEXT_STRIDE
        )
        scores = self.classify(torch.cat([self.detail(input_channels), context], 1)).float()
        # The logit of each softmax probability, so that a sigmoid gives it back.
        other_scores = [torch.cat([scores[:, :n], scores[:, n + 1 :]], 1).logsumexp(1) for n in range(self.outputs)]
        logits = scores - torch.stack(other_scores, 1)
        return torch.cat([-logits[:, :1], logits[:, 1:]], 1)
