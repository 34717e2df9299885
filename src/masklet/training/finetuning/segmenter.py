"""The segmenter: box to mask on the user's masks, by Box2Seg's recipe (Luiten et al. 2018)."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from masklet.models import MaskCandidate
from masklet.models.modules.sam2 import Sam2Module
from masklet.models.regions import input_shape_for, region_around, to_region_coordinates
from masklet.models.runtime.backends import load_module
from masklet.settings import PRESETS, Settings
from masklet.structures.images import crop, resize
from masklet.structures.masks import Mask
from masklet.trackers.staged.proposals import score_candidates
from masklet.training.data import augmentation
from masklet.training.data.frame_cache import Ids
from masklet.training.finetuning.sampling import Balanced, Sample, spread
from masklet.training.finetuning.task import Example, FinetuneData, FinetuneTask, on

_JITTER = 0.05  # of each edge, as a share of the box
_HARDEST = 0.25  # the share of the pixels that the loss counts
_MARGIN = 0.2  # around a box: a little more than a mask is cut to at run time
_BOXES = 4  # in one picture
_HELD_OUT = 60  # frames of each set
_IMAGE_PARTS = (
    "vision_encoder",
    "prompt_encoder",
    "mask_decoder",
    "shared_image_embedding",
    "no_memory_embedding",
)
_PRESET = PRESETS[Settings.preset]


class SegmenterTask(FinetuneTask):
    learning_rate = 3e-5

    def __init__(self, data: FinetuneData) -> None:
        self._sam = load_module(data.base, Sam2Module)
        model = self._sam.model
        draw = partial(_draw, Balanced(data.learned, data.weights))
        # Two of the decoder's layers run as a part of the encoder.
        body = [p for n, p in model.named_parameters() if not n.startswith("mask_decoder") or ".conv_s" in n]
        super().__init__(data, self._sam, body, draw)
        for name, parameter in model.named_parameters():
            if not name.startswith(_IMAGE_PARTS):  # the video memory takes no part in these losses
                parameter.requires_grad_(False)

    def losses(self, *example: Tensor) -> dict[str, Tensor]:
        """The first candidate is to be right, and so is the best of the other three, as SAM was trained."""
        outlines, estimates = [], []
        for logits, expected, truth in self._candidates(*example):
            errors = functional.binary_cross_entropy_with_logits(
                logits, truth.expand_as(logits), reduction="none"
            )
            hardest = errors.topk(max(int(_HARDEST * len(truth)), 1)).values.mean(1)
            outlines.append(hardest[0] + hardest[1:].min())
            estimates.append(functional.l1_loss(expected, _ious(logits, truth)))
        return {"mask": torch.stack(outlines).mean(), "expected IoU": torch.stack(estimates).mean()}

    def measure(self, device: str, original: bool) -> dict[str, float]:
        """Of the candidate that a run would choose, from boxes that are jittered the same way each time."""
        random, ious = np.random.default_rng(0), []
        for sample in spread(self.data.held_out, _HELD_OUT):
            _, prompts, truths = view = _view(sample, random, varied=False)
            candidates = self._candidates(*on(device, view))
            for prompt, near, (logits, expected, truth) in zip(prompts, truths >= 0, candidates, strict=True):
                planes = np.zeros((len(logits), *near.shape), bool)
                planes[:, near] = (logits > 0).cpu().numpy()
                masks = list(map(MaskCandidate, map(Mask.from_array, planes), expected.tolist()))
                ious.append(
                    _ious(logits, truth)[
                        score_candidates(masks, prompt * np.tile(near.shape[::-1], 2)).argmax()
                    ]
                )
        return {"mask IoU": 100 * torch.stack(ious).mean().item()}

    def _candidates(
        self, image: Tensor, boxes: Tensor, truths: Tensor
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each box: four candidates' logits at the known pixels near it, their IoUs, the truth."""
        logits, expected, _ = self._sam.decode(*self._sam.encode(image), boxes)
        logits = functional.interpolate(logits.float(), truths.shape[1:], mode="bilinear")
        known = truths >= 0
        rows = zip(logits, expected.float(), truths.float(), known, strict=True)
        return [(planes[:, near], ious, truth[near]) for planes, ious, truth, near in rows]

    def write(self, folder: Path) -> None:
        self._sam.model.save_pretrained(folder)


def _draw(frames: Balanced, random: Generator) -> Example:
    return _view(frames.draw(random), random, varied=True)


def _view(sample: Sample, random: Generator, varied: bool) -> Example:
    """As the pipeline would see it: the picture, the boxes, and for each a map of 1, 0 or −1 (unknown)."""
    image, ids = sample.cached_video.read(sample.frame)
    chosen = random.permutation(np.flatnonzero(sample.objects > 0))[:_BOXES]
    size = np.tile(ids.shape[::-1], 2)
    boxes = sample.boxes[chosen]
    if varied:
        image = augmentation.with_gamma(random, image)
        if random.random() < 0.5:
            image, ids, boxes = image[:, ::-1], ids[:, ::-1], abs([1, 0, 1, 0] - boxes[:, [2, 1, 0, 3]])
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = (boxes + random.normal(0, _JITTER, boxes.shape).clip(-0.2, 0.2) * sides).clip(0, 1) * size
    region = region_around(boxes, *ids.shape)
    height, width = input_shape_for(region, _PRESET.segmenter_shapes(_PRESET.size))
    small = cv2.resize(crop(ids, region), (width // 2, height // 2), interpolation=cv2.INTER_NEAREST_EXACT)
    prompts = to_region_coordinates(boxes, region)
    truths = [
        _truth(np.asarray(small, np.int16), *pair)
        for pair in zip(sample.objects[chosen], prompts, strict=True)
    ]
    return resize(crop(image, region), height, width)[None], prompts, np.array(truths, np.int8)


def _truth(ids: Ids, number: int, prompt: np.ndarray) -> Ids:
    margin = _MARGIN * (prompt[2:] - prompt[:2]) + 0.02
    around = np.append(prompt[:2] - margin, prompt[2:] + margin).clip(0, 1) * np.tile(ids.shape[::-1], 2)
    x0, y0, x1, y1 = np.rint(around).astype(int).tolist()
    near = Mask(np.ones((y1 - y0, x1 - x0), bool), x0, y0, ids.shape).to_array()
    known = near & (ids >= 0)
    return np.where(known if known.any() else near, ids == number, np.int16(-1))


def _ious(logits: Tensor, truth: Tensor) -> Tensor:
    inside, true = logits > 0, truth > 0
    return ((inside & true).sum(1) + 1e-6) / ((inside | true).sum(1) + 1e-6)
