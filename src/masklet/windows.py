"""What a method sees and what it gives back: a window of frames in, pieces of tracklets out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from masklet.masks import Mask
from masklet.pictures import Floats, Picture
from masklet.tracks import Origin

State = dict[str, Any]
"""All that a method carries from one window to the next, as JSON's types."""


@dataclass(frozen=True)
class Still:
    """One decoded frame."""

    index: int
    time: float
    picture: Picture
    name: str | None = None


@dataclass(frozen=True)
class Window:
    """Consecutive frames of one shot. `before` is the frame ahead of them, unless the shot starts here."""

    stills: Sequence[Still]
    shot: int
    before: Still | None


@dataclass(frozen=True)
class Sighting:
    """A tracklet's mask in one frame. A detected one has a score for each of the method's labels."""

    frame: int
    mask: Mask
    score: float
    origin: Origin
    label_scores: Floats | None = None


Pieces = dict[int, list[Sighting]]
"""By tracklet, its sightings in one window, in order of frame."""


class Method(Protocol):
    """A way to turn frames into tracklets. It keeps nothing between calls but the state that it returns."""

    @property
    def labels(self) -> Sequence[str]: ...

    def track(self, window: Window, state: State | None, advance: Callable[[], None]) -> tuple[Pieces, State]:
        """`state` is None at the start of a video. `advance` is to be called once for each frame done."""
