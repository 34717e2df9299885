"""What a tracker returns: its observations by tracklet, and the state that the next window needs."""

from dataclasses import dataclass
from typing import Any

from masklet.structures.arrays import FloatArray
from masklet.structures.masks import Mask
from masklet.structures.tracks import Origin


@dataclass(frozen=True)
class Observation:
    """One object's mask in one frame."""

    frame: int
    """The frame's `index`."""
    mask: Mask
    score: float
    """The confidence in [0, 1] that it is an object."""
    origin: Origin = Origin.DETECTED
    class_scores: FloatArray | None = None
    """The probability of each of the tracker's labels, which only a detection has and needs."""


Tracklets = dict[int, list[Observation]]
"""By tracklet id, its observations in one window, in order of frame."""

TrackerState = dict[str, Any]
"""All that a tracker carries from one window to the next, in JSON's types."""
