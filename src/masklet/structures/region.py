"""The polygon that a run is limited to."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from masklet.errors import MaskletError
from masklet.structures.arrays import BoolArray, FloatArray
from masklet.structures.frames import DecodedFrame
from masklet.structures.masks import Mask

_MIN_SIDE_PIXELS = 8


@dataclass(frozen=True)
class Region:
    """A polygon, by the x and y of its corners in pixels of the source's upright frames."""

    corners: Sequence[tuple[float, float]]

    def holds(self, boxes: FloatArray, frame: DecodedFrame) -> BoolArray:
        """Return which of a frame's (n, 4) boxes have their centre in it, or their feet, as on a pitch."""
        polygon = self._polygon(frame)
        return np.array(
            [
                any(
                    cv2.pointPolygonTest(polygon, ((x0 + x1) / 2, y), False) >= 0 for y in ((y0 + y1) / 2, y1)
                )
                for x0, y0, x1, y1 in boxes.tolist()
            ],
            bool,
        )

    def mask(self, frame: DecodedFrame) -> Mask:
        """Return its pixels in a frame. If it has none there, raise `MaskletError`."""
        height, width = frame.image.shape[:2]
        pixels = np.zeros((height, width), np.uint8)
        cv2.fillPoly(pixels, [np.rint(self._polygon(frame)).astype(np.int32)], (1,))
        if not (mask := Mask.from_array(pixels)).area or min(mask.patch.shape) < _MIN_SIDE_PIXELS:
            raise MaskletError(f"`region` must be in pixels, and covers next to none of {width}×{height}")
        return mask

    def _polygon(self, frame: DecodedFrame) -> FloatArray:
        return np.multiply(self.corners, frame.stretch).astype(np.float32)
