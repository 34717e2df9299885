"""Detect shot boundaries, and split a video into bounded windows that never span one."""

from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from masklet.ops.optical_flow import Flow, thumbnail
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.images import RgbImage

_THUMBNAIL_PIXELS = 10_000
WINDOW_FRAMES = 48
LEAD_IN_FRAMES = 3
"""This many frames before a window decide whether a cut lies at its start."""


def split_windows(
    frames: Iterable[DecodedFrame],
    max_frames: int = WINDOW_FRAMES,
    max_bytes: int = 2**29,
    first: int = 0,
    shot: int = 0,
) -> Iterator[Window]:
    """Yield windows of at most `max_frames` frames and about `max_bytes` bytes, each within one shot.

    The same video always gives the same windows, which is what lets a run resume. To go on from a window's
    `first` frame, give the `LEAD_IN_FRAMES` frames before it too, and the `shot` of the last.
    """
    cuts = _CutDetector()
    pending: list[DecodedFrame] = []
    before = None
    for frame in frames:
        if frame.index < first:
            if frame.index >= first - LEAD_IN_FRAMES:
                cuts.update(frame.image)
                before = frame
            continue
        if cuts.update(frame.image):
            if pending:
                yield Window(pending, shot, before)
            pending = []
            shot += 1
            before = None
        pending.append(frame)
        if frame.latest or len(pending) == max_frames or (len(pending) + 1) * frame.image.nbytes > max_bytes:
            yield Window(pending, shot, before)
            pending = []
            before = frame
    if pending:
        yield Window(pending, shot, before)


class _CutDetector:
    """Detects hard cuts: sudden changes that motion doesn't explain.

    Steady change, as in a time-lapse, is no cut.
    """

    def __init__(self) -> None:
        self._previous: RgbImage | None = None
        self._recent: deque[float] = deque(maxlen=2)  # two, so that a cut can follow a cut

    def update(self, image: RgbImage) -> bool:
        """Take the next image, and return whether a cut lies between the last one and it."""
        previous = self._previous
        self._previous = thumbnail(image, _THUMBNAIL_PIXELS)
        if previous is None:
            return False
        change = _residual_change(previous, self._previous)
        cut = change > max(0.5, min(self._recent, default=0) + 0.3)
        self._recent.append(change)
        return cut


def _residual_change(previous: RgbImage, current: RgbImage) -> float:
    """Return how much detail and colour differ after warping: near 0 within a shot, near 1 across a cut."""
    warped = Flow.between(previous, current).warp_thumbnail(previous)
    a, b = _detail(warped), _detail(current)
    detail = ((a - b) ** 2).mean() / ((a**2).mean() + (b**2).mean() + 2)
    colour = cv2.absdiff(warped, current).mean()
    # Detail counts only where colours change too, and colour alone only if it changes a great deal.
    return float(max(min(detail, colour / 30), colour / 80))


def _detail(image: RgbImage) -> FloatArray:
    """Return the band-passed grey image, as a difference of Gaussians."""
    grey = image.mean(2, dtype=np.float32)
    return np.subtract(cv2.GaussianBlur(grey, (0, 0), 0.8), cv2.GaussianBlur(grey, (0, 0), 3))
