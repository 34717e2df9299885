"""The interface of a tracker."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

from masklet.errors import MaskletError
from masklet.models.protocols import Component
from masklet.structures.frames import Window
from masklet.structures.tracklets import TrackerState, Tracklets


class Tracker(Component, Protocol):
    """Turns frames into tracklets, one window at a time.

    It keeps nothing between calls but the state that it returns, which is what lets a run resume. A tracklet
    need not outlast an occlusion or a cut, since linking joins tracklets afterwards.
    """

    @property
    def labels(self) -> Sequence[str]:
        """The class of each entry of an observation's `class_scores`."""

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None], /
    ) -> tuple[Tracklets | Callable[[], Tracklets], TrackerState]:
        """Track the frames of one window.

        Args:
            window: The frames.
            state: What the call for the previous window returned, or None at the start of a video.
            advance: To be called once for each frame that is done.

        Returns:
            The window's observations by tracklet id, and the next state. An id stands for one object through
            the whole video. The observations may be given as a function that returns them, which may be
            called on another thread while the next window is tracked.
        """


def finished(tracklets: Tracklets | Callable[[], Tracklets]) -> Tracklets:
    """Return a window's tracklets, after any work that their tracker deferred."""
    return tracklets() if callable(tracklets) else tracklets


def check_tracklets(tracklets: Tracklets, window: Window, num_labels: int) -> None:
    """Raise `MaskletError` if what a tracker returned for a window breaks its contract."""
    indices = {frame.index for frame in window.frames}
    shape = window.frames[0].image.shape[:2]
    for id, observations in tracklets.items():
        frames = [observation.frame for observation in observations]
        if not frames or not indices.issuperset(frames) or any(a >= b for a, b in pairwise(frames)):
            raise MaskletError(
                f"tracklet {id} needs observations in rising frames of the window, not {frames}"
            )
        for observation in observations:
            if observation.mask.frame_shape != shape or not observation.mask.area:
                raise MaskletError(f"tracklet {id} has a mask that is empty or not of the frame's size")
            if observation.class_scores is not None and len(observation.class_scores) != num_labels:
                raise MaskletError(f"tracklet {id} needs a class score for each of {num_labels} labels")
