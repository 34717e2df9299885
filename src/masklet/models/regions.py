"""The region of an image that SAM 2 encodes, and the way between its coordinates and the image's."""

from collections.abc import Sequence

import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box

CELL_PIXELS = 16
"""The stride of the coarse features, which memory attention sees."""

STEPS_PER_CELL = 8
"""How finely a memory is lined up with a window."""

_CALL_PIXELS = 128**2  # a call of the encoder costs as much as this many pixels more
_MAX_STRIP_PIXELS = 400**2  # beyond this, global attention costs more than a call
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


def pack_strips(shapes: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Group the indices of (height, width) tiles into rows that are quicker to encode as one."""
    strips: list[list[int]] = []
    for i in sorted(range(len(shapes)), key=lambda i: -shapes[i][0]):
        height, width = shapes[i]
        if strips:
            strip_height, strip_width = shapes[strips[-1][0]][0], sum(shapes[j][1] for j in strips[-1])
            padding, total = (strip_height - height) * width, strip_height * (strip_width + width)
            if padding <= _CALL_PIXELS and total <= _MAX_STRIP_PIXELS:
                strips[-1].append(i)
                continue
        strips.append([i])
    return strips


def to_region_coordinates(boxes: FloatArray, region: FloatArray | Box) -> FloatArray:
    """Convert (n, 4) boxes from the image's pixels to prompts, which run from 0 to 1 across the region."""
    x0, y0, x1, y1 = region
    return ((boxes - (x0, y0, x0, y0)) / (x1 - x0, y1 - y0, x1 - x0, y1 - y0)).astype(np.float32)
