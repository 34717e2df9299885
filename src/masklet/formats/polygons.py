"""Convert between masks and polygons.

Vertices lie on pixel corners, as in COCO: a pixel's centre is at a half.
"""

import logging
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco
from scipy.spatial import KDTree

from masklet.structures.masks import Mask, Rle

log = logging.getLogger(__name__)

Polygon = NDArray[Any]
"""The vertices of a polygon, of shape (n, 2): x and y in pixels."""


def trace(mask: Mask) -> list[Polygon]:
    """Return a polygon for each connected component, the largest first.

    A hole is joined to its component's outline by a cut of no width.
    """
    doubled = mask.patch.repeat(2, 0).repeat(2, 1).view(np.uint8)  # so that the trace finds pixel corners
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parts: dict[int, list[Polygon]] = {}
    for index, (contour, (*_, parent)) in enumerate(zip(contours, hierarchy[0], strict=True)):
        ring = _simplify((contour[:, 0] + 1) // 2) + np.array([mask.x, mask.y])
        parts.setdefault(index if parent < 0 else parent, []).append(ring)
    return sorted(map(join, parts.values()), key=lambda part: -cv2.contourArea(part.astype(np.float32)))


def join(rings: Sequence[Polygon]) -> Polygon:
    """Return one polygon that covers what the rings do by the even-odd rule.

    Each ring is spliced in at its nearest vertex, by an edge that goes out and back.
    """
    joined = rings[0]
    for ring in rings[1:]:
        distances, nearest = KDTree(joined).query(ring)
        on_ring = distances.argmin()
        on_joined = nearest[on_ring]
        joined = np.vstack([joined[: on_joined + 1], ring[on_ring:], ring[: on_ring + 1], joined[on_joined:]])
    return joined


def _simplify(ring: Polygon) -> Polygon:
    """Straighten the staircase of pixel edges, except on thin shapes, where it is much of the area."""
    ring = ring[(ring != np.roll(ring, 1, 0)).any(1)].astype(np.int32)
    thick = cv2.contourArea(ring) > 4 * cv2.arcLength(ring, closed=True)
    return cv2.approxPolyDP(ring, 0.9, closed=True)[:, 0] if thick else ring


def rasterise(parts: Sequence[Sequence[float]], height: int, width: int, place: str) -> Rle | None:
    """Return the union of polygons given as x0, y0, x1, y1 and so on, or None if none has three points.

    `place` says in warnings where the polygons are from.
    """
    size = np.array([width, height])
    rings = []
    for part in parts:
        points = np.array(part, float)
        if points.ndim != 1 or len(points) % 2 or not (np.abs(points) < 1e15).all():
            raise ValueError("a polygon must be a flat list of finite x and y")
        ring = points.reshape(-1, 2)
        if (ring < -size).any() or (ring > 2 * size).any():  # pycocotools walks every edge to its end
            log.warning("%s: clipped a polygon that reaches far outside the frame", place)
            ring = _clip(ring, size)
        if len(ring) >= 3:
            rings.append(ring.ravel().tolist())
    return Rle.from_coco(coco.merge(coco.frPyObjects(rings, height, width))) if rings else None


def _clip(ring: Polygon, size: NDArray[Any]) -> Polygon:
    """Clip a polygon to a frame of (width, height) by the Sutherland-Hodgman algorithm, edge by edge."""
    for axis, limit, side in ((0, 0, 1), (1, 0, 1), (0, size[0], -1), (1, size[1], -1)):
        kept = []
        for a, b in zip(ring, np.roll(ring, -1, 0), strict=True):
            depth_a, depth_b = side * (a[axis] - limit), side * (b[axis] - limit)
            if depth_a >= 0:
                kept.append(a)
            if depth_a * depth_b < 0:
                kept.append(a + (b - a) * depth_a / (depth_a - depth_b))
        ring = np.array(kept).reshape(-1, 2)
    return ring
