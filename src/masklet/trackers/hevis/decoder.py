"""The "vanilla decoder" of §3.3, which is STEm-Seg's (Athar et al., 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from masklet.trackers.hevis.config import Architecture
from masklet.trackers.hevis.encoder import group_norm


class Decoder(nn.Module):
    """A 3-D decoder that pools each pyramid level in time, then merges the levels, coarse to fine.

    Levels are (1, pyramid, T, H/s, W/s), the finest first. The result is (outputs, T, H/4, W/4).
    """

    def __init__(self, architecture: Architecture, outputs: int) -> None:
        super().__init__()
        widths = architecture.channels
        halvings = architecture.frames.bit_length() - 2  # two frames are always left
        self.branches = nn.ModuleList(
            _branch(architecture.pyramid, width, units=max(level, 1), pools=min(level, halvings))
            for level, width in enumerate(widths)
        )
        self.mixers = nn.ModuleList(
            nn.Conv3d(widths[level + 1] + widths[level], widths[level], 1, bias=False) for level in range(3)
        )
        self.head = nn.Conv3d(widths[0], outputs, 1)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        *finer, x = (branch(level) for branch, level in zip(self.branches, levels, strict=True))
        for mixer, branch in zip(reversed(self.mixers), reversed(finer), strict=True):
            x = mixer(torch.cat([functional.interpolate(x, branch.shape[2:], mode="trilinear"), branch], 1))
        return self.head(x)[0].float()


class ClipConv(nn.Conv3d):
    """A 3×3×3 convolution. On a CPU it trains eight times faster as three 2-D ones, shifted in time."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, clip: Tensor) -> Tensor:
        if not (clip.is_cpu and torch.is_grad_enabled()):
            return super().forward(clip)
        frames = clip[0].transpose(0, 1).contiguous()
        kernels = self.weight.permute(2, 0, 1, 3, 4).flatten(0, 1)
        past, present, future = functional.conv2d(frames, kernels, padding=1).chunk(3, 1)
        padding = torch.zeros_like(present[:1])
        total = torch.cat([padding, past[:-1]]) + present + torch.cat([future[1:], padding])
        return total.transpose(0, 1)[None]


def _branch(inputs: int, width: int, units: int, pools: int) -> nn.Module:
    """Return `units` blocks of convolution, norm and ReLU, of which the first `pools` halve the frames."""
    layers = nn.Sequential()
    for unit in range(units):
        layers.append(ClipConv(width if unit else inputs, width))
        layers.append(group_norm(width)).append(nn.ReLU(inplace=True))
        if unit < pools:
            layers.append(nn.ZeroPad3d(1)).append(nn.AvgPool3d(3, (2, 1, 1)))
    return layers
