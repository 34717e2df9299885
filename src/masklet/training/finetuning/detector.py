"""The detector: new classes beside the old ones, from sets that each label only some of what they show."""

import contextlib
import io
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.random import Generator
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor, nn
from torch.nn.utils import parametrize

from masklet.models.detector import DetectorCard
from masklet.models.modules.detector import DetectorModule, class_probabilities, read_config
from masklet.models.modules.pretrained import load_pretrained
from masklet.models.runtime.backends import load_module
from masklet.training.data import augmentation
from masklet.training.finetuning.sampling import Balanced, Sample, spread
from masklet.training.finetuning.set_loss import corners, set_losses
from masklet.training.finetuning.task import Example, FinetuneData, FinetuneTask, on

_NEW_ROWS = 700  # how much faster a new class's weights learn than the others, which would forget
_HELD_OUT = 60  # frames of each set


class DetectorTask(FinetuneTask):
    batch, learning_rate = 2, 3e-6

    def __init__(
        self, data: FinetuneData, labels: Sequence[str], columns: Sequence[int], complete: NDArray[np.bool_]
    ) -> None:
        """`labels` are its outputs from now on, and `columns` say which is each of the frame caches' classes.

        `complete` (learned sets and then held-out ones, labels) says of which every object is labelled.
        """
        self._detect, card = load_module(data.base, DetectorModule), DetectorCard.of(data.base)
        self._original, self._known = [self._detect.model], len(card.labels)
        self._detect.model = model = _widened(self._detect.model, data.base.folder, labels)
        self._labels, self._columns, self._complete = labels, np.array(columns), complete
        self._shape = card.fixed_shape
        draw = partial(_draw, Balanced(data.learned, data.weights), self._shape, self._columns, complete)
        body = [p for name, p in model.named_parameters() if {"backbone", "encoder"} & set(name.split("."))]
        super().__init__(data, self._detect, body, draw)

    def losses(self, *example: Tensor) -> dict[str, Tensor]:
        output = self._detect.model(pixel_values=self._detect.normalize(example[0]))
        answers = {"": (output.logits, output.pred_boxes)}
        if "enc_topk_logits" in output:  # RT-DETR's kind must also learn where to put its queries
            answers["proposed "] = output.enc_topk_logits, output.enc_topk_bboxes
        with torch.autocast(example[0].device.type, enabled=False):
            return {
                prefix + name: loss
                for prefix, (logits, boxes) in answers.items()
                for name, loss in set_losses(
                    logits[0].float(), corners(boxes[0].float()), *example[1:]
                ).items()
            }

    def measure(self, device: str, original: bool) -> dict[str, float]:
        """COCO's box AP. A class counts only in pictures that have it, or that would have it labelled."""
        model = self._original.pop().to(device) if original else self._detect.model
        truth: list[dict[str, Any]] = []
        found: list[dict[str, Any]] = []
        for image, sample in enumerate(spread(self.data.held_out, _HELD_OUT)):
            complete = self._complete[len(self.data.weights) + sample.set].copy()
            rgb, boxes, columns, ignored = _shown(sample, augmentation.UNCHANGED, self._shape, self._columns)
            complete[columns] = True
            truth += [_entry(image, *pair, iscrowd=0) for pair in zip(columns, boxes, strict=True)]
            truth += [_entry(image, c, box, iscrowd=1) for c in np.flatnonzero(complete) for box in ignored]
            output = model(pixel_values=self._detect.normalize(*on(device, [rgb])))
            scores = class_probabilities(output.logits[0], model.config.num_labels)
            rows = zip(*(x.tolist() for x in (*scores.max(1), corners(output.pred_boxes[0]))), strict=True)
            found += [_entry(image, c, box, score=score) for score, c, box in rows if complete[c]]
        precision = _average_precision(truth, found)
        kinds = {
            kind: [ap for c, ap in precision.items() if (c < self._known) == (kind == "known")]
            for kind in ("new", "known")
        }
        return {f"box AP of {kind} classes": 100 * float(np.mean(aps)) for kind, aps in kinds.items() if aps}

    def write(self, folder: Path) -> None:
        for module in self._detect.model.modules():
            for name in list(getattr(module, "parametrizations", ())):
                parametrize.remove_parametrizations(module, name)
        self._detect.model.save_pretrained(folder)


def _draw(
    frames: Balanced,
    shape: Sequence[int] | None,
    columns: NDArray[np.intp],
    complete: NDArray[np.bool_],
    random: Generator,
) -> Example:
    """Draw a jittered frame, as `_shown` gives it, followed by the classes that its set labels completely."""
    sample = frames.draw(random)
    return *_shown(sample, augmentation.jittering(random, 0.2), shape, columns), complete[sample.set]


def _shown(
    sample: Sample, change: augmentation.Transform, shape: Sequence[int] | None, columns: NDArray[np.intp]
) -> Example:
    """Return a picture, its objects' boxes and columns, and the boxes to ignore.

    `shape` is the detector's fixed height and width, if it has them.
    """
    height, width = shape or sample.cached_video.shape
    image, _ = change.apply(sample.cached_video.read(sample.frame), (height, width))
    moved = change.move(sample.boxes)
    boxes = moved.clip(0, 1).astype(np.float32)
    kept = (sample.objects > 0) & (_areas(boxes) > 0.3 * _areas(moved))
    return image[None], boxes[kept], columns[sample.classes][kept[sample.objects > 0]], boxes[~kept]


class _Eager(nn.Module):
    """Some rows of a weight as multiples of smaller ones. Adam moves all alike, so these move further."""

    scale: Tensor

    def __init__(self, like: Tensor, rows: slice) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones_like(like))
        self.scale[rows] = _NEW_ROWS

    def forward(self, stored: Tensor) -> Tensor:
        return stored * self.scale

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.scale


def _widened(old: Any, folder: Path, labels: Sequence[str]) -> Any:
    """A copy with a row for each new label in every weight that has one for each label.

    A new class starts as the mean of the old ones. A row after theirs, as for "no object", stays last.
    """
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
    config = read_config(folder, **names)
    model = load_pretrained(
        transformers.AutoModelForObjectDetection, folder, ignore_mismatched_sizes=True, config=config
    ).eval()
    known, before = old.config.num_labels, dict(old.named_parameters())
    for name, weight in list(model.named_parameters()):
        if weight.shape != (rows := before[name].detach()).shape:
            new = rows[:known].mean(0).expand(len(labels) - known, *rows.shape[1:])
            weight.data = torch.cat([rows[:known], new, rows[known:]])
            owner, _, own = name.rpartition(".")
            eager = _Eager(weight.data, slice(known, len(labels)))
            parametrize.register_parametrization(model.get_submodule(owner), own, eager)
    return model


def _areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def _entry(image: int, column: Any, box: Any, **more: float) -> dict[str, Any]:
    x0, y0, x1, y1 = map(float, box)
    place = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
    return {"image_id": image, "category_id": int(column)} | place | more


def _average_precision(truth: list[dict[str, Any]], found: list[dict[str, Any]]) -> dict[int, float]:
    """For each column that has a true box."""
    columns = sorted({entry["category_id"] for entry in truth if not entry["iscrowd"]})
    images = [{"id": image} for image in {entry["image_id"] for entry in truth}]
    with contextlib.redirect_stdout(io.StringIO()):
        true, detected = COCO(), COCO()
        for coco, entries in ((true, truth), (detected, found)):
            numbered = [entry | {"id": id} for id, entry in enumerate(entries, 1)]
            coco.dataset = {
                "images": images,
                "categories": [{"id": c} for c in columns],
                "annotations": numbered,
            }
            coco.createIndex()
        scoring = COCOeval(true, detected, "bbox")
        scoring.evaluate()
        scoring.accumulate()
    return dict(zip(columns, scoring.eval["precision"][..., 0, -1].mean((0, 1)).tolist(), strict=True))
