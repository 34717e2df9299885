"""Everything that may be of some classes, in each frame by itself. No tracker can lose what this finds."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from masklet.errors import MaskletError
from masklet.models import Detections, Detector, Segmenter
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_ious
from masklet.structures.frames import Window
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.staged.proposals import STRONG

_FAINT = 0.05  # the least probability of the classes that counts
_SMALL = 0.12  # of the frame's short side: the segmenter's outline of less is not to be trusted
_SPARSE = 0.2  # nor is one that fills less of its box


class PerFrameDetector:
    """A tracklet's number is only its rank in its frame."""

    def __init__(self, detector: Detector, segmenter: Segmenter, labels: Sequence[str]) -> None:
        self._detector, self._segmenter, self.labels = detector, segmenter, labels
        self._wanted = np.isin(detector.labels, labels)

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        tracklets: Tracklets = {}
        for start in range(0, len(window.frames), self._detector.batch_size):
            frames = window.frames[start : start + self._detector.batch_size]
            for frame, found in zip(frames, self._detector([frame.image for frame in frames]), strict=True):
                if (count := np.count_nonzero(found.confidences >= STRONG)) > 0.9 * self._detector.capacity:
                    raise MaskletError(
                        f"frame {frame.number} shows {count} objects, and the detector can report only "
                        f"{self._detector.capacity}: it may miss some, so use a `detector` that takes more"
                    )
                for rank, (mask, score) in enumerate(self._masks(frame.image, found)):
                    tracklets.setdefault(rank, []).append(
                        Observation(frame.index, mask, score, Origin.DETECTED)
                    )
                advance()
        return tracklets, {}

    def _masks(self, image: RgbImage, found: Detections) -> Iterator[tuple[Mask, float]]:
        scores = found.scores[:, self._wanted].sum(1)
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= _FAINT)]
        order = order[~np.tril(box_ious(found.boxes[order], found.boxes[order]) > 0.9, -1).any(1)]
        if len(boxes := found.boxes[order]):
            readings = self._segmenter.look(image, boxes).masks(boxes)
            for box, own, score in zip(boxes, readings, scores[order].tolist(), strict=True):
                yield _generous([mask for mask, _ in own], box, image.shape[0], image.shape[1]), score


def _generous(readings: Sequence[Mask], box: FloatArray, height: int, width: int) -> Mask:
    """All of the segmenter's readings together, or else the whole box."""
    x0, y0, x1, y1 = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])]).astype(int).tolist()
    whole = Mask(np.ones((min(y1, height) - y0, min(x1, width) - x0), bool), x0, y0, (height, width))
    union = Mask.union(readings)
    doubtful = max(whole.patch.shape) < _SMALL * min(height, width) or union.area < _SPARSE * whole.area
    return Mask.union([union, whole]) if doubtful else union
