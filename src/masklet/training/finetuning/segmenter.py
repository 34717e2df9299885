"""Fine-tuning the segmenter from boxes to the user's masks, by Box2Seg's recipe (Luiten et al. 2018)."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from masklet.config import PRESETS
from masklet.models import MaskCandidate, sam2
from masklet.models.candidates import best_candidate
from masklet.models.regions import input_shape_for, region_around, to_region_coordinates
from masklet.models.runtime.backends import load_module
from masklet.settings import Settings
from masklet.structures.images import crop, resize
from masklet.structures.masks import Mask
from masklet.training.data import augmentation
from masklet.training.data.frame_cache import IdMap
from masklet.training.finetuning.sampling import BalancedSampler, Sample, subsample_each_dataset
from masklet.training.finetuning.task import Example, FinetuneData, FinetuneTask, to_tensors

_BOX_JITTER = 0.05  # the standard deviation of each edge, as a share of the box's side
_HARD_PIXEL_SHARE = 0.25  # the bootstrapped cross-entropy counts only this share of the pixels
_BOX_MARGIN = 0.2  # a share of the box's side: a little more than a mask is cut to at run time
_MAX_BOXES_PER_IMAGE = 4
_MAX_VALIDATION_FRAMES = 60  # the most validation frames of each dataset
_IMAGE_PARTS = (
    "vision_encoder",
    "prompt_encoder",
    "mask_decoder",
    "shared_image_embedding",
    "no_memory_embedding",
)
_PRESET = PRESETS[Settings.preset]


class SegmenterTask(FinetuneTask):
    """Fine-tunes the mask decoder of SAM 2. The video memory is saved unchanged."""

    learning_rate = 3e-5

    def __init__(self, data: FinetuneData) -> None:
        self._sam = load_module(data.base, sam2.load_module)
        model = self._sam.model
        draw = partial(_draw, BalancedSampler(data.training, data.weights))
        # Two of the decoder's layers run as a part of the encoder.
        backbone = [
            p for n, p in model.named_parameters() if not n.startswith("mask_decoder") or ".conv_s" in n
        ]
        super().__init__(data, self._sam, backbone, draw)
        for name, parameter in model.named_parameters():
            if not name.startswith(_IMAGE_PARTS):  # the video memory takes no part in these losses
                parameter.requires_grad_(False)

    def losses(self, *example: Tensor) -> dict[str, Tensor]:
        """Supervise the first candidate and the best of the other three, as SAM was trained."""
        mask_losses, iou_losses = [], []
        for logits, predicted_ious, target in self._candidates(*example):
            errors = functional.binary_cross_entropy_with_logits(
                logits, target.expand_as(logits), reduction="none"
            )
            hardest = errors.topk(max(int(_HARD_PIXEL_SHARE * len(target)), 1)).values.mean(1)
            mask_losses.append(hardest[0] + hardest[1:].min())
            iou_losses.append(functional.l1_loss(predicted_ious, _ious(logits, target)))
        return {"mask": torch.stack(mask_losses).mean(), "expected IoU": torch.stack(iou_losses).mean()}

    def evaluate(self, device: str, original: bool) -> dict[str, float]:
        """Return the IoU of the candidate that a run would choose. Boxes are jittered alike each time."""
        random = np.random.default_rng(0)
        ious = []
        for sample in subsample_each_dataset(self.data.held_out, _MAX_VALIDATION_FRAMES):
            example = _load_example(sample, random, augment=False)
            _, prompts, targets = example
            candidates = self._candidates(*to_tensors(device, example))
            for prompt, known, (logits, predicted_ious, target) in zip(
                prompts, targets >= 0, candidates, strict=True
            ):
                planes = np.zeros((len(logits), *known.shape), bool)
                planes[:, known] = (logits > 0).cpu().numpy()
                masks = list(map(MaskCandidate, map(Mask.from_array, planes), predicted_ious.tolist()))
                best = best_candidate(masks, prompt * np.tile(known.shape[::-1], 2))
                ious.append(_ious(logits, target)[best])
        return {"mask IoU": 100 * torch.stack(ious).mean().item()}

    def _candidates(
        self, image: Tensor, boxes: Tensor, targets: Tensor
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return each box's logits (4, pixels), predicted IoUs (4,) and target (pixels,).

        The pixels are those near the box that are not ignored.
        """
        corners = torch.tensor(sam2.BOX_CORNERS, device=boxes.device)
        logits, predicted_ious, *_ = self._sam.decode(*self._sam.encode(image), corners, boxes.view(-1, 2, 2))
        logits = functional.interpolate(logits.float(), targets.shape[1:], mode="bilinear")
        known = targets >= 0
        rows = zip(logits, predicted_ious.float(), targets.float(), known, strict=True)
        return [(planes[:, near], ious, target[near]) for planes, ious, target, near in rows]

    def write(self, folder: Path) -> None:
        self._sam.model.save_pretrained(folder)


def _draw(sampler: BalancedSampler, random: Generator) -> Example:
    return _load_example(sampler.draw(random), random, augment=True)


def _load_example(sample: Sample, random: Generator, augment: bool) -> Example:
    """Crop a frame around some of its objects' jittered boxes, as the pipeline would.

    Returns the image (1, H, W, 3), the boxes (n, 4) in [0, 1], and their targets (n, H/2, W/2).
    """
    image, ids = sample.cached_video.read(sample.frame)
    chosen = random.permutation(np.flatnonzero(sample.objects > 0))[:_MAX_BOXES_PER_IMAGE]
    size = np.tile(ids.shape[::-1], 2)
    boxes = sample.boxes[chosen]
    if augment:
        image = augmentation.random_gamma(random, image)
        if random.random() < 0.5:
            image, ids = image[:, ::-1], ids[:, ::-1]
            x0, y0, x1, y1 = boxes.T
            boxes = np.abs(np.column_stack([1 - x1, y0, 1 - x0, y1]))
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = (boxes + random.normal(0, _BOX_JITTER, boxes.shape).clip(-0.2, 0.2) * sides).clip(0, 1) * size
    region = region_around(boxes, *ids.shape)
    height, width = input_shape_for(region, _PRESET.size)
    small = cv2.resize(crop(ids, region), (width // 2, height // 2), interpolation=cv2.INTER_NEAREST_EXACT)
    prompts = to_region_coordinates(boxes, region)
    targets = [
        _target(np.asarray(small, np.int16), *pair)
        for pair in zip(sample.objects[chosen], prompts, strict=True)
    ]
    return resize(crop(image, region), height, width)[None], prompts, np.array(targets, np.int8)


def _target(ids: IdMap, id: int, prompt: np.ndarray) -> IdMap:
    """Return a map of 1 on the object, 0 beside it, and −1 in ignore regions and far from the prompt."""
    margin = _BOX_MARGIN * (prompt[2:] - prompt[:2]) + 0.02
    around = np.append(prompt[:2] - margin, prompt[2:] + margin).clip(0, 1) * np.tile(ids.shape[::-1], 2)
    x0, y0, x1, y1 = np.rint(around).astype(int).tolist()
    near = Mask(np.ones((y1 - y0, x1 - x0), bool), x0, y0, ids.shape).to_array()
    known = near & (ids >= 0)
    return np.where(known if known.any() else near, ids == id, np.int16(-1))


def _ious(logits: Tensor, target: Tensor) -> Tensor:
    inside, true = logits > 0, target > 0
    return ((inside & true).sum(1) + 1e-6) / ((inside | true).sum(1) + 1e-6)
