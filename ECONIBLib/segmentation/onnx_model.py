"""Run an ONNX network, on CUDA where that works."""

from __future__ import annotations

import ctypes
import hashlib
import io
import os
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ECONIBLib.core.errors import InputError
from ECONIBLib.core.parallel import get_cpu_count
from ECONIBLib.core.resources import RESOURCE_DIRECTORY
from ECONIBLib.imaging.grid import Array
from ECONIBLib.segmentation.metadata import METADATA_KEY, ModelMetadata

SHIPPED_MODEL_PATH = RESOURCE_DIRECTORY / "Models" / "glioma.onnx"
PAPER_MODEL_PATH = RESOURCE_DIRECTORY / "Models" / "paper.onnx"


class OnnxModel:
    """An inference session with the file's `metadata` and `sha256`."""

    def __init__(self, path: Path = SHIPPED_MODEL_PATH) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; nothing leaves the user's machine
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(4)
        self._runtime = onnxruntime
        try:
            self._model = path.read_bytes()
            has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers() and _has_cuda_driver()
            self._session = self._create_session(has_cuda)
        except Exception as error:  # onnxruntime's errors share no other base
            raise InputError(
                "{path} is not a usable ONNX network ({error}). Give another {--network}.", path=path, error=error
            ) from error
        self.sha256 = hashlib.sha256(self._model).hexdigest()
        properties = self._session.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in properties:
            raise InputError(
                "{path} lacks ECONIB's metadata, which states its channels, spacing, normalisation and outputs. "
                "Export it with ECONIB's training command.",
                path=path,
            )
        try:
            self.metadata = ModelMetadata.from_json(properties[METADATA_KEY])
        except (TypeError, ValueError) as error:
            raise InputError(
                "{path} has metadata that this version cannot use ({error}). Update ECONIB.", path=path, error=error
            ) from error

    @property
    def device(self) -> str:
        """`CUDA` or `CPU`."""
        return "CUDA" if self._session.get_providers()[0].startswith("CUDA") else "CPU"

    def run(self, input_channels: Array) -> dict[str, Array]:
        """Return each output's probabilities, (k, j, i), for (channels, k, j, i). Overlapping tiles are blended."""
        metadata, shape = self.metadata, input_channels.shape[1:]
        tile_slices = [
            _split_axis(size, tile, metadata.overlap) for size, tile in zip(shape, metadata.tile, strict=True)
        ]
        if all(len(axis_slices) == 1 for axis_slices in tile_slices):
            return dict(zip(metadata.outputs, self._run_tile(input_channels), strict=True))
        total, weight = np.zeros((len(metadata.outputs), *shape), np.float32), np.full(shape, 1e-9, np.float32)
        for box in product(*tile_slices):
            tile = input_channels[:, *box]
            if np.ptp(tile, axis=(1, 2, 3)).any():  # a constant tile is background
                k, j, i = np.ix_(*(np.bartlett(size + 2)[1:-1].astype(np.float32) for size in tile.shape[1:]))
                total[:, *box] += self._run_tile(tile) * (k * j * i)
                weight[box] += k * j * i
        return dict(zip(metadata.outputs, total / weight, strict=True))

    def _run_tile(self, input_channels: Array) -> Array:
        shape = input_channels.shape[1:]
        padding = [(0, -size % multiple) for size, multiple in zip(shape, self.metadata.size_multiple, strict=True)]
        if any(after for _, after in padding):
            input_channels = np.pad(input_channels, [(0, 0), *padding], "edge")
        feed = {self._session.get_inputs()[0].name: np.ascontiguousarray(input_channels)[None]}
        # Within a run the arena saves page faults; afterwards it would keep the peak for the rest of the analysis.
        options = self._runtime.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        try:
            (probabilities,) = self._session.run(None, feed, options)
        except Exception:
            if self.device == "CPU":
                raise
            self._session = self._create_session(cuda=False)  # a missing cuDNN or a full card shows only now
            (probabilities,) = self._session.run(None, feed, options)
        return np.array(probabilities[0, :, *map(slice, shape)])

    def _create_session(self, cuda: bool) -> Any:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = get_cpu_count()
        options.enable_mem_pattern = False  # planning repays only runs of one shape
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = ["CPUExecutionProvider"]
        if cuda:
            with redirect_stdout(io.StringIO()):  # without CUDA it prints advice; `device` says what is used
                self._runtime.preload_dlls()
                return self._runtime.InferenceSession(
                    self._model, options, [("CUDAExecutionProvider", {"use_tf32": "0"}), *providers]
                )
        return self._runtime.InferenceSession(self._model, options, providers)


_preloaded_models: dict[Path, OnnxModel] = {}


def preload_model(path: Path = SHIPPED_MODEL_PATH) -> None:
    """Create the session that the next `open_model` of `path` returns."""
    _preloaded_models[path] = OnnxModel(path)


def open_model(path: Path) -> OnnxModel:
    """Return the preloaded network at `path`, which is then no longer retained, or else a new one."""
    return _preloaded_models.pop(path, None) or OnnxModel(path)


def _has_cuda_driver() -> bool:
    """Without a driver CUDA cannot work, and loading its libraries would take 0.2 s and 250 MB."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _split_axis(size: int, tile: int, overlap: float) -> list[slice]:
    if not 0 < tile < size:
        return [slice(None)]
    count = int(np.ceil((size - tile) / max(tile * (1 - overlap), 1))) + 1
    return [slice(start, start + tile) for start in np.linspace(0, size - tile, count).round().astype(int)]
