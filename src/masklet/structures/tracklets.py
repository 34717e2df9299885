"""What a tracker returns: its observations, by tracklet."""

from dataclasses import dataclass
from typing import Any

from masklet.structures.arrays import FloatArray
from masklet.structures.masks import Mask
from masklet.structures.tracks import Origin

TrackerState = dict[str, Any]
"""All that a method carries from one window to the next, as JSON's types."""


@dataclass(frozen=True)
class Observation:
    """A tracklet's mask in one frame. A detected one has a score for each of the method's labels."""

    frame: int
    mask: Mask
    score: float
    origin: Origin
    class_scores: FloatArray | None = None


Tracklets = dict[int, list[Observation]]
"""By tracklet, its sightings in one window, in order of frame."""
