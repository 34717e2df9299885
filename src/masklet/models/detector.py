"""Finding boxes, with any detection checkpoint of transformers."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from masklet.errors import MaskletError
from masklet.models.runtime import backends
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.precision import probe_images
from masklet.structures.arrays import FloatArray
from masklet.structures.detections import Detections
from masklet.structures.images import RgbImage, network_shape, resize

# The probability from which a speck is believable, and anything larger. A softmax head is
# far surer of itself than a sigmoid one, and DETR's sees people in any blur smaller than its stride.
_BELIEVABLE_SOFTMAX, _BELIEVABLE_SIGMOID = (0.9, 0.7), (0.5, 0.4)
_SOFTMAX_HEADS = ("detr", "table-transformer", "yolos")
_SPECK_PIXELS = 32
# The architectures that compute their position embeddings and anchors for any input size.
_RESIZABLE = (*_SOFTMAX_HEADS, "conditional_detr", "deformable_detr", "rt_detr", "rt_detr_v2", "d_fine")


class Detector:
    """Finds boxes in frames that are resized to a short side of `size` pixels.

    A checkpoint whose processor has a fixed input size keeps that size, unless `rescale` is set.
    """

    def __init__(self, name: str, size: int, device: str, rescale: bool = False) -> None:
        checkpoint = Checkpoint(name, "detector")
        self._size = size
        self._fixed_shape = own_shape = checkpoint.card["size"]
        if own_shape and rescale and size != min(own_shape):
            if checkpoint.card["architecture"] not in _RESIZABLE:
                raise MaskletError(
                    f"`size` cannot be used with the detector {name}, "
                    f"which takes only {own_shape[1]}x{own_shape[0]} pixels"
                )
            self._fixed_shape = [32 * round(side * size / min(own_shape) / 32) for side in own_shape]
        self.rescaled: bool = self._fixed_shape != own_shape
        """Whether it runs at another size than the one that its checkpoint fixes."""
        self._graph = cache(
            lambda shape: backends.load_graph(checkpoint, "Detect", [probe_images(*shape)], device)
        )
        self.batch_size = 1 if device == "cpu" else 8
        self.labels: list[str] = checkpoint.card["labels"]
        self.capacity = math.inf
        """How many boxes it can give for a frame. It is known after the first."""
        softmax = checkpoint.card["architecture"] in _SOFTMAX_HEADS
        self._believable = _BELIEVABLE_SOFTMAX if softmax else _BELIEVABLE_SIGMOID

    def __call__(self, images: Sequence[RgbImage]) -> list[Detections]:
        """The pictures have one size. `batch_size` of them keep the device busy."""
        height, width = images[0].shape[:2]
        shape = self.input_shape(height, width)
        outputs = self._graph(shape)(np.stack([resize(image, *shape) for image in images]))
        self.capacity = outputs[0].shape[1]
        return [self._read(output, height, width) for output in zip(*outputs, strict=True)]

    def _read(self, output: Sequence[FloatArray], height: int, width: int) -> Detections:
        confidences, scores, boxes = output
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        corners = corners.clip(0, 1) * np.array([width, height, width, height], np.float32)
        specks = (boxes[:, 2:] * self.input_shape(height, width)[::-1]).max(1) < _SPECK_PIXELS
        even = np.where(specks, *self._believable).astype(np.float32)
        confidences = 0.5 + 0.5 * (confidences - even) / np.where(confidences < even, even, 1 - even)
        found = Detections(corners, confidences.clip(0, 1), scores[:, : len(self.labels)])
        found = found[(corners[:, 2:] - corners[:, :2]).min(1) >= 1]
        return found[np.argsort(-found.confidences, kind="stable")]

    def input_shape(self, height: int, width: int) -> tuple[int, int]:
        """The (height, width) at which the network sees a frame of the given size."""
        if fixed := self._fixed_shape:
            return fixed[0], fixed[1]
        return network_shape(height, width, self._size)
