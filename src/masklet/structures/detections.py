"""What a detector finds in one image."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from masklet.errors import MaskletError
from masklet.structures.masks import Mask


class Detections:
    """The objects in one image, as columns of equal length in any order.

    Args:
        boxes: Shape (n, 4): x0, y0, x1, y1 in pixels of the image.
        confidences: Shape (n,), in [0, 1]. 0.5 stands for an even chance. A weak detection may continue a
            track, but not start one. By default all are 1.
        class_scores: Shape (n, labels): the probability of each of the detector's labels. By default all
            boxes are of one class.
        masks: Optionally a mask for each box, as a `Mask` or as an array of the image's height and width.
            They then take the place of the segmenter's in this frame.
        capacity: The most objects that the detector can report in an image, if it has a limit.

    Raises:
        MaskletError: If the columns don't have those shapes.
    """

    def __init__(
        self,
        boxes: ArrayLike,
        confidences: ArrayLike | None = None,
        class_scores: ArrayLike | None = None,
        masks: Sequence[Mask | NDArray[Any]] | NDArray[Any] | None = None,
        capacity: float = math.inf,
    ) -> None:
        self.boxes = np.asarray(boxes, np.float32)
        self.confidences = np.asarray(
            np.ones(len(self.boxes)) if confidences is None else confidences, np.float32
        )
        one_class = self.confidences.reshape(-1, 1)
        self.class_scores = np.asarray(one_class if class_scores is None else class_scores, np.float32)
        self.labels: Sequence[str] | None = None
        """The class of each column of `class_scores`, if they were made `from_labels`."""
        self.masks = None if masks is None else tuple(map(_as_mask, masks))
        self.capacity = capacity
        count = self.confidences.size
        if count == 0:  # an empty list has no second axis
            self.boxes = self.boxes.reshape(0, 4)
            self.class_scores = self.class_scores.reshape(0, self.class_scores.shape[-1])
        shapes = self.boxes.shape, self.confidences.shape, self.class_scores.shape
        if shapes != ((count, 4), (count,), (count, *self.class_scores.shape[-1:])):
            raise MaskletError(f"detections need the shapes (n, 4), (n,) and (n, labels), not {shapes}")
        if self.masks is not None and len(self.masks) != count:
            raise MaskletError(f"{count} detections cannot have {len(self.masks)} masks")

    @classmethod
    def from_class_ids(
        cls,
        boxes: ArrayLike,
        confidences: ArrayLike,
        class_ids: ArrayLike,
        num_classes: int,
        masks: Sequence[Mask | NDArray[Any]] | NDArray[Any] | None = None,
    ) -> "Detections":
        """Build detections that have one class each, given as an index into the detector's labels."""
        ids = np.asarray(class_ids, np.intp)
        if ids.shape != np.shape(confidences) or ((ids < 0) | (ids >= num_classes)).any():
            raise MaskletError(f"each detection needs one class id from 0 to {num_classes - 1}")
        class_scores = np.zeros((len(ids), num_classes), np.float32)
        class_scores[np.arange(len(ids)), ids] = confidences
        return cls(boxes, confidences, class_scores, masks)

    @classmethod
    def from_labels(
        cls,
        boxes: ArrayLike,
        confidences: ArrayLike,
        labels: Iterable[str],
        masks: Sequence[Mask | NDArray[Any]] | NDArray[Any] | None = None,
    ) -> "Detections":
        """Build detections that have one class each, given by its name."""
        names, ids = np.unique(list(map(str, labels)), return_inverse=True)
        found = cls.from_class_ids(boxes, confidences, ids, len(names), masks)
        found.labels = names.tolist()
        return found

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        """Join one or more sets of detections of the same image and labels."""
        masks = [mask for part in parts for mask in part.masks or ()]
        columns = zip(*((part.boxes, part.confidences, part.class_scores) for part in parts), strict=True)
        boxes, confidences, class_scores = map(np.concatenate, columns)
        return cls(boxes, confidences, class_scores, masks or None)

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return f"Detections({len(self)} boxes{'' if self.masks is None else ' with masks'})"

    def __getitem__(self, rows: NDArray[Any] | list[int]) -> "Detections":
        """Select rows by their indices, or by an array of booleans."""
        masks = None if self.masks is None else [self.masks[row] for row in np.arange(len(self))[rows]]
        return Detections(
            self.boxes[rows], self.confidences[rows], self.class_scores[rows], masks, self.capacity
        )

    def normalized(self, height: int, width: int) -> "Detections":
        """Clip the boxes to the image, drop those under a pixel across, and put the most confident first."""
        boxes = self.boxes.clip(0, np.array([width, height, width, height], np.float32))
        clipped = Detections(boxes, self.confidences, self.class_scores, self.masks, self.capacity)
        kept = clipped[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= 1]
        return kept[np.argsort(-kept.confidences, kind="stable")]


def from_foreign_scores(scores: ArrayLike) -> NDArray[np.float32]:
    """Turn another program's scores into confidences. 0.25, where YOLO and ByteTrack cut off, becomes 0.5."""
    scores = np.asarray(scores, np.float32)
    return np.minimum(2 * scores, (1 + 2 * scores) / 3)


def _as_mask(mask: Mask | NDArray[Any]) -> Mask:
    if not isinstance(mask, Mask) and np.ndim(mask) != 2:
        raise MaskletError(f"a mask needs the shape (height, width), not {np.shape(mask)}")
    return mask if isinstance(mask, Mask) else Mask.from_array(mask)


STRONG = 0.5
"""A detection this confident may correct a mask. A weaker one only keeps a track alive."""
SURE = 0.6
"""An object with this score needs no second detection, if it was gone before the detector looked again."""
