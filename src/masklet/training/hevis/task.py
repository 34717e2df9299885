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
from masklet.training.data.datasets import subsample
from masklet.training.data.frame_cache import CachedVideo
from masklet.training.engine.muon import MuonAdamW
from masklet.training.engine.trainer import warm_up_and_decay
from masklet.training.hevis.clips import Clips
from masklet.training.hevis.recipes import Recipe
from masklet.training.hevis.validation import MAX_VIDEOS, validate

_WARM_UP_SHARE = 0.03
# The learning rates under `muon`, as shares of the decoders' rate.
_BACKBONE_RATE_SHARE = 0.015
_FLOWS_RATE_SHARE = 0.1


def pretrained_network(recipe: Recipe, num_classes: int) -> tuple[Network, Architecture]:
    """Build a network on the pretrained ResNet of the recipe's encoder, and return it with its architecture.

    The stem and the first stage are frozen, as in Mask R-CNN.
    """
    checkpoint = Checkpoint(recipe.encoder, "encoder")
    files = sorted(checkpoint.folder.glob("*.safetensors"))
    try:
        tensors = {
            name: tensor for file in files for name, tensor in safetensors.torch.load_file(file).items()
        }
        backbone, weights = find_resnet(tensors)
        architecture = replace(recipe.architecture, backbone=backbone)
        network = Network(architecture, num_classes)
        resnet = network.encoder.resnet
        resnet.load_state_dict(weights)
    except (KeyError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
        raise checkpoint.unusable(first_line(error)) from error
    for frozen in (resnet.conv1, resnet.stages[0]):
        frozen.requires_grad_(False)
    return network, architecture


class Objective(nn.Module):
    """The loss of Eq. 17, with each β at 1, plus the semantic loss. At first only the flows train (§3.4)."""

    def __init__(self, network: Network, architecture: Architecture, recipe: Recipe) -> None:
        super().__init__()
        self.network = network
        self.flows = None
        self.flows_first = 0.0
        if recipe.flows and architecture.appearance:
            self.flows = AppearanceFlows(architecture.appearance, architecture.backbone, recipe.flows)
            self.flows_first = recipe.flows_first

    def forward(
        self, images: Tensor, ids: Tensor, classes: Tensor, done: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        train_network = done >= self.flows_first
        with torch.set_grad_enabled(train_network and torch.is_grad_enabled()):
            maps = self.network(images)
        with torch.autocast(images.device.type, enabled=False):
            losses = segmentation_losses(maps, ids, classes) if train_network else {}
        if self.flows:
            losses["flow"] = self.flows(maps.appearance, ids)
        if not len(maps.appearance):
            return losses, {}
        return losses, {"appearance/spread": maps.appearance.detach().std((1, 2, 3)).mean()}


class HevisTask:
    """The `Task` that trains HEVis."""

    num_validations = 4

    def __init__(
        self,
        objective: Objective,
        config: Config,
        recipe: Recipe,
        clips: Clips,
        seed: int,
        validation_videos: Sequence[CachedVideo],
        metric: str,
        split: str,
    ) -> None:
        """Name the validation score "`metric` on `split`", as in "J&F on held-out clips"."""
        self.module: nn.Module = objective
        self.examples = clips
        self.batch = recipe.batch
        self.seed = seed
        self._objective = objective
        self._config = config
        self._recipe = recipe
        self._validation_videos = subsample(validation_videos, MAX_VIDEOS)
        self._metric = metric
        self._split = split

    def optimiser(self) -> Optimizer:
        recipe, network, flows = self._recipe, self._objective.network, self._objective.flows
        if recipe.optimiser == "sgd":
            trainable = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
            return torch.optim.SGD(trainable, recipe.rate, momentum=0.9, weight_decay=recipe.weight_decay)
        outside_backbone = {
            name: p for name, p in network.named_parameters() if not name.startswith("encoder.resnet")
        }
        hidden = {name for name, p in outside_backbone.items() if p.ndim > 1 and "head" not in name}
        groups: list[dict[str, Any]] = [
            {"params": [p for name, p in outside_backbone.items() if name in hidden], "muon": True},
            {"params": [p for name, p in outside_backbone.items() if name not in hidden]},
            {
                "params": [p for p in network.encoder.resnet.parameters() if p.requires_grad],
                "lr": _BACKBONE_RATE_SHARE * recipe.rate,
            },
            {"params": list(flows.parameters()) if flows else [], "lr": _FLOWS_RATE_SHARE * recipe.rate},
        ]
        # With a GPU's fp16, a fused step would be handed gradients that overflowed.
        fused = next(network.parameters()).is_cpu
        return MuonAdamW(groups, recipe.rate, (0.9, 0.99), weight_decay=recipe.weight_decay, fused=fused)

    def rate(self, done: float) -> float:
        flows_first = self._objective.flows_first
        joint_done = max(done - flows_first, 0) / (1 - flows_first)
        if self._recipe.optimiser == "sgd":
            return 0.01**joint_done
        return 1.0 if done < flows_first else warm_up_and_decay(joint_done, _WARM_UP_SHARE)

    def validate(self, device: str) -> tuple[dict[str, float], dict[str, RgbImage]]:
        network = self._objective.network
        graphs = torch_graph(network, ENCODE, device), torch_graph(network, DECODE, device)
        tracker = HevisTracker(replace(self._config, multi_scale=False), lambda _: graphs, "in training")
        jf, images = validate(tracker, self._validation_videos)
        del self._validation_videos[len(images) :]  # so that the next score is of the same videos
        named_images = {f"{self._split}/{n}": image for n, image in enumerate(images, 1)}
        return {f"{self._metric} on {self._split}": jf}, named_images
