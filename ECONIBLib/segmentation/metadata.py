"""The metadata of an ONNX file, by which one inference path runs every network."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ECONIBLib.imaging.grid import Grid, Volume

METADATA_KEY = "econib"
# The keys are part of the file format; the fields of `ModelMetadata` are not.
FIELD_BY_KEY = {
    "channels": "channels",
    "needs_one_of": "needs_one_of",
    "outputs": "outputs",
    "spacing_mm": "spacing_mm",
    "size_multiple": "size_multiple",
    "normalisation": "normalization",
    "cleanup": "postprocessing",
    "classes": "classes",
    "tile": "tile",
    "overlap": "overlap",
    "mirror": "uses_mirroring",
    "fine_mm": "refinement_spacing_mm",
    "whole_above": "whole_threshold",
    "lowest_snr": "min_snr",
    "mean_and_std": "mean_and_std",
    "strip_skull": "strip_skull",
    "n4": "n4",
    "template": "template",
}
LEVEL_AND_SPREAD, Z_SCORE = "level-and-spread", "z-score"


@dataclass(frozen=True)
class ModelMetadata:
    """The network takes (1, channels, k, j, i) and gives each output's probabilities. Triples are (k, j, i)."""

    channels: list[str]
    needs_one_of: list[str]  # if empty, every channel is needed
    outputs: list[str]  # whole; then any of core, enhancing, brain and cavity, or the names of `classes`
    spacing_mm: list[float]
    size_multiple: list[int]
    normalization: str
    postprocessing: str  # sure: keep all lesions and mark uncertain ones; size: drop small ones, as the papers do
    classes: dict[str, int] = field(default_factory=dict)  # outputs that exclude each other, with their labels
    tile: list[int] = field(default_factory=lambda: [0, 0, 0])  # 0 takes an axis whole
    overlap: float = 0.0  # of neighbouring tiles
    uses_mirroring: bool = False  # test-time augmentation: a mirrored pass around the tumour
    refinement_spacing_mm: float = 0.0  # of that pass where it gives the subregions; 0 means `spacing_mm`
    whole_threshold: float = 0.5  # the probability at which a lesion's outline is drawn
    min_snr: float = 0.0  # below which the noise study measured a loss of accuracy
    # For z-scores only:
    mean_and_std: list[float] = field(default_factory=lambda: [0.0, 1.0])
    strip_skull: bool = False
    n4: bool = False
    template: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.normalization not in (LEVEL_AND_SPREAD, Z_SCORE) or self.postprocessing not in ("sure", "size"):
            raise ValueError(f"normalisation={self.normalization} or cleanup={self.postprocessing} is unknown")
        if "whole" not in self.outputs or not self.channels or not set(self.classes) <= set(self.outputs):
            raise ValueError(f"channels={self.channels} is empty, or outputs={self.outputs} lacks whole or a class")
        if not 0 < self.whole_threshold < 1:
            raise ValueError(f"whole_above must be a probability in (0, 1), but is {self.whole_threshold}")
        sizes = np.array([self.spacing_mm, self.size_multiple, self.tile], float)
        if sizes.shape != (3, 3) or sizes[:2].min() < 0.2 or sizes.min() < 0 or not 0 <= self.overlap <= 0.9:
            raise ValueError(
                f"spacing_mm, size_multiple and tile must be positive triples and overlap at most 0.9, but are "
                f"{sizes.tolist()} and {self.overlap}"
            )
        if self.uses_mirroring and self.normalization == Z_SCORE:
            raise ValueError(f"mirror=true cannot be combined with normalisation={Z_SCORE}")
        spacing_mm, has_subregions = self.refinement_spacing_mm, {"core", "enhancing"} <= set(self.outputs)
        if spacing_mm and not (self.uses_mirroring and spacing_mm >= 0.2 and has_subregions):
            raise ValueError(f"fine_mm={spacing_mm} must be 0.2 or more, with mirror=true and subregion outputs")

    @property
    def takes_one_channel(self) -> bool:
        """Whether its one input is any of `channels`. A z-scored input has no encoding for a missing channel."""
        return self.normalization == Z_SCORE and bool(self.needs_one_of)

    @property
    def input_channel_count(self) -> int:
        """The size of the input tensor along its channel axis."""
        if self.takes_one_channel:
            return 1
        return len(self.channels) * (2 if self.normalization == LEVEL_AND_SPREAD else 1)

    def to_json(self) -> str:
        """Return the JSON that an ONNX file holds under `METADATA_KEY`."""
        return json.dumps({key: getattr(self, field_name) for key, field_name in FIELD_BY_KEY.items()})

    @classmethod
    def from_json(cls, text: str) -> ModelMetadata:
        """Return the metadata that `to_json` wrote. An unknown or missing key raises ValueError or TypeError."""
        content = dict(json.loads(text))
        if unknown_keys := content.keys() - FIELD_BY_KEY.keys():
            raise ValueError(f"the key {min(unknown_keys)} is unknown")
        return cls(**{FIELD_BY_KEY[key]: value for key, value in content.items()})


def pack_template(template: Volume) -> dict[str, Any]:
    """Return the JSON form of a registration template, in 8 bits, which suffices for registration."""
    voxels = np.clip(template.array / np.percentile(template.array, 99.8) * 255, 0, 255).astype(np.uint8)
    return {
        "shape": template.grid.shape,
        "index_to_lps_mm": template.grid.index_to_lps_mm.tolist(),
        "voxels": base64.b64encode(zlib.compress(voxels.tobytes())).decode(),
    }


def unpack_template(content: dict[str, Any]) -> Volume:
    """Return the template that `pack_template` stored."""
    voxels = np.frombuffer(zlib.decompress(base64.b64decode(content["voxels"])), np.uint8).reshape(content["shape"])
    return Volume(voxels.astype(np.float32), Grid(voxels.shape, np.array(content["index_to_lps_mm"])))
