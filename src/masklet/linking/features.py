"""The re-identification features, class scores and end boxes of a tracklet.

These are all that linking and labelling know of a tracklet, and their size doesn't grow with its length.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray

END_FRAMES = 8
_END_FIELDS = ("head", "tail")


class Column:
    """The columns of `TrackletFeatures.head` and `tail`. Their order is part of the store's format."""

    FRAME = 0
    TIME = 1  # seconds
    SHOT = 2
    TOP_LEFT = slice(3, 5)  # the box's x0, y0 in pixels
    BOTTOM_RIGHT = slice(5, 7)  # x1, y1


@dataclass(frozen=True, eq=False)
class TrackletFeatures:
    """A tracklet's re-identification features, class scores, and first and last boxes.

    All fields but `head` and `tail` are sums, so the features of two tracklets in time order are `earlier +
    later`.
    """

    head: NDArray[np.float64]
    """(n, 7): the first `END_FRAMES` observations, as (frame, time, shot, x0, y0, x1, y1). See `Column`."""
    tail: NDArray[np.float64]
    """(n, 7): the last `END_FRAMES` observations, in time order."""
    num_frames: int
    num_detected: int
    num_classified: int
    confidence_sum: float
    """The detection score, summed over the detected frames."""
    detector_scores: FloatArray
    """The score of each of the tracker's labels, summed over the detected frames."""
    classifier_scores: FloatArray
    """The classifier's score for each of the vocabulary's classes, summed over the classified frames."""
    embedding: FloatArray
    """The re-identification embedding: a weighted sum over sampled crops, not normalised."""
    colours: FloatArray
    """(3, bins): colour histograms of the top, middle and bottom, summed over the frames in colour."""
    num_missed: int = 0
    """The frames in which the object showed and the detector, having found it before, did not."""

    def __add__(self, later: "TrackletFeatures") -> "TrackletFeatures":
        sums = {
            name: value + vars(later)[name] for name, value in vars(self).items() if name not in _END_FIELDS
        }
        head, tail = np.vstack([self.head, later.head]), np.vstack([self.tail, later.tail])
        return TrackletFeatures(head[:END_FRAMES], tail[-END_FRAMES:], **sums)

    @property
    def first_frame(self) -> int:
        return int(self.head[0, Column.FRAME])

    @property
    def last_frame(self) -> int:
        return int(self.tail[-1, Column.FRAME])

    @property
    def unit_embedding(self) -> FloatArray:
        return self.embedding / np.linalg.norm(self.embedding)

    @property
    def seconds(self) -> float:
        """The time from its first frame to its last."""
        return float(self.tail[-1, Column.TIME] - self.head[0, Column.TIME])

    def to_bytes(self) -> bytes:
        """Serialise the features for the store. The keys are part of the store's format."""
        fields = {
            "head": self.head,
            "tail": self.tail,
            "num_frames": self.num_frames,
            "num_detected": self.num_detected,
            "num_classified": self.num_classified,
            "confidence": self.confidence_sum,
            "detected": self.detector_scores,
            "classified": self.classifier_scores,
            "appearance": self.embedding,
            "colours": self.colours,
        }
        if self.num_missed:
            fields["num_missed"] = self.num_missed
        return safetensors.numpy.save({key: np.array(value) for key, value in fields.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "TrackletFeatures":
        """Read the features that `to_bytes` wrote."""
        fields: dict[str, Any] = safetensors.numpy.load(data)
        return cls(
            head=fields["head"],
            tail=fields["tail"],
            num_frames=fields["num_frames"].item(),
            num_detected=fields["num_detected"].item(),
            num_classified=fields["num_classified"].item(),
            confidence_sum=fields["confidence"].item(),
            detector_scores=fields["detected"],
            classifier_scores=fields["classified"],
            embedding=fields["appearance"],
            colours=fields["colours"],
            num_missed=int(fields.get("num_missed", 0)),
        )
