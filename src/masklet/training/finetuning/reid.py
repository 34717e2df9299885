"""The appearance vector: 128 numbers, learned with the batch-hard triplet loss (Hermans et al. 2017)."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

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
from masklet.training.data.datasets import evenly
from masklet.training.engine.snapshots import write_tensors
from masklet.training.finetuning.sampling import Sample
from masklet.training.finetuning.task import Example, FinetuneData, FinetuneTask, on

DIMENSIONS = 128
_OBJECTS, _VIEWS = 16, 4  # in a batch
_RADIUS = 10.0  # vectors are compared by direction at run time, so here they lie on a sphere
_HELD_OUT_OBJECTS, _HELD_OUT_VIEWS = 100, 8

View = tuple[Sample, int]
"""A frame, and an object's number in it."""


def identities(samples: Sequence[Sample], purpose: str) -> list[list[View]]:
    """The views of each object that has several."""
    views = defaultdict(list)
    for sample in samples:
        for number in sample.objects[sample.objects > 0].tolist():
            views[sample.cached_video.folder, number].append((sample, number))
    if len(found := [each for each in views.values() if len(each) > 1]) < 2:
        raise MaskletError(
            f"reid needs two objects or more {purpose}, each in several frames, not {len(found)}"
        )
    return found


def triplet_loss(vectors: Tensor, objects: Tensor) -> Tensor:
    """For each anchor, a soft margin between its farthest positive and its nearest negative."""
    distances = ((vectors[:, None] - vectors).square().sum(2) + 1e-8).sqrt()
    same = objects[:, None] == objects
    farthest, nearest = (
        distances.masked_fill(~same, 0).amax(1),
        distances.masked_fill(same, torch.inf).amin(1),
    )
    return functional.softplus(farthest - nearest).mean()


class ReidTask(FinetuneTask):
    learning_rate = 2e-5

    def __init__(self, data: FinetuneData) -> None:
        self._embed = load_module(data.base, ReidModule)
        self._original = self._embed.head
        if isinstance(self._original, nn.Identity):  # a random projection keeps the backbone's angles
            (vector,) = self._embed(torch.zeros(1, CROP_PIXELS, CROP_PIXELS, 3))
            self._embed.head = nn.Linear(vector.shape[1], DIMENSIONS, bias=False)
            nn.init.orthogonal_(self._embed.head.weight)
        learned = identities(data.learned, "to learn from")
        self._held_out = evenly(identities(data.held_out, "to test on"), _HELD_OUT_OBJECTS)
        sets = np.array([views[0][0].set for views in learned])
        chances = np.take(data.weights, sets) / np.bincount(sets)[sets]
        parameters = list(self._embed.model.parameters())
        super().__init__(
            data, self._embed, parameters[: 2 * len(parameters) // 3], partial(_draw, learned, chances)
        )

    def losses(self, *example: Tensor) -> dict[str, Tensor]:
        vectors = functional.normalize(self._embed(example[0])[0].float())
        return {"triplet": triplet_loss(_RADIUS * vectors, example[1])}

    def measure(self, device: str, original: bool) -> dict[str, float]:
        """Each crop looks for the others of its object among all."""
        head, groups = self._embed.head, [evenly(views, _HELD_OUT_VIEWS) for views in self._held_out]
        self._embed.head = self._original.to(device) if original else head
        batches = (on(device, [np.array([_crop(*view) for view in views])]) for views in groups)
        vectors = functional.normalize(torch.cat([self._embed(*batch)[0] for batch in batches])).cpu()
        self._embed.head = head
        objects = torch.tensor([n for n, views in enumerate(groups) for _ in views])
        ranked = (vectors @ vectors.T).fill_diagonal_(-2).argsort(1, descending=True)[:, :-1]
        hits = (objects[ranked] == objects[:, None]).float()
        precisions = (hits * hits.cumsum(1) / torch.arange(1, len(objects))).sum(1) / hits.sum(1)
        return {"retrieval mAP": 100 * precisions.mean().item()}

    def write(self, folder: Path) -> None:
        self._embed.model.save_pretrained(folder)
        write_tensors(folder / HEAD, self._embed.head.state_dict())


def _draw(objects: Sequence[Sequence[View]], chances: NDArray[np.float64], random: Generator) -> Example:
    """Draw a batch of crops, several of each object, and the number of each crop's object."""
    count, images = min(_OBJECTS, len(objects)), []
    for chosen in random.choice(len(objects), count, False, chances / chances.sum()):
        views = objects[chosen]
        for place in random.choice(len(views), _VIEWS, len(views) < _VIEWS):
            images.append(augmentation.with_gamma(random, _crop(*views[place]))[:, :: random.choice([-1, 1])])
    return np.array(images), np.arange(count).repeat(_VIEWS)


def _crop(sample: Sample, number: int) -> RgbImage:
    """An object that smaller ones hide wholly is left with one pixel."""
    image, ids = sample.cached_video.read(sample.frame)
    if not (mask := Mask.from_array(ids == number)).area:
        x0, y0 = (sample.boxes[sample.objects == number][0, :2] * ids.shape[::-1]).astype(int).tolist()
        mask = Mask(np.ones((1, 1), bool), x0, y0, ids.shape)
    return masked_crop(image, mask, CROP_PIXELS)
