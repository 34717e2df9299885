"""What a method sees and what it gives back: a window of frames in, pieces of tracklets out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from masklet.masks import Mask
from masklet.pictures import Floats, Picture, resize, true_shape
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
    number: int | None = None
    """Its place in the source, which is past its index if frames were left out."""
    pixel_aspect: float = 1.0
    """The width of a pixel over its height."""
    latest: bool = False
    """It is the newest that a live source has, so that a window must not wait for more."""
    stamp: float | None = None
    """Its time by a file's own clock, which may start late or start again. It is what a seek goes by."""

    def squared(self) -> "Still":
        """Stretched to its true proportions, as the networks are to see it."""
        if self.pixel_aspect == 1:
            return self
        shape = true_shape(self.picture.shape, self.pixel_aspect)
        return replace(self, picture=resize(self.picture, *shape), pixel_aspect=1.0)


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
