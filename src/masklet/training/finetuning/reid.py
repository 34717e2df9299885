"""Fine-tuning ReID: a 128-dimensional embedding, by the batch-hard triplet loss (Hermans et al. 2017)."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from masklet.errors import MaskletError
from masklet.models.crops import masked_crop
from masklet.models.modules.reid import HEAD, ReidModule
from masklet.models.reid import CROP_PIXELS
from masklet.models.runtime.backends import load_module
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.training.data import augmentation
from masklet.training.data.datasets import subsample
from masklet.training.engine.snapshots import write_tensors
from masklet.training.finetuning.sampling import Sample
from masklet.training.finetuning.task import Example, FinetuneData, FinetuneTask, to_tensors

DIMENSIONS = 128
_IDENTITIES_PER_BATCH = 16
_CROPS_PER_IDENTITY = 4
_RADIUS = 10.0  # embeddings are compared by direction at run time, so here they lie on a sphere
_MAX_VALIDATION_IDENTITIES = 100
_MAX_VALIDATION_CROPS = 8  # of each identity


class Instance(NamedTuple):
    """One object in one frame."""

    sample: Sample
    id: int


def group_by_identity(samples: Sequence[Sample], purpose: str) -> list[list[Instance]]:
    """Return the instances of each object that shows in several frames. `purpose` is for the error."""
    instances = defaultdict(list)
    for sample in samples:
        for id in sample.objects[sample.objects > 0].tolist():
            instances[sample.cached_video.folder, id].append(Instance(sample, id))
    groups = [group for group in instances.values() if len(group) > 1]
    if len(groups) < 2:
        raise MaskletError(
            f"reid needs two objects or more {purpose}, each in several frames, not {len(groups)}"
        )
    return groups


def triplet_loss(embeddings: Tensor, objects: Tensor) -> Tensor:
    """Return the batch-hard triplet loss of embeddings (n, dimensions) of the objects (n,).

    For each anchor it is a soft margin between the farthest positive and the nearest negative.
    """
    distances = ((embeddings[:, None] - embeddings).square().sum(2) + 1e-8).sqrt()
    same = objects[:, None] == objects
    farthest = distances.masked_fill(~same, 0).amax(1)
    nearest = distances.masked_fill(same, torch.inf).amin(1)
    return functional.softplus(farthest - nearest).mean()


class ReidTask(FinetuneTask):
    """Fine-tunes the last third of a backbone's parameters, and a linear head on it."""

    learning_rate = 2e-5

    def __init__(self, data: FinetuneData) -> None:
        self._reid = load_module(data.base, ReidModule)
        self._original_head = self._reid.head
        if isinstance(self._original_head, nn.Identity):  # a random projection keeps the backbone's angles
            (embedding,) = self._reid(torch.zeros(1, CROP_PIXELS, CROP_PIXELS, 3))
            self._reid.head = nn.Linear(embedding.shape[1], DIMENSIONS, bias=False)
            nn.init.orthogonal_(self._reid.head.weight)
        training = group_by_identity(data.training, "to learn from")
        self._held_out = subsample(group_by_identity(data.held_out, "to test on"), _MAX_VALIDATION_IDENTITIES)
        datasets = np.array([instances[0].sample.dataset for instances in training])
        weights = np.take(data.weights, datasets) / np.bincount(datasets)[datasets]
        parameters = list(self._reid.model.parameters())
        super().__init__(
            data, self._reid, parameters[: 2 * len(parameters) // 3], partial(_draw, training, weights)
        )

    def losses(self, *example: Tensor) -> dict[str, Tensor]:
        crops, objects = example
        embeddings = functional.normalize(self._reid(crops)[0].float())
        return {"triplet": triplet_loss(_RADIUS * embeddings, objects)}

    def evaluate(self, device: str, original: bool) -> dict[str, float]:
        """Return the retrieval mAP, with each crop as a query and all the others as its gallery."""
        head = self._reid.head
        groups = [subsample(instances, _MAX_VALIDATION_CROPS) for instances in self._held_out]
        self._reid.head = self._original_head.to(device) if original else head
        batches = (
            to_tensors(device, [np.array([_crop(*instance) for instance in instances])])
            for instances in groups
        )
        embeddings = functional.normalize(torch.cat([self._reid(*batch)[0] for batch in batches])).cpu()
        self._reid.head = head
        objects = torch.tensor([n for n, instances in enumerate(groups) for _ in instances])
        ranked = (embeddings @ embeddings.T).fill_diagonal_(-2).argsort(1, descending=True)[:, :-1]
        hits = (objects[ranked] == objects[:, None]).float()
        precisions = (hits * hits.cumsum(1) / torch.arange(1, len(objects))).sum(1) / hits.sum(1)
        return {"retrieval mAP": 100 * precisions.mean().item()}

    def write(self, folder: Path) -> None:
        self._reid.model.save_pretrained(folder)
        write_tensors(folder / HEAD, self._reid.head.state_dict())


def _draw(objects: Sequence[Sequence[Instance]], weights: NDArray[np.float64], random: Generator) -> Example:
    """Draw a batch of crops, several of each object, and the index of each crop's object."""
    count = min(_IDENTITIES_PER_BATCH, len(objects))
    images = []
    for chosen in random.choice(len(objects), count, replace=False, p=weights / weights.sum()):
        instances = objects[chosen]
        too_few = len(instances) < _CROPS_PER_IDENTITY
        for index in random.choice(len(instances), _CROPS_PER_IDENTITY, replace=too_few):
            image = augmentation.random_gamma(random, _crop(*instances[index]))
            direction = random.choice([-1, 1])  # −1 mirrors it
            images.append(image[:, ::direction])
    return np.array(images), np.arange(count).repeat(_CROPS_PER_IDENTITY)


def _crop(sample: Sample, id: int) -> RgbImage:
    """Return an object's masked crop. One that smaller objects hide wholly is left with one pixel."""
    image, ids = sample.cached_video.read(sample.frame)
    if not (mask := Mask.from_array(ids == id)).area:
        x0, y0 = (sample.boxes[sample.objects == id][0, :2] * ids.shape[::-1]).astype(int).tolist()
        mask = Mask(np.ones((1, 1), bool), x0, y0, ids.shape)
    return masked_crop(image, mask, CROP_PIXELS)
