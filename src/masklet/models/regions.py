"""The region of an image that SAM 2 encodes, and the way between its coordinates and the image's."""

import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box

CELL_PIXELS = 16
"""The stride of the coarse features, which memory attention sees."""

STEPS_PER_CELL = 8
"""How finely a memory is lined up with a window."""

_GRID_STEPS = 16  # a region's edges lie on this many steps across the image, so that it holds still


def region_around(boxes: FloatArray, height: int, width: int) -> Box:
    """Return a region with (n, 4) boxes and some context, at least half the image's short side across."""
    image_size = np.array([width, height])
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    extent = np.maximum(1.15 * (high - low) + 0.08 * image_size.min(), 0.5 * image_size.min())
    extent = np.minimum(np.maximum(extent, 0.6 * extent.max()), image_size)
    low = ((low + high - extent) / 2).clip(0, image_size - extent)
    first_step = np.floor(low / image_size * _GRID_STEPS).astype(int)
    last_step = np.ceil((low + extent) / image_size * _GRID_STEPS).astype(int)
    x0, y0 = first_step * image_size // _GRID_STEPS
    x1, y1 = np.minimum(np.ceil(last_step * image_size / _GRID_STEPS), image_size)
    return int(x0), int(y0), int(x1), int(y1)


def input_shape_for(region: Box, size: int) -> tuple[int, int]:
    """Return the (height, width) to encode a region at: a square of `size`, unless that loses pixels."""
    short, long = (32 * round(side / 32) for side in (size, 1.5 * size))
    shapes = (short, short), (short, long), (long, short)
    x0, y0, x1, y1 = region
    return max(shapes, key=lambda shape: min(1.25 * shape[0], y1 - y0) * min(1.25 * shape[1], x1 - x0))


def to_region_coordinates(boxes: FloatArray, region: FloatArray | Box) -> FloatArray:
    """Convert (n, 4) boxes from the image's pixels to prompts, which run from 0 to 1 across the region."""
    x0, y0, x1, y1 = region
    return ((boxes - (x0, y0, x0, y0)) / (x1 - x0, y1 - y0, x1 - x0, y1 - y0)).astype(np.float32)
