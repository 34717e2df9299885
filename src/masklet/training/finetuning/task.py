"""The base class of the tasks that fine-tune the detector, the segmenter and the ReID network."""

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
from masklet.training.engine.trainer import warm_up_and_decay
from masklet.training.finetuning.sampling import Sample

Example = Sequence[NDArray[Any]]
_WARM_UP_SHARE = 0.05
_BACKBONE_RATE_SHARE = 0.1  # the backbone's learning rate with `whole`, as a share of the head's


@dataclass(frozen=True)
class FinetuneData:
    """The checkpoint to fine-tune, with the frames to train and to validate it on."""

    base: Checkpoint
    training: Sequence[Sample]
    weights: Sequence[float]
    held_out: Sequence[Sample]
    whole: bool
    """Whether the backbone is trained too, as in the paper, or only the head, which a CPU can afford."""
    seed: int


@dataclass(frozen=True)
class Examples:
    """An endless dataset. Data workers get a pickled copy, so `draw` must not hold the network."""

    draw: Callable[[Generator], Example]
    seed: int

    def __getitem__(self, index: int) -> Example:
        return self.draw(np.random.default_rng([self.seed, index]))


class _Objective(nn.Module):
    def __init__(self, network: nn.Module, losses: Callable[..., dict[str, Tensor]]) -> None:
        super().__init__()
        self.network = network
        self._losses = losses

    def forward(self, *example: Tensor, done: float) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        return self._losses(*example), {}


class FinetuneTask(ABC):
    """A `Task` for a pretrained network. That stays in evaluation mode, so its norms' statistics are kept."""

    batch = 1
    num_validations = 1
    learning_rate: ClassVar[float]

    def __init__(
        self,
        data: FinetuneData,
        network: nn.Module,
        backbone: Sequence[nn.Parameter],
        draw: Callable[[Generator], Example],
    ) -> None:
        """Freeze the `backbone` parameters, unless `data.whole` is set. `draw` makes a random example."""
        self.data = data
        self.seed = data.seed
        self.examples = Examples(draw, data.seed)
        self.module: nn.Module = _Objective(network, self.losses)
        self._backbone = set(backbone)
        for parameter in network.parameters():
            parameter.requires_grad_(data.whole or parameter not in self._backbone)

    @abstractmethod
    def losses(self, *example: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def evaluate(self, device: str, original: bool) -> dict[str, float]:
        """Return the metrics on the held-out frames, in percent.

        With `original`, which is valid only before the first step, they are those of the base checkpoint.
        """

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Save the network as a checkpoint of transformers."""

    def optimiser(self) -> Optimizer:
        trainable = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trainable if p not in self._backbone]},
            {
                "params": [p for p in trainable if p in self._backbone],
                "lr": _BACKBONE_RATE_SHARE * self.learning_rate,
            },
        ]

        def clip(*_: Any) -> None:
            nn.utils.clip_grad_norm_(trainable, 1.0)

        optimiser = torch.optim.Adam(groups, self.learning_rate, (0.9, 0.99))
        optimiser.register_step_pre_hook(clip)
        return optimiser

    def rate(self, done: float) -> float:
        return warm_up_and_decay(done, _WARM_UP_SHARE)

    def validate(self, device: str, original: bool = False) -> tuple[dict[str, float], dict[str, RgbImage]]:
        self.module.to(device)
        with torch.no_grad():
            return self.evaluate(device, original), {}

    def save(self, folder: Path, history: Mapping[str, Any]) -> None:
        """Write the checkpoint, with the base's preprocessor config, and the history in its config."""
        with quiet_transformers():
            self.write(folder)
        for file in self.data.base.folder.glob("preprocessor_config.json"):
            shutil.copyfile(file, folder / file.name)
        config = json.loads((folder / CONFIG).read_bytes()) | {"training": history}
        (folder / CONFIG).write_text(json.dumps(config, indent=1) + "\n", encoding="ascii")


def to_tensors(device: str, example: Example) -> list[Tensor]:
    return [torch.tensor(array, device=device) for array in example]
