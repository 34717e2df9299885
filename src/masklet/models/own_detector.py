"""A user's function or object as a detector. Its classes become known only as it finds them."""

import threading
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from masklet.errors import MaskletError
from masklet.models.protocols import as_detections
from masklet.structures.detections import Detections
from masklet.structures.images import RgbImage

MAX_CLASSES = 1000
"""How many classes it may find in one video."""


class OwnFunction:
    """Calls a user's detector on one image at a time, since few are safe for threads.

    Unless it has an `identity`, nothing tells whether its weights are the same as in an earlier process. So
    it gets one that is new.
    """

    def __init__(self, function: Callable[[RgbImage], Any]) -> None:
        name = getattr(function, "__qualname__", type(function).__qualname__)
        self.identity = f"{name}({getattr(function, 'identity', None) or uuid.uuid4().hex})"
        labels = getattr(function, "labels", ())
        self.labels: Mapping[int, str] = labels if isinstance(labels, Mapping) else dict(enumerate(labels))
        """The name of each class id, as far as it says."""
        self._function = function
        self._busy = threading.Lock()

    def __call__(self, image: RgbImage) -> Detections:
        with self._busy:
            return as_detections(self._function(image.copy()), self.labels)  # it may draw on the image


class OwnDetector:
    """A `Detector` for one video. Each class that the function finds takes the next free column.

    Attributes:
        classes: The names of the columns so far.
    """

    labels = tuple(map(str, range(MAX_CLASSES)))
    sees_whole_frames = True

    def __init__(self, function: OwnFunction, unnamed: str) -> None:
        self.identity = function.identity
        self.classes: list[str] = []
        self._function = function
        self._unnamed = unnamed

    def __call__(self, image: RgbImage) -> Detections:
        found = self._function(image)
        scores, count = np.zeros((len(found), MAX_CLASSES), np.float32), found.class_scores.shape[1]
        for column in np.flatnonzero(found.class_scores.any(axis=0)).tolist():
            default = f"class {column}" if count > 1 else self._unnamed
            name = found.labels[column] if found.labels else self._function.labels.get(column, default)
            scores[:, self._column(name)] += found.class_scores[:, column]
        return Detections(found.boxes, found.confidences, scores, found.masks)

    def _column(self, name: str) -> int:
        if name not in self.classes:
            if len(self.classes) == MAX_CLASSES:
                raise MaskletError(f"the detector finds more classes than the limit of {MAX_CLASSES}")
            self.classes.append(name)
        return self.classes.index(name)
