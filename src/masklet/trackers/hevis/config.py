"""The config of a trained HEVis model, whose folder holds `config.json` and `model.safetensors`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError, unknown_name_error
from masklet.settings import SAMPLINGS
from masklet.utils.files import atomic_write
from masklet.utils.parsing import error_context, parse_json

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
FORMAT = "masklet-hevis"
VERSION = 2
"""Version 2 adds the sampling `keyframes`. Version 1 reads as it is."""
STRIDE = 4
"""The decoders' maps have a cell for every 4×4 pixels that the network sees."""


@dataclass(frozen=True)
class Backbone:
    """The layout of a ResNet. The defaults are those of ResNet-50."""

    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    width: int = 64


@dataclass(frozen=True)
class Architecture:
    """The layout of the network. The defaults are the paper's."""

    backbone: Backbone = Backbone()
    pyramid: int = 256
    """The channels of each level of the feature pyramid."""
    channels: tuple[int, ...] = (128, 128, 256, 256)
    """The channels of a decoder's branches, at strides 4, 8, 16 and 32."""
    appearance: int = 3
    """D^A, the size of the appearance embedding. At 0 the model goes by position alone (Eq. 9)."""
    frames: int = 8
    """T, the number of frames in a clip."""

    def to_json(self) -> dict[str, Any]:
        """Return the architecture as a model's config stores it. The keys are part of that format."""
        backbone = self.backbone
        return {
            "backbone": {
                "blocks": backbone.blocks,
                "bottleneck": backbone.bottleneck,
                "width": backbone.width,
            },
            "pyramid": self.pyramid,
            "channels": self.channels,
            "appearance": self.appearance,
            "frames": self.frames,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        backbone = fields["backbone"]
        return cls(
            backbone=Backbone(tuple(backbone["blocks"]), backbone["bottleneck"], backbone["width"]),
            pyramid=fields["pyramid"],
            channels=tuple(fields["channels"]),
            appearance=fields["appearance"],
            frames=fields["frames"],
        )


@dataclass(frozen=True)
class Config:
    """The contents of `config.json`: what the network is, and how it is run by default."""

    classes: tuple[str, ...]
    architecture: Architecture
    size: int
    """The short side, in pixels, at which the network was trained to see a frame."""
    overlap: int
    """How many frames a densely sampled clip shares with the previous one."""
    sampling: str
    multi_scale: bool
    training: dict[str, Any]
    """The settings and the last scores of the training. Inference does not read them."""

    def __post_init__(self) -> None:
        frames = self.architecture.frames
        if self.sampling not in SAMPLINGS:
            raise unknown_name_error("sampling", self.sampling, SAMPLINGS)
        if list(map(type, (frames, self.size, self.overlap, self.multi_scale))) != [int, int, int, bool]:
            raise MaskletError(
                "frames, size and overlap must be whole numbers, and multi_scale true or false"
            )
        if not 0 < self.overlap < frames:
            raise MaskletError(f"clips of {frames} frames cannot overlap by {self.overlap}")

    @classmethod
    def read(cls, folder: Path) -> "Config":
        """Read the config in a model's folder. If it is missing or invalid, raise `MaskletError`."""
        if not (path := folder / CONFIG).is_file():
            cause = (
                f"it has no {CONFIG}, as when training is unfinished" if folder.is_dir() else "no such folder"
            )
            raise MaskletError(f"{folder} is not a model: {cause}")
        with error_context(path):
            fields = parse_json(path.read_bytes())
            if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
                raise ValueError("it is not of a model that masklet trained")
            if (version := fields.pop("version")) > VERSION:
                raise ValueError(f"it has format version {version}: it needs a newer masklet")
            config = cls(
                classes=tuple(fields.pop("classes")),
                architecture=Architecture.from_json(fields.pop("architecture")),
                size=fields.pop("size"),
                overlap=fields.pop("overlap"),
                sampling=fields.pop("sampling"),
                multi_scale=fields.pop("multi_scale"),
                training=fields.pop("training"),
            )
            if fields:
                raise ValueError(f"it has an unknown key, {next(iter(fields))!r}")
            return config

    def write(self, folder: Path) -> None:
        """Write `config.json`. Call this last, since that file marks the folder as a finished model."""
        document = {
            "format": FORMAT,
            "version": VERSION,
            "classes": self.classes,
            "architecture": self.architecture.to_json(),
            "size": self.size,
            "overlap": self.overlap,
            "sampling": self.sampling,
            "multi_scale": self.multi_scale,
            "training": self.training,
        }
        with atomic_write(folder / CONFIG) as scratch:
            scratch.write_text(json.dumps(document, indent=1) + "\n", encoding="ascii")
