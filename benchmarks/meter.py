"""Wrappers of the model protocols that tell how a run's time divides between the models.

Threads overlap in a run, so calls are only recorded during it, and a sample is timed alone afterwards.
A record holds just the image's shape and the boxes, since keeping pixels would raise the peak memory.
"""

import timeit
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from statistics import median
from typing import TypeVar

import numpy as np

from masklet import Detections, Mask
from masklet.models import Classifier, Detector, Embedder, ImageEmbedding, MaskCandidate, Segmenter
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box
from masklet.structures.images import RgbImage

_REPLAYED_CALLS = 15
_REPEATS = 3

Call = TypeVar("Call")
Shape = tuple[int, ...]


class MeteredDetector:
    """A `Detector` that records its calls."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._calls: list[Shape] = []
        self.identity = detector.identity
        self.labels = detector.labels

    def __call__(self, image: RgbImage) -> Detections:
        self._calls.append(image.shape)
        return self._detector(image)

    def seconds(self) -> float:
        """Return the time that all the calls so far take with the processor to themselves."""
        return _total_seconds(self._calls, lambda shape: partial(self._detector, _blank(shape)))


class MeteredCropModel:
    """A `Classifier` or an `Embedder` that records its calls."""

    def __init__(self, model: Classifier | Embedder) -> None:
        self._model = model
        self._calls: list[tuple[Shape, Box]] = []
        self.identity = model.identity

    def __call__(self, image: RgbImage, mask: Mask) -> FloatArray:
        self._calls.append((image.shape, mask.box))
        return self._model(image, mask)

    def seconds(self) -> float:
        """Return the time that all the calls so far take with the processor to themselves."""

        def prepare(call: tuple[Shape, Box]) -> Callable[[], object]:
            shape, (x0, y0, x1, y1) = call
            mask = Mask(np.ones((y1 - y0, x1 - x0), bool), x0, y0, (shape[0], shape[1]))
            return partial(self._model, _blank(shape), mask)

        return _total_seconds(self._calls, prepare)


class MeteredSegmenter:
    """A `Segmenter` that records each image that it encodes, and each box that is segmented in one."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._encoded: list[tuple[Shape, FloatArray]] = []
        self._segmented: list[tuple[Shape, FloatArray, FloatArray]] = []
        self.identity = segmenter.identity

    def encode(self, image: RgbImage, boxes: FloatArray) -> ImageEmbedding:
        call = image.shape, boxes.copy()
        self._encoded.append(call)
        embedding = self._segmenter.encode(image, boxes)
        return _MeteredEmbedding(embedding, lambda box: self._segmented.append((*call, box)))

    def encoder_seconds(self) -> float:
        """Return the time that all the calls of `encode` take with the processor to themselves."""

        def prepare(call: tuple[Shape, FloatArray]) -> Callable[[], object]:
            shape, boxes = call
            return partial(self._segmenter.encode, _blank(shape), boxes)

        return _total_seconds(self._encoded, prepare)

    def decoder_seconds(self) -> float:
        """Return the time that all the segmented boxes take with the processor to themselves."""

        def prepare(call: tuple[Shape, FloatArray, FloatArray]) -> Callable[[], object]:
            shape, encoded_boxes, box = call
            embedding = self._segmenter.encode(_blank(shape), encoded_boxes)
            return lambda: list(embedding.segment(box[None]))

        return _total_seconds(self._segmented, prepare)


class _MeteredEmbedding:
    def __init__(self, embedding: ImageEmbedding, record: Callable[[FloatArray], None]) -> None:
        self._embedding = embedding
        self._record = record

    def covers(self, box: FloatArray) -> bool:
        return self._embedding.covers(box)

    def segment(self, boxes: FloatArray) -> Iterable[Sequence[MaskCandidate]]:
        for box in boxes:
            self._record(box.copy())
        return self._embedding.segment(boxes)


def _blank(shape: Shape) -> RgbImage:
    return np.full(shape, 128, np.uint8)


def _total_seconds(calls: Sequence[Call], prepare: Callable[[Call], Callable[[], object]]) -> float:
    """Estimate the time of all the calls from an evenly spaced sample. `prepare` makes one replayable."""
    if not calls:
        return 0.0
    sample = np.linspace(0, len(calls) - 1, min(len(calls), _REPLAYED_CALLS), dtype=int)
    times = [median(timeit.repeat(prepare(calls[index]), number=1, repeat=_REPEATS)) for index in sample]
    return len(calls) * float(np.mean(times))
