"""The interface of a tracker."""

from collections.abc import Callable, Sequence
from typing import Protocol

from masklet.structures.frames import Window
from masklet.structures.tracklets import TrackerState, Tracklets


class Tracker(Protocol):
    """A way to turn frames into tracklets. It keeps nothing between calls but the state that it returns."""

    @property
    def labels(self) -> Sequence[str]: ...

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        """`state` is None at the start of a video. `advance` is to be called once for each frame done."""
