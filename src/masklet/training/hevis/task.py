"""HEVis as a task for the training loop: the network, its flows, and the whole loss of Eq. 17."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from masklet.errors import first_line
from masklet.models import Checkpoint
from masklet.models.runtime.torch_backend import torch_graph
from masklet.structures.images import RgbImage
from masklet.trackers.hevis import Architecture, Config, HevisTracker
from masklet.trackers.hevis.encoder import find_resnet
from masklet.trackers.hevis.flows import AppearanceFlows
from masklet.trackers.hevis.graphs import DECODE, ENCODE
from masklet.trackers.hevis.losses import segmentation_losses
from masklet.trackers.hevis.network import Network
from masklet.training.data.frame_cache import CachedVideo
from masklet.training.engine.muon import MuonAdamW
from masklet.training.engine.trainer import ramp
from masklet.training.hevis.clips import Clips
from masklet.training.hevis.recipes import Recipe
from masklet.training.hevis.validation import sample, validate

_WARM_UP = 0.03
_ENCODER, _FLOWS = 0.015, 0.1  # their learning rates under `muon`, as shares of the decoders'


def pretrained_network(recipe: Recipe, num_classes: int) -> tuple[Network, Architecture]:
    """With the ResNet of the recipe's encoder, whose first stage stays frozen as in Mask R-CNN."""
    checkpoint = Checkpoint(recipe.encoder, "encoder")
    files = sorted(checkpoint.folder.glob("*.safetensors"))
    try:
        backbone, weights = find_resnet(
            {k: v for f in files for k, v in safetensors.torch.load_file(f).items()}
        )
        network = Network(architecture := replace(recipe.architecture, backbone=backbone), num_classes)
        (resnet := network.encoder.resnet).load_state_dict(weights)
    except (KeyError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
        raise checkpoint.unusable(first_line(error)) from error
    for frozen in (resnet.conv1, resnet.stages[0]):
        frozen.requires_grad_(False)
    return network, architecture


class Objective(nn.Module):
    """Eq. 17, with each β at 1, plus the semantic loss. At first only the flows learn (§3.4)."""

    def __init__(self, network: Network, architecture: Architecture, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.flows, self.flows_first = network, None, 0.0
        if recipe.flows and architecture.appearance:
            self.flows = AppearanceFlows(architecture.appearance, architecture.backbone, recipe.flows)
            self.flows_first = recipe.flows_first

    def forward(
        self, images: Tensor, ids: Tensor, classes: Tensor, done: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        learning = done >= self.flows_first
        with torch.set_grad_enabled(learning and torch.is_grad_enabled()):
            maps = self.network(images)
        with torch.autocast(images.device.type, enabled=False):
            losses = segmentation_losses(maps, ids, classes) if learning else {}
        if self.flows:
            losses["flow"] = self.flows(maps.appearance, ids)
        if not len(maps.appearance):
            return losses, {}
        return losses, {"appearance/spread": maps.appearance.detach().std((1, 2, 3)).mean()}


class HevisTask:
    validations = 4

    def __init__(
        self,
        objective: Objective,
        config: Config,
        recipe: Recipe,
        clips: Clips,
        seed: int,
        checks: Sequence[CachedVideo],
        figure: str,
    ) -> None:
        """`checks` are the reels to validate on, and `figure` is the name of their score."""
        self.module: nn.Module = objective
        self.examples, self.batch, self.seed = clips, recipe.batch, seed
        self._objective, self._config, self._recipe = objective, config, recipe
        self._checks, self._figure = sample(checks), figure

    def optimiser(self) -> Optimizer:
        recipe, network, flows = self._recipe, self._objective.network, self._objective.flows
        if recipe.optimiser == "sgd":
            learned = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
            return torch.optim.SGD(learned, recipe.rate, momentum=0.9, weight_decay=recipe.weight_decay)
        own = {name: p for name, p in network.named_parameters() if not name.startswith("encoder.resnet")}
        hidden = {name for name, p in own.items() if p.ndim > 1 and "head" not in name}
        groups: list[dict[str, Any]] = [
            {"params": [p for name, p in own.items() if name in hidden], "muon": True},
            {"params": [p for name, p in own.items() if name not in hidden]},
            {
                "params": [p for p in network.encoder.resnet.parameters() if p.requires_grad],
                "lr": _ENCODER * recipe.rate,
            },
            {"params": list(flows.parameters()) if flows else [], "lr": _FLOWS * recipe.rate},
        ]
        # With a GPU's fp16, a fused step would be handed gradients that overflowed.
        fused = next(network.parameters()).is_cpu
        return MuonAdamW(groups, recipe.rate, (0.9, 0.99), weight_decay=recipe.weight_decay, fused=fused)

    def rate(self, done: float) -> float:
        first = self._objective.flows_first
        joint = max(done - first, 0) / (1 - first)
        if self._recipe.optimiser == "sgd":
            return 0.01**joint
        return 1.0 if done < first else ramp(joint, _WARM_UP)

    def validate(self, device: str) -> tuple[dict[str, float], dict[str, RgbImage]]:
        network = self._objective.network
        graphs = torch_graph(network, ENCODE, device), torch_graph(network, DECODE, device)
        method = HevisTracker(replace(self._config, multi_scale=False), lambda _: graphs, "in training")
        figure, shown = validate(method, self._checks)
        del self._checks[len(shown) :]  # so that the next figure is of the same ones
        name = self._figure.partition(" on ")[2]
        return {self._figure: figure}, {f"{name}/{n}": image for n, image in enumerate(shown, 1)}
