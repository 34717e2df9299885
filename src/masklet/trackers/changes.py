"""Where the picture changes among a window's frames, so that no network looks at what stood still."""

import cv2
import numpy as np

from masklet.ops.optical_flow import Flow, photometric_error, thumbnail
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import Window
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask

_THUMBNAIL_PIXELS = 180 * 320
_MAX_STILL_FRAMES = 240  # each window is compared only with its own start, so a creep could add up
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_STILL_SHARE = 0.002  # of the pixels around an object, which noise may change


class ChangeDetector:
    """Compares the frames of a window, and the one before it, by their indices.

    A pixel has changed if it differs by more than `levels` grey levels. With an `area`, the picture is calm
    while nothing changes in that.
    """

    def __init__(self, window: Window, levels: int, area: Mask | None = None) -> None:
        self.frames = {frame.index: frame for frame in (window.before, *window.frames) if frame}
        self._levels = levels
        self._area = area
        self._thumbnails: dict[int, RgbImage] = {}
        self._flows: dict[int, Flow] = {}

    def is_still(self, source: int, target: int, mask: Mask) -> bool:
        """Return whether the pixels around a mask are the same in two frames. The first may be long past."""
        if abs(target - source) > _MAX_STILL_FRAMES:
            return False
        source = max(source, min(self.frames))
        before, after = (crop(self.frames[index].image, mask.loose_box) for index in (source, target))
        step = int((before.size / _THUMBNAIL_PIXELS) ** 0.5) + 1
        error = photometric_error(before[::step, ::step], after[::step, ::step])
        return bool((error > self._levels).mean() < _STILL_SHARE)

    def calm_until(self, first: int) -> int:
        """Return the last frame up to which each pixel keeps to the colours around it in frame `first`."""
        start, margin = self._thumbnail(first), (self._levels,) * 4
        low = cv2.subtract(cv2.erode(start, _NEIGHBOURS), margin)  # type: ignore[call-overload]
        high = cv2.add(cv2.dilate(start, _NEIGHBOURS), margin)
        if self._area:
            is_outside = ~self._area.resized(start.shape[:2]).to_array()
            low[is_outside], high[is_outside] = 0, 255
        for index in range(first + 1, max(self.frames) + 1):
            if cv2.erode(cv2.bitwise_not(cv2.inRange(self._thumbnail(index), low, high)), _NEIGHBOURS).any():
                return index - 1
        return max(self.frames)

    def velocity(self, index: int, mask: Mask) -> FloatArray:
        """Return how fast the pixels under a mask move in a frame, by optical flow, in pixels a second."""
        other = index + 1 if index + 1 in self.frames else index - 1
        if other not in self.frames or not (seconds := self.frames[other].time - self.frames[index].time):
            return np.zeros(2)
        if index not in self._flows:
            self._flows[index] = Flow.between(self._thumbnail(other), self._thumbnail(index))
        return self._flows[index].origin_offset(mask) / seconds

    def _thumbnail(self, index: int) -> RgbImage:
        if index not in self._thumbnails:
            self._thumbnails[index] = thumbnail(self.frames[index].image, _THUMBNAIL_PIXELS)
        return self._thumbnails[index]
