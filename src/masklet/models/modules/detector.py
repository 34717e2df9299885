"""Any detector or instance segmenter of transformers, as one module."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from masklet.models.modules.pretrained import Normalize, load_pretrained, load_processor

_PROBE_SHAPE = 128, 128
_INSTANCE_SEGMENTERS = {"Mask2FormerForUniversalSegmentation", "RfDetrForInstanceSegmentation"}


def is_softmax_head(logits: Tensor, num_labels: int) -> bool:
    """Return whether a head is a softmax, which has one more logit than labels, for no object."""
    return logits.shape[-1] > num_labels


def class_probabilities(logits: Tensor, num_labels: int) -> Tensor:
    """Turn a softmax or a sigmoid head's logits into probabilities of shape (..., num_labels)."""
    return logits.softmax(-1)[..., :-1] if is_softmax_head(logits, num_labels) else logits.sigmoid()


class DetectorModule(nn.Module):
    """A detector or an instance segmenter with a fixed number of queries, such as DETR or Mask2Former."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        config = read_config(folder)
        self.normalize = Normalize(folder)
        kind = transformers.AutoModelForObjectDetection
        if segmenters := set(config.architectures or ()) & _INSTANCE_SEGMENTERS:
            kind = getattr(transformers, segmenters.pop())
        self.model = load_pretrained(kind, folder, config=config)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Detect objects in uint8 RGB of shape (batch, height, width, 3).

        Returns each query's probability of being an object (batch, queries), of each class
        (batch, queries, labels), and its box as a centre and a size in [0, 1] (batch, queries, 4). A
        segmenter gives its mask's logits in the place of the box: (batch, queries, rows, columns).
        """
        (logits, shapes), num_labels = self._queries(self.normalize(images)), self.model.config.num_labels
        scores = class_probabilities(logits, num_labels)
        objectness = scores.sum(-1) if is_softmax_head(logits, num_labels) else scores.amax(-1)
        return objectness, scores, shapes

    def _queries(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the classes, and the masks or else the boxes, by any architecture's names."""
        output = self.model(pixel_values=pixels)
        logits, shapes = (
            next(output[name] for name in names if name in output)
            for names in (
                ("logits", "class_queries_logits"),
                ("pred_masks", "masks_queries_logits", "pred_boxes"),
            )
        )
        return logits, shapes

    @torch.no_grad()
    def describe(self) -> dict[str, Any]:
        """Return the fields of its `DetectorCard`."""
        config = self.model.config
        has_processor = (self._folder / "preprocessor_config.json").exists()
        size = load_processor(self._folder).size if has_processor else {}
        fixed_shape = [size["height"], size["width"]] if size.get("height") else None
        logits, shapes = self._queries(torch.zeros(1, 3, *(fixed_shape or _PROBE_SHAPE)))
        return {
            "architecture": config.model_type,
            "labels": [config.id2label.get(index, "N/A") for index in range(max(config.id2label) + 1)],
            "fixed_shape": fixed_shape,
            "softmax": is_softmax_head(logits, config.num_labels),
            "has_masks": shapes.ndim == 4,
        }


def read_config(folder: Path, **changes: Any) -> Any:
    """Read a detector's configuration, with `changes`, in a form that loads offline and at any input size."""
    config = json.loads((folder / "config.json").read_bytes()) | changes
    # Given only a backbone's name and arguments, transformers would ask the hub whether it is timm's.
    named = config.get("backbone") and config.get("backbone_kwargs") and not config.get("backbone_config")
    if named and config.get("use_timm_backbone", True):
        backbone, arguments = config.pop("backbone"), config.pop("backbone_kwargs")
        config["backbone_config"] = transformers.TimmBackboneConfig(backbone=backbone, **arguments)
    for name in ("anchor_image_size", "eval_size"):  # RT-DETR's kind would precompute for one size
        config.pop(name, None)
    if "model_type" not in config:
        raise ValueError("its config.json names no model_type")
    return transformers.AutoConfig.for_model(**config)
