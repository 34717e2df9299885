"""Telling whether the camera moved between two frames."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_MIN_SHIFT_PIXELS = 1.0
_TILES = 8
_MIN_TILE_ERROR = 1.5  # grey levels
_MIN_ALIGNED_SHARE = 0.2  # of the tiles


def has_shifted(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Return whether two grey thumbnails match far better after a shift, all over the picture.

    An animal on a blank floor shifts too, but only in a few tiles.
    """
    first, second = (cv2.GaussianBlur(each.astype(np.float32), (0, 0), 1) for each in (first, second))
    second *= (first.mean() + 1) / (second.mean() + 1)
    size = first.shape[::-1]
    (x, y), _ = cv2.phaseCorrelate(first.copy(), second.copy(), cv2.createHanningWindow(size, cv2.CV_32F))
    if not np.hypot(x, y) >= _MIN_SHIFT_PIXELS:
        return False
    aligned = cv2.warpAffine(first, np.array([[1, 0, x], [0, 1, y]]), size, borderMode=cv2.BORDER_REPLICATE)
    before, after = (
        cv2.resize(abs(each - second), (_TILES, _TILES), interpolation=cv2.INTER_AREA)
        for each in (first, aligned)
    )
    return bool(((before > _MIN_TILE_ERROR) & (after < 0.7 * before)).mean() > _MIN_ALIGNED_SHARE)
