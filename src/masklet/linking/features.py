"""What linking and naming need to know of a tracklet, in a size that doesn't grow with its length."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray

END_FRAMES = 8


@dataclass(frozen=True, eq=False)
class TrackletFeatures:
    """Its fields are sums, so the summary of two stretches in time order is `earlier + later`."""

    head: NDArray[np.float64]
    """Its first `END_FRAMES` frames, as rows of (frame, time, shot, x0, y0, x1, y1)."""
    tail: NDArray[np.float64]
    """Its last ones."""
    num_frames: int
    num_detected: int
    num_classified: int
    confidence: float
    """Summed over the detected frames, as `detected` is."""
    detected: FloatArray
    """By the method's label."""
    classified: FloatArray
    """By the vocabulary's class, summed over the classified frames."""
    appearance: FloatArray
    colours: FloatArray

    def __add__(self, later: "TrackletFeatures") -> "TrackletFeatures":
        sums = {name: value + vars(later)[name] for name, value in vars(self).items() if name not in _ENDS}
        head, tail = np.vstack([self.head, later.head]), np.vstack([self.tail, later.tail])
        return TrackletFeatures(head[:END_FRAMES], tail[-END_FRAMES:], **sums)

    @property
    def first_frame(self) -> int:
        return int(self.head[0, 0])

    @property
    def last_frame(self) -> int:
        return int(self.tail[-1, 0])

    def to_bytes(self) -> bytes:
        """Serialise it for the store. The keys are part of the store's format."""
        fields = {
            "head": self.head,
            "tail": self.tail,
            "num_frames": self.num_frames,
            "num_detected": self.num_detected,
            "num_classified": self.num_classified,
            "confidence": self.confidence,
            "detected": self.detected,
            "classified": self.classified,
            "appearance": self.appearance,
            "colours": self.colours,
        }
        return safetensors.numpy.save({key: np.array(value) for key, value in fields.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "TrackletFeatures":
        fields: dict[str, Any] = safetensors.numpy.load(data)
        return cls(
            head=fields["head"],
            tail=fields["tail"],
            num_frames=fields["num_frames"].item(),
            num_detected=fields["num_detected"].item(),
            num_classified=fields["num_classified"].item(),
            confidence=fields["confidence"].item(),
            detected=fields["detected"],
            classified=fields["classified"],
            appearance=fields["appearance"],
            colours=fields["colours"],
        )


_ENDS = ("head", "tail")
