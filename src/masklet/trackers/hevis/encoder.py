"""The encoder of images and of masks: a ResNet with a feature pyramid, which sees each frame alone."""

import re
from collections.abc import Callable, Mapping
from math import gcd

import torch
from torch import Tensor, nn
from torch.nn import functional

from masklet.trackers.hevis.config import Backbone

Norm = Callable[[int], nn.Module]


def group_norm(channels: int) -> nn.Module:
    """Return a group norm with 32 groups, or fewer where they would have under four channels each."""
    return nn.GroupNorm(gcd(32, max(channels // 4, 1), channels), channels)


class FrozenNorm(nn.Module):
    """Batch normalisation with frozen statistics, since a clip's frames are too alike to give new ones."""

    running_mean: Tensor
    running_var: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name, value in (("running_mean", 0.0), ("running_var", 1.0), ("weight", 1.0), ("bias", 0.0)):
            self.register_buffer(name, torch.full((channels,), value))

    def forward(self, x: Tensor) -> Tensor:
        return functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    """A residual block, with its weights named as in torchvision and timm."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, norm: Norm) -> None:
        super().__init__()
        self.outputs = outputs = 4 * width if bottleneck else width
        self.conv1 = _conv(inputs, width, 1) if bottleneck else _conv(inputs, width, 3, stride)
        self.conv2 = _conv(width, width, 3, stride if bottleneck else 1)
        self.conv3 = _conv(width, outputs, 1) if bottleneck else None
        self.bn1, self.bn2 = norm(width), norm(width)
        self.bn3 = norm(outputs) if bottleneck else None
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != outputs:
            self.downsample = nn.Sequential(_conv(inputs, outputs, 1, stride), norm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.conv3 and self.bn3:
            y = self.bn3(self.conv3(y.relu_()))
        return (y + self.downsample(x)).relu_()


class ResNet(nn.Module):
    """A ResNet (He et al., 2016) that returns the output of each of its four stages."""

    def __init__(self, backbone: Backbone, inputs: int, norm: Norm) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, backbone.width, 7, 2), norm(backbone.width)
        self.stages: list[nn.Module] = []
        self.outputs: list[int] = []
        inputs = backbone.width
        for level, count in enumerate(backbone.blocks):
            stage = nn.Sequential()
            for index in range(count):
                stride = 2 if level > 0 and index == 0 else 1
                block = Block(inputs, backbone.width << level, stride, backbone.bottleneck, norm)
                stage.append(block)
                inputs = block.outputs
            self.add_module(f"layer{level + 1}", stage)
            self.stages.append(stage)
            self.outputs.append(inputs)

    def forward(self, x: Tensor) -> list[Tensor]:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        features = []
        for stage in self.stages:
            # Images come channels last, in which a CPU is quicker at inference but slower at training.
            x = stage(x).contiguous()
            features.append(x)
        return features


class Encoder(nn.Module):
    """A ResNet with a feature pyramid network.

    It maps (frames, inputs, H, W) to (frames, channels, H/s, W/s) at the strides s of 4, 8, 16 and 32.
    """

    def __init__(self, backbone: Backbone, inputs: int, channels: int, norm: Norm) -> None:
        super().__init__()
        self.resnet = ResNet(backbone, inputs, norm)
        self.lateral = nn.ModuleList(nn.Conv2d(outputs, channels, 1) for outputs in self.resnet.outputs)
        self.smooth = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in self.lateral)

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = [lateral(stage) for lateral, stage in zip(self.lateral, self.resnet(x), strict=True)]
        for fine in (2, 1, 0):
            levels[fine] = levels[fine] + functional.interpolate(levels[fine + 1], scale_factor=2.0)
        return [smooth(level) for smooth, level in zip(self.smooth, levels, strict=True)]


def find_resnet(weights: Mapping[str, Tensor]) -> tuple[Backbone, dict[str, Tensor]]:
    """Find the ResNet in a classifier's or a detector's state dict. Return its layout and its weights."""
    marker = "layer1.0.conv1.weight"
    prefix = next((name.removesuffix(marker) for name in weights if name.endswith(marker)), None)
    if prefix is None:
        raise ValueError("it holds no ResNet with timm's or torchvision's names")
    pattern = re.compile(re.escape(prefix) + r"((conv1|bn1|layer\d)\..*(?<!num_batches_tracked))$")
    found = {match[1]: value for name, value in weights.items() if (match := pattern.match(name))}
    blocks = [sum(bool(re.match(rf"layer{n}\.\d+\.conv1\.", name)) for name in found) for n in (1, 2, 3, 4)]
    return Backbone(tuple(blocks), "layer1.0.conv3.weight" in found, len(found["bn1.weight"])), found
