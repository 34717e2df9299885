"""The network of Fig. 2 as it runs on video: an encoder, four decoders and the mixing function."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from masklet.trackers.hevis.config import WEIGHTS, Architecture, Config
from masklet.trackers.hevis.decoder import Decoder
from masklet.trackers.hevis.encoder import Encoder, FrozenNorm

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_APPEARANCE_SIGMA = 0.3


class Maps(NamedTuple):
    """The decoders' outputs for a clip, each of shape (channels, T, H/4, W/4)."""

    embedding: Tensor
    """φ(H): three channels of position (t, y, x), then those of appearance."""
    log_precision: Tensor
    """Σ, as the position decoder gives it for t, y and x. `precision` reads it."""
    spike: Tensor
    """The logit of S: how near a cell's embedding is to the centre of its object."""
    foreground: Tensor
    """The logit of belonging to any object."""
    classes: Tensor
    """The logits of that object's class."""
    appearance: Tensor
    """A, the appearance embedding."""


class Network(nn.Module):
    """The HEVis network. It maps uint8 RGB of shape (T, H, W, 3), with sides divisible by 32, to `Maps`."""

    def __init__(self, architecture: Architecture, num_classes: int) -> None:
        super().__init__()
        self.encoder = Encoder(architecture.backbone, 3, architecture.pyramid, FrozenNorm)
        self.spike = Decoder(architecture, 1)
        self.position = Decoder(architecture, 3 + architecture.appearance + 3)
        self.appearance = Decoder(architecture, architecture.appearance) if architecture.appearance else None
        self.semantic = Decoder(architecture, 1 + num_classes)

    @classmethod
    def load(cls, folder: Path) -> "Network":
        config = Config.read(folder)
        network = cls(config.architecture, len(config.classes))
        network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        return network

    def forward(self, images: Tensor) -> Maps:
        return self.decode(self.encode(images))

    def encode(self, images: Tensor) -> list[Tensor]:
        """Return the four pyramid levels of each frame, as (T, channels, H/s, W/s), the finest first."""
        mean, std = (
            torch.tensor(values, device=images.device)[:, None, None]
            for values in (_IMAGENET_MEAN, _IMAGENET_STD)
        )
        return self.encoder((images.permute(0, 3, 1, 2).float() - mean) / std)

    def decode(self, pyramid: Sequence[Tensor]) -> Maps:
        """Decode the pyramid that `encode` gives for a whole clip."""
        levels = [level.transpose(0, 1)[None] for level in pyramid]
        position, semantic = self.position(levels), self.semantic(levels)
        offsets, log_precision = _bounded(position[:-3]), position[-3:]
        appearance = _bounded(self.appearance(levels)) if self.appearance else offsets[:0]
        embedding = mix(offsets, appearance)
        return Maps(embedding, log_precision, self.spike(levels), semantic[:1], semantic[1:], appearance)


def _bounded(x: Tensor) -> Tensor:
    return torch.tanh(0.25 * x)


def mix(offsets: Tensor, appearance: Tensor) -> Tensor:
    """Return the embedding φ(H) = Ô + [V, ψ(A)] (Eq. 10), or φ(E) = O + V (Eq. 9) if A has no channels.

    ψ is the identity: the flows shape A through their loss alone. V runs from −1 to 1 in time and
    along the frame's short side, and in proportion along its long one.
    """
    frames, height, width = map(int, offsets.shape[1:])
    limits = 1, max(height / width, 1), max(width / height, 1)
    axes = [
        torch.linspace(-limit, limit, count, device=offsets.device)
        for limit, count in zip(limits, (frames, height, width), strict=True)
    ]
    coordinates = torch.stack(torch.meshgrid(axes, indexing="ij"))
    return offsets + (torch.cat([coordinates, appearance]) if len(appearance) else coordinates)


def precision(maps: Maps) -> Tensor:
    """Return the diagonal of Σ⁻¹ for each embedding channel: learned for position, fixed for appearance."""
    learned = 10 * maps.log_precision.clamp(max=10).exp()
    fixed = torch.full_like(maps.embedding, _APPEARANCE_SIGMA**-2)
    return torch.cat([learned, fixed])[: len(fixed)]


def clip_maps(network: Network, pyramids: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Decode the four pyramid levels of each of a clip's frames into the fields of `clustering.ClipMaps`."""
    maps = network.decode([torch.cat(list(pyramids[level::4])) for level in range(4)])
    return maps.embedding, precision(maps), maps.spike.sigmoid(), maps.foreground, maps.classes
