"""Fine-tuning the detector: new classes beside the old ones, from partly labelled datasets."""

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
from masklet.training.finetuning.sampling import BalancedSampler, Sample, subsample_each_dataset
from masklet.training.finetuning.set_loss import set_losses, to_xyxy
from masklet.training.finetuning.task import Example, FinetuneData, FinetuneTask, to_tensors

_NEW_CLASS_RATE_FACTOR = 700  # on a new class's weights; at that rate, the others would forget
_MAX_VALIDATION_FRAMES = 60  # the most validation frames of each dataset


class DetectorTask(FinetuneTask):
    """Fine-tunes a detector with the set loss of DETR."""

    batch = 2
    learning_rate = 3e-6

    def __init__(
        self, data: FinetuneData, labels: Sequence[str], columns: Sequence[int], exhaustive: NDArray[np.bool_]
    ) -> None:
        """Load the detector, and give it an output for each of `labels`.

        `columns` has the output of each class of the frame caches. `exhaustive` (datasets, labels) says of
        which classes every object is labelled, for the training sets and then the held-out ones.
        """
        card = DetectorCard.of(data.base)
        self._detector = load_module(data.base, DetectorModule)
        self._original = self._detector.model
        self._num_known = len(card.labels)
        self._detector.model = model = _with_new_classes(self._original, data.base.folder, labels)
        self._columns = np.array(columns)
        self._exhaustive = exhaustive
        self._shape = card.fixed_shape
        draw = partial(
            _draw, BalancedSampler(data.training, data.weights), self._shape, self._columns, exhaustive
        )
        backbone = [
            p for name, p in model.named_parameters() if {"backbone", "encoder"} & set(name.split("."))
        ]
        super().__init__(data, self._detector, backbone, draw)

    def losses(self, *example: Tensor) -> dict[str, Tensor]:
        image, *targets = example
        output = self._detector.model(pixel_values=self._detector.normalize(image))
        predictions = {"": (output.logits, output.pred_boxes)}
        if "enc_topk_logits" in output:  # RT-DETR and its kin must also learn their query proposals
            predictions["proposed "] = output.enc_topk_logits, output.enc_topk_bboxes
        with torch.autocast(image.device.type, enabled=False):
            return {
                prefix + name: loss
                for prefix, (logits, boxes) in predictions.items()
                for name, loss in set_losses(logits[0].float(), to_xyxy(boxes[0].float()), *targets).items()
            }

    def evaluate(self, device: str, original: bool) -> dict[str, float]:
        """Return COCO's box AP. A class counts only in images that have it, or would have it labelled."""
        model = self._detector.model
        if original:
            model = self._original.to(device)
            del self._original  # it is evaluated only once, so its memory can be freed
        ground_truth: list[dict[str, Any]] = []
        predicted: list[dict[str, Any]] = []
        for image, sample in enumerate(subsample_each_dataset(self.data.held_out, _MAX_VALIDATION_FRAMES)):
            exhaustive = self._exhaustive[len(self.data.weights) + sample.dataset].copy()
            rgb, boxes, columns, ignored = _load_example(
                sample, augmentation.IDENTITY, self._shape, self._columns
            )
            exhaustive[columns] = True
            ground_truth += [
                _coco_annotation(image, *pair, iscrowd=0) for pair in zip(columns, boxes, strict=True)
            ]
            ground_truth += [
                _coco_annotation(image, c, box, iscrowd=1)
                for c in np.flatnonzero(exhaustive)
                for box in ignored
            ]
            output = model(pixel_values=self._detector.normalize(*to_tensors(device, [rgb])))
            scores = class_probabilities(output.logits[0], model.config.num_labels)
            confidences, labels = scores.max(1)
            rows = zip(
                confidences.tolist(), labels.tolist(), to_xyxy(output.pred_boxes[0]).tolist(), strict=True
            )
            predicted += [
                _coco_annotation(image, c, box, score=score) for score, c, box in rows if exhaustive[c]
            ]
        precision = _average_precision(ground_truth, predicted)
        groups = {
            "new": [ap for column, ap in precision.items() if column >= self._num_known],
            "known": [ap for column, ap in precision.items() if column < self._num_known],
        }
        return {f"box AP of {kind} classes": 100 * float(np.mean(aps)) for kind, aps in groups.items() if aps}

    def write(self, folder: Path) -> None:
        for module in self._detector.model.modules():
            for name in list(getattr(module, "parametrizations", ())):
                parametrize.remove_parametrizations(module, name)
        self._detector.model.save_pretrained(folder)


def _draw(
    sampler: BalancedSampler,
    shape: Sequence[int] | None,
    columns: NDArray[np.intp],
    exhaustive: NDArray[np.bool_],
    random: Generator,
) -> Example:
    """Draw a jittered example, followed by the mask of the classes that its dataset labels exhaustively."""
    sample = sampler.draw(random)
    return *_load_example(sample, augmentation.random_jitter(random, 0.2), shape, columns), exhaustive[
        sample.dataset
    ]


def _load_example(
    sample: Sample, transform: augmentation.Transform, shape: Sequence[int] | None, columns: NDArray[np.intp]
) -> Example:
    """Return an image, its objects' boxes and columns, and the boxes to ignore.

    `shape` is the detector's fixed height and width, if it has them.
    """
    height, width = shape or sample.cached_video.shape
    image, _ = transform.apply(sample.cached_video.read(sample.frame), (height, width))
    moved = transform.apply_to_boxes(sample.boxes)
    boxes = moved.clip(0, 1).astype(np.float32)
    kept = (sample.objects > 0) & (_areas(boxes) > 0.3 * _areas(moved))
    return image[None], boxes[kept], columns[sample.classes][kept[sample.objects > 0]], boxes[~kept]


class _ScaledRows(nn.Module):
    """A parametrization that stores some rows of a weight divided by a large factor.

    Adam moves all stored values alike, so this multiplies those rows' learning rate by that factor.
    """

    scale: Tensor

    def __init__(self, like: Tensor, rows: slice) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones_like(like))
        self.scale[rows] = _NEW_CLASS_RATE_FACTOR

    def forward(self, stored: Tensor) -> Tensor:
        return stored * self.scale

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.scale


def _with_new_classes(old: Any, folder: Path, labels: Sequence[str]) -> Any:
    """Return a copy of a model, with a row for each new label in every weight that has one for each label.

    A new class starts as the mean of the old ones. A row after theirs, as for "no object", stays last.
    """
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
    config = read_config(folder, **names)
    model = load_pretrained(
        transformers.AutoModelForObjectDetection, folder, ignore_mismatched_sizes=True, config=config
    ).eval()
    known = old.config.num_labels
    before = dict(old.named_parameters())
    for name, weight in list(model.named_parameters()):
        rows = before[name].detach()
        if weight.shape != rows.shape:
            new = rows[:known].mean(0).expand(len(labels) - known, *rows.shape[1:])
            weight.data = torch.cat([rows[:known], new, rows[known:]])
            owner, _, attribute = name.rpartition(".")
            scaled = _ScaledRows(weight.data, slice(known, len(labels)))
            parametrize.register_parametrization(model.get_submodule(owner), attribute, scaled)
    return model


def _areas(boxes: NDArray[Any]) -> NDArray[Any]:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def _coco_annotation(image: int, column: Any, box: Any, **more: float) -> dict[str, Any]:
    x0, y0, x1, y1 = map(float, box)
    geometry = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
    return {"image_id": image, "category_id": int(column)} | geometry | more


def _average_precision(
    ground_truth: list[dict[str, Any]], predicted: list[dict[str, Any]]
) -> dict[int, float]:
    """Return COCO's box AP, from 0 to 1, for each output that has a ground-truth box."""
    columns = sorted({entry["category_id"] for entry in ground_truth if not entry["iscrowd"]})
    images = [{"id": image} for image in {entry["image_id"] for entry in ground_truth}]
    with contextlib.redirect_stdout(io.StringIO()):
        coco_truth, coco_predicted = COCO(), COCO()
        for coco, entries in ((coco_truth, ground_truth), (coco_predicted, predicted)):
            numbered = [entry | {"id": id} for id, entry in enumerate(entries, 1)]
            coco.dataset = {
                "images": images,
                "categories": [{"id": c} for c in columns],
                "annotations": numbered,
            }
            coco.createIndex()
        evaluator = COCOeval(coco_truth, coco_predicted, "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
    return dict(zip(columns, evaluator.eval["precision"][..., 0, -1].mean((0, 1)).tolist(), strict=True))
