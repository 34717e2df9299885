"""The interfaces through which a pipeline uses its models. Any object with these members will do.

Images are uint8 RGB of shape (height, width, 3), and boxes are x0, y0, x1, y1 in their pixels. A model may be
called from several threads at once.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from masklet.errors import MaskletError
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box
from masklet.structures.detections import Detections, from_foreign_scores
from masklet.structures.frames import DecodedFrame
from masklet.structures.images import RgbImage
from masklet.structures.mask_logits import MaskLogits
from masklet.structures.masks import Mask


class Component(Protocol):
    """Anything that a `Pipeline` takes as an instance."""

    @property
    def identity(self) -> str:
        """A name that changes whenever its output would, such as its weights' version and its thresholds.

        A result records it, and is never reused or resumed with another.
        """


class Detector(Component, Protocol):
    """Finds the objects in an image."""

    @property
    def labels(self) -> Sequence[str]:
        """The class of each column of `Detections.class_scores`."""

    def __call__(self, image: RgbImage, /) -> Detections:
        """Detect the objects in one image."""


@runtime_checkable
class BatchDetector(Detector, Protocol):
    """A detector that is quicker on several images at once, as on a GPU."""

    @property
    def batch_size(self) -> int:
        """How many images keep its device busy."""

    def detect_batch(self, images: Sequence[RgbImage], /) -> Sequence[Detections]:
        """Detect the objects in each of some images of one size."""


@runtime_checkable
class SavedDetections(Component, Protocol):
    """The detections of one video, which were made beforehand. They stand in for a detector."""

    @property
    def labels(self) -> Sequence[str]:
        """The class of each column of `Detections.class_scores`."""

    def has_entry(self, frame: DecodedFrame, /) -> bool:
        """Return whether a frame was looked at. One that wasn't says nothing about its objects."""

    def in_frame(self, frame: DecodedFrame, /) -> Detections:
        """Return the detections of a frame that has an entry."""


class MaskCandidate(NamedTuple):
    """One mask that a box may mean."""

    mask: Mask
    iou: float
    """The IoU with the true mask that the segmenter predicts."""


class ImageEmbedding(Protocol):
    """An image, or a region of it, that a segmenter has encoded."""

    def segment(self, boxes: FloatArray, /) -> Iterable[Sequence[MaskCandidate]]:
        """Give one or more candidates for each of (n, 4) boxes, the segmenter's favourite first."""


class Segmenter(Component, Protocol):
    """Turns boxes into masks, in two steps so that all the boxes of an image share the costly one."""

    def encode(self, image: RgbImage, boxes: FloatArray, /) -> ImageEmbedding:
        """Encode at least the part of an image that holds (n, 4) boxes."""


class VideoEmbedding(Protocol):
    """An encoded region of a frame, in which an object can be found by its memories of other frames."""

    @property
    def region(self) -> FloatArray:
        """The box of the frame that it covers."""

    def window(self, region: FloatArray, /) -> "VideoEmbedding":
        """Cut out the features of about this part of the region."""

    def attend(self, memories: Sequence[FloatArray], centre: FloatArray, /) -> "VideoEmbedding":
        """Condition the features on the memories of an object that is expected around the point `centre`.

        The first memory is of a frame in which it was prompted, and the second is the latest.
        """

    def decode(self, box: FloatArray | None, /) -> Sequence[MaskLogits]:
        """Give the candidates for a box of shape (4,), or with None for the attended memories."""

    def memorize(self, mask: MaskLogits, /) -> FloatArray:
        """Encode one of this window's masks as a memory."""


class VideoSegmenter(Segmenter, Protocol):
    """A segmenter with a video memory, which the memory tracker needs."""

    def encode_regions(
        self, image: RgbImage, regions: Sequence[Box], shapes: Sequence[tuple[int, int]], /
    ) -> Sequence[VideoEmbedding]:
        """Encode regions of a frame, each resized to a height and a width that are multiples of 32."""


class Embedder(Component, Protocol):
    """Computes the appearance features by which an object is re-identified."""

    def __call__(self, image: RgbImage, mask: Mask, /) -> FloatArray:
        """Return a vector of unit length for the object under a mask."""


class Classifier(Component, Protocol):
    """Gives a second opinion on an object's class."""

    def __call__(self, image: RgbImage, mask: Mask, /) -> FloatArray:
        """Return the probabilities of ImageNet's 1,000 classes for the object under a mask."""


def batch_size_of(detector: Detector) -> int:
    """Return how many images `detect` should be given at once."""
    return detector.batch_size if isinstance(detector, BatchDetector) else 1


def detect(detector: Detector, images: Sequence[RgbImage]) -> list[Detections]:
    """Run any detector on images of one size, and return checked detections, the most confident first."""
    found = detector.detect_batch(images) if isinstance(detector, BatchDetector) else map(detector, images)
    height, width = images[0].shape[:2]
    return [_checked(each, detector.labels, height, width).normalized(height, width) for each in found]


def detect_each(detector: Detector, images: Sequence[RgbImage]) -> Iterator[Detections]:
    """Yield what `detect` finds in each of any number of images of one size, a batch at a time."""
    size = batch_size_of(detector)
    for start in range(0, len(images), size):
        yield from detect(detector, images[start : start + size])


def as_detections(found: Any, labels: Mapping[int, str]) -> Detections:
    """Return what a detector gave as `Detections`. Those of supervision may have only the ids of `labels`."""
    if isinstance(found, Detections):
        return found
    if not all(hasattr(found, name) for name in ("xyxy", "confidence", "class_id", "mask", "data")):
        raise MaskletError(
            f"a detector must return masklet.Detections or supervision.Detections, not {type(found).__name__}"
        )
    confidences = from_foreign_scores(np.ones(len(found)) if found.confidence is None else found.confidence)
    masks = None if found.mask is None else list(found.mask)
    names = found.data.get("class_name")
    if names is None and found.class_id is not None:
        names = [labels.get(id, f"class {id}") for id in found.class_id.tolist()]
    if names is None:
        return Detections(found.xyxy, confidences, masks=masks)
    return Detections.from_labels(found.xyxy, confidences, names, masks)


def _checked(found: Any, labels: Sequence[str], height: int, width: int) -> Detections:
    detections, num_labels = as_detections(found, dict(enumerate(labels))), len(labels)
    if len(detections) == 0:
        return Detections.from_class_ids([], [], [], num_labels)
    if detections.labels:
        if unknown := [name for name in detections.labels if name not in labels]:
            raise MaskletError(f"the detector found a {unknown[0]}, which is not among its labels")
        to_columns = np.equal.outer([labels.index(name) for name in detections.labels], range(num_labels))
        scores = detections.class_scores @ to_columns
        detections = Detections(detections.boxes, detections.confidences, scores, detections.masks)
    if (columns := detections.class_scores.shape[1]) != num_labels:
        raise MaskletError(f"the detector has {num_labels} labels, but gave scores for {columns} classes")
    if not ((detections.confidences >= 0) & (detections.confidences <= 1)).all():
        raise MaskletError("the detector's confidences must be from 0 to 1")
    if any(mask.frame_shape != (height, width) for mask in detections.masks or ()):
        raise MaskletError(f"the detector's masks must have the size of the image, which is {width}×{height}")
    return detections
