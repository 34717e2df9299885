"""The region of an image that SAM 2 encodes, and the way between its coordinates and the image's."""

from collections.abc import Sequence

import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box, expand_box
from masklet.structures.images import upsample_map
from masklet.structures.masks import Mask

_GRID_STEPS = 16  # a region's edges lie on this many steps across the image, so that it holds still
_MASK_THRESHOLD = -0.25  # a logit; upsampling rounds corners and thin parts off, and this gives them back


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


def input_shape_for(region: Box, shapes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """Return the first (height, width) that loses none of a region's pixels, or else loses the fewest."""
    x0, y0, x1, y1 = region
    return max(shapes, key=lambda shape: min(1.25 * shape[0], y1 - y0) * min(1.25 * shape[1], x1 - x0))


def to_region_coordinates(boxes: FloatArray, region: Box) -> FloatArray:
    """Convert (n, 4) boxes from the image's pixels to prompts, which run from 0 to 1 across the region."""
    x0, y0, x1, y1 = region
    return ((boxes - (x0, y0, x0, y0)) / (x1 - x0, y1 - y0, x1 - x0, y1 - y0)).astype(np.float32)


def logits_to_mask(logits: FloatArray, region: Box, box: FloatArray, image_shape: tuple[int, int]) -> Mask:
    """Upsample and threshold a region's logits near a box: what lies far outside it is another object."""
    left, top, right, bottom = region
    cells_per_pixel_x = logits.shape[1] / (right - left)
    cells_per_pixel_y = logits.shape[0] / (bottom - top)
    margin_x, margin_y = 0.15 * (box[2:] - box[:2]) + (2 / cells_per_pixel_x, 2 / cells_per_pixel_y)
    x0, y0, x1, y1 = map(int, box)
    x0, y0, x1, y1 = expand_box((x0, y0, x1, y1), margin_x, margin_y, bottom, right)
    x0, y0 = max(x0, left), max(y0, top)
    patch = upsample_map(logits, region, (x0, y0, x1, y1)) > _MASK_THRESHOLD
    return Mask.from_patch(patch, x0, y0, image_shape)
