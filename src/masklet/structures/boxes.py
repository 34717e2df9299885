"""Boxes are (x0, y0, x1, y1) in pixels. This module holds their type and geometry."""

import numpy as np

from masklet.structures.arrays import BoolArray, FloatArray

Box = tuple[int, int, int, int]
"""(x0, y0, x1, y1) in pixels from the top left corner; x1 and y1 lie just outside it."""


def expand_box(box: Box, x_pixels: float, y_pixels: float, height: int, width: int) -> Box:
    """Return the box with a margin on each side, clipped to a frame of the given size."""
    x, y = round(x_pixels), round(y_pixels)
    return max(box[0] - x, 0), max(box[1] - y, 0), min(box[2] + x, width), min(box[3] + y, height)


def box_ious(boxes: FloatArray, others: FloatArray) -> FloatArray:
    """Return the (n, m) IoUs of (n, 4) boxes with (m, 4) others, all as x0, y0, x1, y1."""
    a, b = boxes[:, None], others[None]
    intersections = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return intersections / np.maximum(areas - intersections, 1e-9)


def box_centre(box: FloatArray) -> FloatArray:
    """Return the x and y of the middle of a box, or of each of (n, 4) boxes."""
    return (box[..., :2] + box[..., 2:]) / 2


def box_size(box: FloatArray) -> FloatArray:
    """Return the width and height of a box, or of each of (n, 4) boxes."""
    return box[..., 2:] - box[..., :2]


def box_around(centre: FloatArray, size: FloatArray) -> FloatArray:
    """Return the box, or the (n, 4) boxes, with these centres and these widths and heights."""
    return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def box_iou(box: FloatArray, other: FloatArray) -> float:
    """Return the IoU of two boxes of shape (4,)."""
    return float(box_ious(box[None], other[None])[0, 0])


def repeated_boxes(boxes: FloatArray, min_iou: float) -> BoolArray:
    """Return which of (n, 4) boxes have an IoU above `min_iou` with an earlier one."""
    return np.asarray(np.tril(box_ious(boxes, boxes) > min_iou, -1).any(axis=1))
