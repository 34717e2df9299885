"""What the three stages share as tasks for the training loop."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from masklet.models import Checkpoint
from masklet.models.modules.pretrained import quiet_transformers
from masklet.structures.images import RgbImage
from masklet.trackers.hevis.config import CONFIG
from masklet.training.engine.trainer import ramp
from masklet.training.finetuning.sampling import Sample

Example = Sequence[NDArray[Any]]
_WARM_UP = 0.05
_BODY = 0.1  # the learning rate of what is normally frozen, as a share of the rest's


@dataclass(frozen=True)
class FinetuneData:
    """What a stage is to learn from, and to be measured on."""

    base: Checkpoint
    learned: Sequence[Sample]
    weights: Sequence[float]
    held_out: Sequence[Sample]
    whole: bool
    """Whether all of the network learns, as in the paper, or only its last part, which a CPU can afford."""
    seed: int


@dataclass(frozen=True)
class Examples:
    """A stage's endless data set. Data workers get a pickled copy, so `draw` must not hold the network."""

    draw: Callable[[Generator], Example]
    seed: int

    def __getitem__(self, number: int) -> Example:
        return self.draw(np.random.default_rng([self.seed, number]))


class _Objective(nn.Module):
    def __init__(self, network: nn.Module, losses: Callable[..., dict[str, Tensor]]) -> None:
        super().__init__()
        self.network, self._losses = network, losses

    def forward(self, *example: Tensor, done: float) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        return self._losses(*example), {}


class FinetuneTask(ABC):
    """A pretrained network that stays in evaluation mode as it learns, so that its norms stay as they are."""

    batch, validations = 1, 1
    learning_rate: ClassVar[float]

    def __init__(
        self,
        data: FinetuneData,
        network: nn.Module,
        body: Sequence[nn.Parameter],
        draw: Callable[[Generator], Example],
    ) -> None:
        """`body` are the parameters that learn only if the whole network is to. `draw` makes an example."""
        self.data, self.seed, self.examples = data, data.seed, Examples(draw, data.seed)
        self.module: nn.Module = _Objective(network, self.losses)
        self._body = set(body)
        for parameter in network.parameters():
            parameter.requires_grad_(data.whole or parameter not in self._body)

    @abstractmethod
    def losses(self, *example: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def measure(self, device: str, original: bool) -> dict[str, float]:
        """On the held-out frames, in percent: as it is now, or (before any step) as the checkpoint is."""

    @abstractmethod
    def write(self, folder: Path) -> None:
        """As a checkpoint of transformers."""

    def optimiser(self) -> Optimizer:
        learning = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in learning if p not in self._body]},
            {"params": [p for p in learning if p in self._body], "lr": _BODY * self.learning_rate},
        ]

        def clip(*_: Any) -> None:
            nn.utils.clip_grad_norm_(learning, 1.0)

        optimiser = torch.optim.Adam(groups, self.learning_rate, (0.9, 0.99))
        optimiser.register_step_pre_hook(clip)
        return optimiser

    def rate(self, done: float) -> float:
        return ramp(done, _WARM_UP)

    def validate(self, device: str, original: bool = False) -> tuple[dict[str, float], dict[str, RgbImage]]:
        self.module.to(device)
        with torch.no_grad():
            return self.measure(device, original), {}

    def save(self, folder: Path, history: Mapping[str, Any]) -> None:
        with quiet_transformers():
            self.write(folder)
        for file in self.data.base.folder.glob("preprocessor_config.json"):
            shutil.copyfile(file, folder / file.name)
        config = json.loads((folder / CONFIG).read_bytes()) | {"training": history}
        (folder / CONFIG).write_text(json.dumps(config, indent=1) + "\n", encoding="ascii")


def on(device: str, example: Example) -> list[Tensor]:
    return [torch.tensor(array, device=device) for array in example]
