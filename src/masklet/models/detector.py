"""Object detection with any detector or instance segmenter of transformers, DETR by default."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime.backends import Network, cached_metadata
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import GraphSpec
from masklet.models.runtime.precision import probe_images
from masklet.settings import DEFAULT_DETECTOR
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_centre, box_size, expand_box
from masklet.structures.detections import Detections
from masklet.structures.images import RgbImage, network_shape, resize, upsample_map
from masklet.structures.masks import Mask
from masklet.utils.files import PathLike

if TYPE_CHECKING:
    from masklet.models.modules.detector import DetectorModule


class _Thresholds(NamedTuple):
    """The raw probabilities that score calibration maps to a confidence of 0.5."""

    tiny: float
    other: float


# A softmax head is far surer of itself than a sigmoid one, and DETR's sees people in any blur that is
# smaller than its stride.
_SOFTMAX_THRESHOLDS = _Thresholds(tiny=0.9, other=0.7)
_SIGMOID_THRESHOLDS = _Thresholds(tiny=0.5, other=0.4)
_TINY_PIXELS = 32  # the longer side of a tiny box, as the network sees it
_MIN_MASKED_PROBABILITY = 0.1  # a less likely query is not worth drawing
_GPU_BATCH_SIZE = 8
_TRACED_SHAPE = 384, 448
_COMPARED_QUERIES = 5
# The architectures that compute their position embeddings and anchors for any input size.
_RESIZABLE = (
    *("detr", "table-transformer", "yolos", "conditional_detr", "deformable_detr"),
    *("rt_detr", "rt_detr_v2", "d_fine"),
)


class DetectorCard(NamedTuple):
    """What must be known of a detector's checkpoint without loading PyTorch."""

    architecture: str
    labels: list[str]
    fixed_shape: list[int] | None
    """The height and width that its processor insists on, if any."""
    softmax: bool
    """Whether its head is a softmax with a class for no object, rather than a sigmoid."""
    has_masks: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "DetectorCard":
        return cls(**cached_metadata(checkpoint, _describe))


class TransformersDetector:
    """A `Detector` that runs a checkpoint of transformers.

    Its confidences are calibrated, so that 0.5 means the same for softmax and sigmoid heads.

    Args:
        name: A name on the Hugging Face hub, or a folder.
        size: The short side, in pixels, at which the network sees an image.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        rescale: Whether `size` also applies to a checkpoint whose processor has a fixed input size.
    """

    def __init__(
        self, name: PathLike = DEFAULT_DETECTOR, size: int = 448, device: str = "cpu", rescale: bool = False
    ) -> None:
        checkpoint = Checkpoint(os.fspath(name), "detector")
        card = DetectorCard.of(checkpoint)
        self._network = Network(checkpoint, load_module, device)
        self._fixed_shape = _rescaled_shape(card, size) if rescale else card.fixed_shape
        self._takes_any_size = card.architecture == "detr"
        self._thresholds = _SOFTMAX_THRESHOLDS if card.softmax else _SIGMOID_THRESHOLDS
        self.size = (
            min(self._fixed_shape) if self._fixed_shape == card.fixed_shape and self._fixed_shape else size
        )
        """The short side that it sees, which is another than was asked for if its checkpoint insists."""
        self.labels = card.labels
        self.batch_size = 1 if device == "cpu" else _GPU_BATCH_SIZE
        self.identity = f"{checkpoint.identity} at {self._fixed_shape or size}"
        self.rescaled = self._fixed_shape != card.fixed_shape
        """Whether it runs at another size than the one that its checkpoint fixes."""

    def __call__(self, image: RgbImage) -> Detections:
        """Return a detection for each of the network's queries."""
        return self.detect_batch([image])[0]

    def detect_batch(self, images: Sequence[RgbImage]) -> list[Detections]:
        """Detect the objects in each of some images of one size."""
        height, width = images[0].shape[:2]
        shape = self.input_shape(height, width)
        spec, traced = (DETECT_AT_ANY_SIZE, _TRACED_SHAPE) if self._takes_any_size else (DETECT, shape)
        graph = self._network.graph(spec, traced, lambda: [probe_images(*traced)])
        outputs = graph(np.stack([resize(image, *shape) for image in images]))
        return [self._decode(output, height, width) for output in zip(*outputs, strict=True)]

    def input_shape(self, height: int, width: int) -> tuple[int, int]:
        """Return the (height, width) at which the network sees an image of the given size."""
        if self._fixed_shape:
            return self._fixed_shape[0], self._fixed_shape[1]
        return network_shape(height, width, self.size)

    def _decode(self, output: Sequence[FloatArray], height: int, width: int) -> Detections:
        probabilities, class_scores, boxes = output
        masks, capacity = None, len(boxes)
        if boxes.ndim == 3:
            likely = np.flatnonzero((probabilities >= _MIN_MASKED_PROBABILITY) & (boxes > 0).any(axis=(1, 2)))
            masks = [_upsampled(boxes[row], height, width) for row in likely]
            edges = np.reshape([mask.main_box() for mask in masks], (-1, 4)) / (width, height, width, height)
            boxes = np.hstack([box_centre(edges), box_size(edges)])
            probabilities, class_scores = probabilities[likely], class_scores[likely]
        centres, sizes = boxes[:, :2], boxes[:, 2:]
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        corners = corners.clip(0, 1) * np.array([width, height, width, height], np.float32)
        is_tiny = (sizes * self.input_shape(height, width)[::-1]).max(axis=1) < _TINY_PIXELS
        thresholds = np.where(is_tiny, self._thresholds.tiny, self._thresholds.other).astype(np.float32)
        confidences = _calibrate_scores(probabilities, thresholds)
        return Detections(corners, confidences, class_scores[:, : len(self.labels)], masks, capacity)


def _upsampled(logits: FloatArray, height: int, width: int) -> Mask:
    """Return the mask of a map of logits across a whole image, and compute only the pixels near it."""
    cells = expand_box(Mask.from_array(logits > 0).box, 1, 1, *logits.shape)
    x0, y0, x1, y1 = (
        np.rint(cells * np.tile(np.divide((width, height), logits.shape[::-1]), 2)).astype(int).tolist()
    )
    patch = upsample_map(logits, (0, 0, width, height), (x0, y0, max(x1, x0 + 1), max(y1, y0 + 1))) > 0
    return Mask.from_patch(patch, x0, y0, (height, width))


def _calibrate_scores(probabilities: FloatArray, thresholds: FloatArray) -> FloatArray:
    """Map probabilities piecewise linearly, so that 0 and 1 stay and each one's threshold becomes 0.5."""
    ranges = np.where(probabilities < thresholds, thresholds, 1 - thresholds)
    return (0.5 + 0.5 * (probabilities - thresholds) / ranges).clip(0, 1)


def _rescaled_shape(card: DetectorCard, size: int) -> list[int] | None:
    """Scale a checkpoint's fixed input shape to a short side of about `size`, if it has one that may."""
    if not card.fixed_shape or size == min(card.fixed_shape) or card.architecture not in _RESIZABLE:
        return card.fixed_shape
    return [32 * round(side * size / min(card.fixed_shape) / 32) for side in card.fixed_shape]


def load_module(folder: Path) -> "DetectorModule":
    """Import PyTorch, and load the module of a checkpoint's folder."""
    from masklet.models.modules.detector import DetectorModule

    return DetectorModule(folder)


def _describe(folder: Path) -> dict[str, Any]:
    return load_module(folder).eval().describe()


def _match_queries(
    outputs: Sequence[NDArray[Any]], reference: Sequence[NDArray[Any]]
) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
    """Pair the most confident queries of each side with the nearest query of the other.

    A detector's output is a set, and rounding may hand an object to another query. Boxes are weighted by
    confidence, since those of queries that found nothing are noise.
    Both arguments are confidences (1, n), scores (1, n, labels) and boxes (1, n, 4) or masks' logits.
    """
    outputs, reference = (
        [confidences, scores, confidences[..., None] * (boxes if boxes.ndim == 3 else _profiles(boxes))]
        for confidences, scores, boxes in (outputs, reference)
    )
    ours, theirs = (np.column_stack([output[0] for output in side]) for side in (outputs, reference))
    our_best, their_best = (np.argsort(-rows[:, 0])[:_COMPARED_QUERIES] for rows in (ours, theirs))
    our_matches = [np.linalg.norm(ours - theirs[query], axis=1).argmin() for query in their_best]
    their_matches = [np.linalg.norm(theirs - ours[query], axis=1).argmin() for query in our_best]
    return (
        [output[0, [*our_best, *our_matches]] for output in outputs],
        [output[0, [*their_matches, *their_best]] for output in reference],
    )


def _profiles(logits: NDArray[Any]) -> NDArray[Any]:
    """Return how much of each row and each column the masks cover, which one pixel changes little."""
    covered = np.tanh(logits) / 2 + 0.5
    return np.concatenate([covered.mean(axis=2), covered.mean(axis=3)], axis=2)


DETECT = GraphSpec(
    "detect",
    float_layers=("decoder", "predictor", "classifier", "embed"),  # few queries, and they double the error
    measured_backbone=DEFAULT_DETECTOR,
    align=_match_queries,
)
DETECT_AT_ANY_SIZE = replace(DETECT, free_axes=[(1, 2)])
"""For DETR, whose traced graph is known to hold no size. Other architectures are compiled for each."""
