"""Dividing a video into bounded windows that never span a hard cut."""

from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from masklet.ops.optical_flow import Flow, thumbnail
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.images import RgbImage

WINDOW_FRAMES = 48
LEAD_IN = 3
"""How many frames before a window decide whether a cut lies at its start."""


def split_windows(
    frames: Iterable[DecodedFrame],
    max_frames: int = WINDOW_FRAMES,
    max_bytes: int = 2**29,
    first: int = 0,
    shot: int = 0,
) -> Iterator[Window]:
    """The same video always gives the same windows, which is what lets a run resume.

    To go on from a window's `first` frame, give the `LEAD_IN` before it too, and the `shot` of the last.
    """
    cuts = _Cuts()
    held: list[DecodedFrame] = []
    before = None
    for frame in frames:
        if frame.index < first:
            if frame.index >= first - LEAD_IN:
                cuts.before((before := frame).image)
            continue
        if cuts.before(frame.image):
            if held:
                yield Window(held, shot, before)
            held, shot, before = [], shot + 1, None
        held.append(frame)
        if frame.latest or len(held) == max_frames or (len(held) + 1) * frame.image.nbytes > max_bytes:
            yield Window(held, shot, before)
            held, before = [], frame
    if held:
        yield Window(held, shot, before)


class _Cuts:
    """A cut is a sudden change that motion doesn't explain. Steady turmoil, such as a time-lapse, is none."""

    def __init__(self) -> None:
        self._previous: RgbImage | None = None
        self._recent: deque[float] = deque(maxlen=2)  # two, so that a cut can follow a cut

    def before(self, image: RgbImage) -> bool:
        """Whether a cut lies between the last picture given and this one."""
        previous, self._previous = self._previous, thumbnail(image, 10_000)
        if previous is None:
            return False
        change = _unexplained(previous, self._previous)
        cut = change > max(0.5, min(self._recent, default=0) + 0.3)
        self._recent.append(change)
        return cut


def _unexplained(previous: RgbImage, current: RgbImage) -> float:
    """Near 0 within a shot and near 1 across a cut: how much detail and colour differ after warping."""
    warped = Flow.between(previous, current).warp_thumbnail(previous)
    a, b = _detail(warped), _detail(current)
    detail = ((a - b) ** 2).mean() / ((a**2).mean() + (b**2).mean() + 2)
    colour = cv2.absdiff(warped, current).mean()
    # Detail counts only where colours change too, and colour alone only if it changes a great deal.
    return float(max(min(detail, colour / 30), colour / 80))


def _detail(image: RgbImage) -> FloatArray:
    grey = image.mean(2, dtype=np.float32)
    return np.subtract(cv2.GaussianBlur(grey, (0, 0), 0.8), cv2.GaussianBlur(grey, (0, 0), 3))
