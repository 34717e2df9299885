"""Everything that may be of some classes, in each frame by itself. No tracker can lose what this finds."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from masklet.errors import MaskletError
from masklet.models.protocols import Detector, Segmenter, detect_each
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import repeated_boxes
from masklet.structures.detections import STRONG, Detections
from masklet.structures.frames import Window
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation, TrackerState, Tracklets

_MIN_SCORE = 0.05  # the least probability of the classes that counts
_SMALL = 0.12  # of the frame's short side: the segmenter's outline of less is not to be trusted
_SPARSE = 0.2  # nor is one that fills less of its box


class PerFrameDetector:
    """A `Tracker` that links nothing: a tracklet's id is only its rank in its frame."""

    def __init__(self, detector: Detector, segmenter: Segmenter, labels: Sequence[str]) -> None:
        self._detector = detector
        self._segmenter = segmenter
        self._is_wanted = np.isin(detector.labels, labels)
        self.labels = labels
        self.identity = f"{detector.identity}, {segmenter.identity}, {list(labels)}"

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        """Find the wanted classes in each frame of a window."""
        tracklets: Tracklets = {}
        detections = detect_each(self._detector, [frame.image for frame in window.frames])
        for frame, found in zip(window.frames, detections, strict=True):
            _check_capacity(found, frame.number)
            for rank, (mask, score) in enumerate(self._masks(frame.image, found)):
                tracklets.setdefault(rank, []).append(Observation(frame.index, mask, score))
            advance()
        return tracklets, {}

    def _masks(self, image: RgbImage, found: Detections) -> Iterator[tuple[Mask, float]]:
        """Yield a mask and a score for each detection that may be of a wanted class."""
        scores = found.class_scores[:, self._is_wanted].sum(axis=1)
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= _MIN_SCORE)]
        order = order[~repeated_boxes(found.boxes[order], 0.9)]
        if len(found := found[order]):
            if found.masks is None:
                segmented = self._segmenter.encode(image, found.boxes).segment(found.boxes)
                masks = [[candidate.mask for candidate in candidates] for candidates in segmented]
            else:
                masks = [[mask] for mask in found.masks]
            for box, own, score in zip(found.boxes, masks, scores[order].tolist(), strict=True):
                yield _generous_mask(own, box, image.shape[0], image.shape[1]), score


def _check_capacity(found: Detections, frame_number: int | None) -> None:
    if (count := np.count_nonzero(found.confidences >= STRONG)) > 0.9 * found.capacity:
        raise MaskletError(
            f"frame {frame_number} shows {count} objects, and the detector can report only "
            f"{found.capacity}: it may miss some, so use a `detector` that takes more"
        )


def _generous_mask(candidates: Sequence[Mask], box: FloatArray, height: int, width: int) -> Mask:
    """Return the union of a box's candidate masks, or the whole box if they can't be trusted."""
    x0, y0, x1, y1 = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])]).astype(int).tolist()
    whole = Mask(np.ones((min(y1, height) - y0, min(x1, width) - x0), bool), x0, y0, (height, width))
    union = Mask.union(candidates)
    unreliable = max(whole.patch.shape) < _SMALL * min(height, width) or union.area < _SPARSE * whole.area
    return Mask.union([union, whole]) if unreliable else union
