"""AC-flows (§3.2, §3.3): the density of the appearance embedding, given the true masks.

They are a branch of training alone. Each layer is an invertible map of (frames, channels, h, w), which may
depend on a condition of the same size, and gives the log-determinant of its Jacobian for each frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from masklet.trackers.hevis.config import STRIDE, Backbone
from masklet.trackers.hevis.encoder import Encoder, group_norm

_NOISE = 0.3  # in standard deviations of A
_GRADIENT_SCALE = 0.1  # the share of the flows' gradient that reaches A


@dataclass(frozen=True)
class FlowLayout:
    """The layout of the flows and of their condition encoder. The defaults are the paper's."""

    steps: int = 32
    """K, the number of flow steps in each level."""
    levels: int = 4
    """L, at most 4: one for each level of the condition's pyramid."""
    conditioned: int = 4
    """How many levels, from the first, see the masks (Table 5)."""
    width: int = 64
    """The width of the condition encoder, which otherwise has the image encoder's layout."""
    pyramid: int = 256


class Layer(nn.Module):
    def forward(self, u: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def inverse(self, v: Tensor, condition: Tensor | None) -> Tensor:
        raise NotImplementedError


class ActNorm(Layer):
    """A scale and a bias for each channel, which start by standardising the first input (Glow)."""

    started: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels, 1, 1))
        self.register_buffer("started", torch.tensor(False))

    def forward(self, u: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.started:
            std, mean = torch.std_mean(u.detach(), (0, 2, 3), correction=0, keepdim=True)
            self.log_scale.data.copy_(-torch.log(std[0] + 1e-3))
            self.bias.data.copy_(-mean[0])
            self.started.fill_(True)
        return (u + self.bias) * self.log_scale.exp(), u[0, 0].numel() * self.log_scale.sum()

    def inverse(self, v: Tensor, condition: Tensor | None) -> Tensor:
        return v / self.log_scale.exp() - self.bias


class InvertibleConv1x1(Layer):
    """The invertible 1×1 convolution, which starts as a random rotation (Glow)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(channels, channels)))

    def forward(self, u: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
        log_det = u[0, 0].numel() * self.weight.slogdet().logabsdet
        return functional.conv2d(u, self.weight[..., None, None]), log_det

    def inverse(self, v: Tensor, condition: Tensor | None) -> Tensor:
        return functional.conv2d(v, self.weight.inverse()[..., None, None])


class Affine(nn.Module):
    """g₁ or g₂: a 1×1 convolution of its inputs that gives a log-scale and a bias, both 0 at first.

    Each input has its own slice of the convolution, which spares joining them. The log-scale is kept
    within ±1, so that no single layer can blow up.
    """

    def __init__(self, inputs: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.slices = nn.ModuleList(nn.Conv2d(count, 2 * outputs, 1) for count in inputs if count)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        first, *others = (conv(x) for conv, x in zip(self.slices, inputs, strict=False))
        log_scale, bias = sum(others, first).chunk(2, 1)
        return log_scale.tanh(), bias


class Injector(Layer):
    """The affine injector: exp(g₁ₛ(ĉ)) · u + g₁ᵦ(ĉ) (Eq. 12)."""

    def __init__(self, channels: int, condition: int) -> None:
        super().__init__()
        self.g1 = Affine([condition], channels)

    def forward(self, u: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
        log_scale, bias = self.g1(condition)
        return log_scale.exp() * u + bias, log_scale.sum((1, 2, 3))

    def inverse(self, v: Tensor, condition: Tensor | None) -> Tensor:
        log_scale, bias = self.g1(condition)
        return (v - bias) / log_scale.exp()


class Coupling(Layer):
    """The affine coupling layer (Eq. 13).

    It keeps one half of the channels, u₁, and takes the other to exp(g₂ₛ(u₁, ĉ)) · u₂ + g₂ᵦ(u₁, ĉ).
    As printed, g₂ reads the half that it changes, which could not be inverted. This is Eq. 3, given ĉ.
    """

    def __init__(self, channels: int, condition: int) -> None:
        super().__init__()
        self.g2 = Affine([channels // 2, condition], channels // 2)

    def forward(self, u: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
        kept, changed = u.chunk(2, 1)
        log_scale, bias = self.g2(kept, condition)
        return torch.cat([kept, log_scale.exp() * changed + bias], 1), log_scale.sum((1, 2, 3))

    def inverse(self, v: Tensor, condition: Tensor | None) -> Tensor:
        kept, changed = v.chunk(2, 1)
        log_scale, bias = self.g2(kept, condition)
        return torch.cat([kept, (changed - bias) / log_scale.exp()], 1)


class Level(Layer):
    """A squeeze, which folds each 2×2 block into channels, then K steps. The condition is squeezed too."""

    def __init__(self, channels: int, condition: int, steps: int) -> None:
        super().__init__()
        channels, condition = 4 * channels, 4 * condition
        layers: list[Layer] = []
        for _ in range(steps):
            injector = [Injector(channels, condition)] if condition else []
            layers += [
                ActNorm(channels),
                InvertibleConv1x1(channels),
                *injector,
                Coupling(channels, condition),
            ]
        self.layers = nn.ModuleList(layers)

    def forward(self, u: Tensor, condition: Tensor | None) -> tuple[Tensor, Tensor]:
        u = _squeeze(u)
        condition = None if condition is None else _squeeze(condition)
        total = u.new_zeros(len(u))
        for layer in self.layers:
            u, log_det = layer(u, condition)
            total = total + log_det
        return u, total

    def inverse(self, v: Tensor, condition: Tensor | None) -> Tensor:
        condition = None if condition is None else _squeeze(condition)
        for layer in reversed(self.layers):
            v = layer.inverse(v, condition)  # type: ignore[operator]
        return functional.pixel_shuffle(v, 2)


def _squeeze(x: Tensor) -> Tensor:
    return functional.pixel_unshuffle(x, 2)


class Flow(nn.Module):
    """f of Eq. 11: L levels, with half of the channels split off as latents between each and the next."""

    def __init__(self, channels: int, layout: FlowLayout) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            Level(channels << level, layout.pyramid * (level < layout.conditioned), layout.steps)
            for level in range(layout.levels)
        )

    def forward(self, u: Tensor, conditions: Sequence[Tensor | None]) -> tuple[list[Tensor], Tensor]:
        """Return the latents and each frame's log-determinant. Conditions are sized as levels' inputs."""
        latents, total = [], u.new_zeros(len(u))
        for level, condition in zip(self.levels, conditions, strict=True):
            v, log_det = level(u, condition)
            u, latent = v.chunk(2, 1)
            latents.append(latent)
            total = total + log_det
        return [*latents, u], total

    def inverse(self, latents: Sequence[Tensor], conditions: Sequence[Tensor | None]) -> Tensor:
        *latents, u = latents
        for level, latent, condition in reversed(list(zip(self.levels, latents, conditions, strict=True))):
            u = level.inverse(torch.cat([u, latent], 1), condition)  # type: ignore[operator]
        return u


class AppearanceFlows(nn.Module):
    """L_appea (Eq. 16, negated): the negative log-likelihood of A given the masks, in nats an element.

    The likelihood of a learned A has no bound, since A could shrink to a constant. So A is standardised,
    which makes shrinking gain nothing, and given noise, which bounds what any other collapse could gain.
    Standardising would also make the gradient grow as A shrinks, until it drowned that of the Lovász loss.
    So the gradient is that of the standardised A, scaled by `_GRADIENT_SCALE`.
    """

    def __init__(self, channels: int, backbone: Backbone, layout: FlowLayout) -> None:
        super().__init__()
        self.layout = layout
        backbone = Backbone(backbone.blocks, backbone.bottleneck, layout.width)
        self.encoder = Encoder(backbone, 2, layout.pyramid, group_norm) if layout.conditioned else None
        self.flow = Flow(channels, layout)

    def forward(self, appearance: Tensor, ids: Tensor) -> Tensor:
        """`appearance` is (D^A, T, H/4, W/4), and `ids` (T, H, W) gives each pixel's object."""
        block = 2 ** max(self.layout.levels, 3)  # every level halves the sides, and so does the encoder
        fixed = appearance.detach()
        appearance = fixed + _GRADIENT_SCALE * fixed.std((1, 2, 3), keepdim=True) * (appearance - fixed)
        std, mean = torch.std_mean(appearance, (1, 2, 3), keepdim=True)
        a = _padded(((appearance - mean) / (std + 1e-6)).transpose(0, 1), block)
        pyramid = self.encoder(_padded(_outlined(ids), STRIDE * block)) if self.encoder else []
        conditions = [
            pyramid[level].float() if level < self.layout.conditioned else None
            for level in range(self.layout.levels)
        ]
        with torch.autocast(a.device.type, enabled=False):
            latents, log_det = self.flow(a + _NOISE * torch.randn_like(a), conditions)
        squares = torch.stack([latent.square().sum() for latent in latents]).sum()
        return (squares / 2 - log_det.sum()) / a.numel() + math.log(2 * math.pi) / 2


def _outlined(ids: Tensor) -> Tensor:
    """Encode any number of masks, in any order, as two channels: foreground, and edges between objects."""
    ids = ids.clamp(min=0)
    edges = (ids.diff(dim=1, prepend=ids[:, :1]) != 0) | (ids.diff(dim=2, prepend=ids[:, :, :1]) != 0)
    return torch.stack([ids > 0, edges], 1).float()


def _padded(x: Tensor, block: int) -> Tensor:
    return functional.pad(x, (0, -x.shape[3] % block, 0, -x.shape[2] % block), mode="replicate")
