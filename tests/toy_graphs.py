"""Two-layer networks that stand in for a checkpoint's module. Each class also serves as its own loader."""

import time

import torch
from torch import nn


class Sound(nn.Module):
    """Any reduced precision changes it only a little."""

    def __init__(self, folder=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 1)

    def forward(self, images):
        return (self.second(self.first(images.permute(0, 3, 1, 2).float() / 255).relu()),)


class Spoiled(Sound):
    """Its hidden layer has a large offset that the last takes off again, so rounding loses the signal."""

    def __init__(self, folder=None):
        super().__init__()
        with torch.no_grad():
            self.first.bias += 4096
            self.second.weight.copy_(torch.eye(16)[..., None, None])
            self.second.bias.fill_(-4096)


class Transformer(nn.Module):
    """Two linear layers that share an input with a channel far larger than the rest, as in attention."""

    def __init__(self, folder=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.third = nn.Linear(3, 128), nn.Linear(128, 128), nn.Linear(128, 128)
        with torch.no_grad():
            self.first.weight[0] *= 50
            self.second.weight[:, 0] /= 50
            self.third.weight[:, 0] /= 50

    def forward(self, images):
        x = self.first(images.reshape(-1, 3).float() / 255)
        return (self.second(x)[None], self.third(x)[None])


class Stalled(nn.Module):
    """It says that it is being compiled, through a pipe in its folder, and then waits."""

    def __init__(self, folder):
        super().__init__()
        with (folder / "pipe").open("wb", buffering=0) as pipe:
            pipe.write(b"compiling")
            time.sleep(90)
