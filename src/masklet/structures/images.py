"""Resize and crop images, and choose the sizes that networks take them at."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box

RgbImage = NDArray[np.uint8]
"""An RGB image of shape (height, width, 3)."""


# A frame is stretched to the nearest of these, so that all frame sizes share a few graphs.
_ASPECT_RATIOS = (1, 4 / 3, 16 / 9, 7 / 3, 10 / 3)


def resize(image: RgbImage, height: int, width: int) -> RgbImage:
    """Stretch an image to the given size, without aliasing where it shrinks."""
    shrinks = image.shape[0] * image.shape[1] > height * width
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
    return np.asarray(resized, np.uint8)


def square_pixel_shape(shape: Sequence[int], pixel_aspect: float) -> tuple[int, int]:
    """Return an image's height and width in square pixels. One side grows, so that no detail is lost."""
    return round(shape[0] * max(1 / pixel_aspect, 1)), round(shape[1] * max(pixel_aspect, 1))


def network_shape(height: int, width: int, size: float) -> tuple[int, int]:
    """Return the height and width to stretch a frame to: multiples of 32, the shorter about `size`."""
    actual = max(height, width) / min(height, width)
    aspect = min(_ASPECT_RATIOS, key=lambda option: abs(np.log(option / actual)))
    short, long = (32 * round(side / 32) for side in (size, size * aspect))
    return (short, long) if width >= height else (long, short)


def upsample_map(plane: FloatArray, region: FloatArray | Box, box: Box) -> FloatArray:
    """Sample a coarse 2D map bilinearly at each pixel of `box`, as float32 of shape (height, width).

    The map covers `region`. Both `region` and `box` are in the frame's pixels.
    """
    cells_per_pixel = np.divide(plane.shape[::-1], np.subtract(region[2:], region[:2]))
    offset = (np.subtract(box[:2], region[:2]) + 0.5) * cells_per_pixel - 0.5
    to_plane = np.column_stack([np.diag(cells_per_pixel), offset])
    size = box[2] - box[0], box[3] - box[1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(plane, to_plane, size, flags=flags, borderMode=cv2.BORDER_REPLICATE), np.float32
    )


def crop(image: NDArray[Any], box: Box) -> NDArray[Any]:
    """Return a view of the part of a (height, width, ...) array that lies in a box."""
    return image[box[1] : box[3], box[0] : box[2]]
