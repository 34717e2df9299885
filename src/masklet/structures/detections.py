"""What a detector finds in one image."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray


@dataclass(frozen=True)
class Detections:
    """One frame's boxes as columns of equal length, the most confident first."""

    boxes: FloatArray
    """(n, 4): x0, y0, x1, y1 in pixels, inside the frame."""
    confidences: FloatArray
    """(n,): of being any object, scaled so that 0.5 is believable whatever the detector."""
    scores: FloatArray
    """(n, labels): the probability of each of the detector's labels."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: NDArray[Any]) -> "Detections":
        return Detections(*(column[rows] for column in vars(self).values()))
