"""Replay a training step as one CUDA graph. Launching its kernels from Python takes longer than running them."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_CALL_COUNT = 3  # cuDNN chooses its algorithms, and the optimizers allocate their state


class GraphedFunction:
    """Wraps a function of CUDA tensors whose shapes never change and which never synchronizes with the host."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function, self.call_count = function, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.call_count += 1
        if self.call_count <= WARM_UP_CALL_COUNT:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                output = self.function(*inputs)
            torch.cuda.synchronize()
            return output
        if self.call_count == WARM_UP_CALL_COUNT + 1:
            self.static_inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.static_output = self.function(*self.static_inputs)
        for static_input, tensor in zip(self.static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self.graph.replay()
        return self.static_output.clone()
