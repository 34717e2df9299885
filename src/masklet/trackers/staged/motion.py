"""What moved and what changed among a window's frames, measured on thumbnails when first asked for."""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.ops.optical_flow import Flow, photometric_error, thumbnail
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import Window
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask

_CHANGED = 24  # grey levels: above a codec's noise, and most shadows
_SPECK, _SHAKE, _SWAY = (np.ones((side, side), np.uint8) for side in (3, 3, 15))


class WindowMotion:
    """Frames go by their index in the video."""

    def __init__(self, window: Window, pixels: int) -> None:
        self.frames = {frame.index: frame for frame in (window.before, *window.frames) if frame}
        self._thumbnails = {index: thumbnail(frame.image, pixels) for index, frame in self.frames.items()}
        self._flows: dict[tuple[int, int], Flow] = {}

    def seconds(self, first: int, last: int) -> float:
        return round(self.frames[last].time - self.frames[first].time, 3)

    def flow(self, source: int, target: int) -> Flow:
        """Through every frame between them, forwards or backwards."""
        if (source, target) not in self._flows:
            if abs(target - source) == 1:
                flow = Flow.between(self._thumbnails[source], self._thumbnails[target])
            else:
                way = 1 if target > source else -1
                flow = reduce(Flow.then, (self.flow(i, i + way) for i in range(source, target, way)))
            self._flows[source, target] = flow
        return self._flows[source, target]

    def surprises(self, source: int, target: int, boxes: FloatArray) -> list[float]:
        """The share of each box in the target frame that the source frame and the flow don't explain."""
        if not len(boxes):
            return []  # without measuring any flow
        expected = self.flow(source, target).warp_thumbnail(self._thumbnails[source])
        return [self._changed(expected, target, box) for box in boxes]

    def is_still(self, source: int, target: int, mask: Mask) -> bool:
        """Whether the pixels around a mask are the same in two frames."""
        return self._changed(self._thumbnails[source], target, np.array(mask.loose_box, float)) < 0.002

    def _changed(self, expected: RgbImage, target: int, box: FloatArray) -> float:
        image = self._thumbnails[target]
        low, high = box.reshape(2, 2) * np.divide(image.shape[1::-1], self.frames[target].image.shape[1::-1])
        region = np.concatenate([np.floor(low), np.ceil(high)]).astype(int).tolist()
        return float((photometric_error(crop(expected, region), crop(image, region)) > _CHANGED).mean())

    def calm_until(self, first: int, last: int, masks: list[Mask]) -> int:
        """The last frame up to which nothing can have come into view since `first`, which has these masks.

        That holds while each pixel keeps to the colours that lay around it: close by for the
        background, and further off for an object, which may move a little.
        """
        start = self._thumbnails[first]
        near = cv2.dilate(self._painted(masks, start), _SWAY)[..., None] > 0
        low, high = (np.where(near, f(start, _SWAY), f(start, _SHAKE)) for f in (cv2.erode, cv2.dilate))
        low, high = cv2.subtract(low, (_CHANGED,) * 4), cv2.add(high, (_CHANGED,) * 4)  # type: ignore[call-overload]
        for index in range(first + 1, last + 1):
            if cv2.erode(cv2.bitwise_not(cv2.inRange(self._thumbnails[index], low, high)), _SPECK).any():
                return index - 1
        return last

    @staticmethod
    def _painted(masks: list[Mask], like: RgbImage) -> NDArray[np.uint8]:
        canvas = np.zeros(like.shape[:2], np.uint8)
        for mask in masks:
            small = mask.resized(like.shape[:2])
            crop(canvas, small.box)[small.patch] = 1
        return canvas
