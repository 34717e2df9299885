"""Pictures and boxes: the array types that every layer shares, and their geometry."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
"""RGB of shape (height, width, 3)."""

Floats = NDArray[np.floating[Any]]

Box = tuple[int, int, int, int]
"""(x0, y0, x1, y1) in pixels from the top left corner; x1 and y1 lie just outside it."""

# A frame is stretched to the nearest of these, so that all frame sizes share a few graphs.
_ASPECTS = (1, 4 / 3, 16 / 9, 7 / 3, 10 / 3)


def resize(picture: Picture, height: int, width: int) -> Picture:
    """Stretch to the given size, without aliasing where it shrinks."""
    shrinks = picture.shape[0] * picture.shape[1] > height * width
    resized = cv2.resize(
        picture, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
    )
    return np.asarray(resized, np.uint8)


def true_shape(shape: Sequence[int], pixel_aspect: float) -> tuple[int, int]:
    """The height and width in square pixels. One side grows, so that no detail is lost."""
    return round(shape[0] * max(1 / pixel_aspect, 1)), round(shape[1] * max(pixel_aspect, 1))


def network_shape(height: int, width: int, size: float) -> tuple[int, int]:
    """The height and width to stretch a frame to: multiples of 32, the shorter about `size`."""
    actual = max(height, width) / min(height, width)
    aspect = min(_ASPECTS, key=lambda option: abs(np.log(option / actual)))
    short, long = (32 * round(side / 32) for side in (size, size * aspect))
    return (short, long) if width >= height else (long, short)


def enlarge(plane: Floats, region: Box, box: Box) -> Floats:
    """Of a coarse map that covers a region of the frame, the part in a box, with a value for each pixel."""
    steps = np.divide(plane.shape[::-1], np.subtract(region[2:], region[:2]))
    to_plane = np.column_stack([np.diag(steps), (np.subtract(box[:2], region[:2]) + 0.5) * steps - 0.5])
    size, flags = (box[2] - box[0], box[3] - box[1]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(plane, to_plane, size, flags=flags, borderMode=cv2.BORDER_REPLICATE), np.float32
    )


def crop(picture: NDArray[Any], box: Box) -> NDArray[Any]:
    return picture[box[1] : box[3], box[0] : box[2]]


def grow(box: Box, x_pixels: float, y_pixels: float, height: int, width: int) -> Box:
    """The box with a margin on each side, clipped to a frame of the given size."""
    x, y = round(x_pixels), round(y_pixels)
    return max(box[0] - x, 0), max(box[1] - y, 0), min(box[2] + x, width), min(box[3] + y, height)


def box_ious(boxes: Floats, others: Floats) -> Floats:
    """Intersection over union of (n, 4) boxes with (m, 4) others, as (n, m)."""
    a, b = boxes[:, None], others[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return shared / np.maximum(areas - shared, 1e-9)
