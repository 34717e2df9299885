"""Finding objects that are too small for a detector, by showing it overlapping tiles of the frame."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from masklet.models.protocols import Detector, detect, detect_each
from masklet.structures.arrays import BoolArray, FloatArray
from masklet.structures.boxes import Box, box_centre, box_ious, box_size
from masklet.structures.detections import Detections
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask

_OVERLAP = 0.15  # of a tile's side, which an object must fit in to be whole in some tile
_EDGE_PIXELS = 2
_SAME_OBJECT_IOU = 0.5


class Tiling:
    """A grid of `zoom` by `zoom` tiles over a frame of some height and width, with its proportions."""

    def __init__(self, frame_shape: Sequence[int], zoom: int) -> None:
        self._frame_size = np.array(frame_shape[1::-1])
        size = np.ceil(self._frame_size / (zoom - (zoom - 1) * _OVERLAP)).astype(int)
        xs, ys = np.linspace(0, self._frame_size - size, zoom).astype(int).T.tolist()
        width, height = size.tolist()
        self.tiles: list[Box] = [(x, y, x + width, y + height) for y, x in product(ys, xs)]
        self._largest_side = _OVERLAP * size.min()

    def is_small(self, boxes: FloatArray) -> BoolArray:
        """Return which of (n, 4) boxes are for the tiles to find, rather than the whole frame."""
        return np.asarray(box_size(boxes).max(axis=1) <= self._largest_side)

    def tiles_with(self, boxes: FloatArray) -> list[Box]:
        """Return the tiles in which the small ones of (n, 4) boxes lie."""
        return [self.tiles[index] for index in np.unique(self._nearest_tiles(boxes[self.is_small(boxes)]))]

    def look_closer(
        self, detector: Detector, image: RgbImage, found: Detections, tiles: Sequence[Box]
    ) -> Detections:
        """Return a whole frame's detections, with the small ones in some tiles found anew from those."""
        is_looked_at = np.array([tile in tiles for tile in self.tiles])
        parts = [found[~(self.is_small(found.boxes) & is_looked_at[self._nearest_tiles(found.boxes)])]]
        crops = [np.ascontiguousarray(crop(image, tile)) for tile in tiles]
        for tile, in_tile in zip(tiles, detect_each(detector, crops), strict=True):
            moved = _moved(in_tile, tile, image.shape[:2])
            is_cut = (abs(moved.boxes - tile) < _EDGE_PIXELS) & (np.array(tile) != (0, 0, *self._frame_size))
            moved = moved[~is_cut.any(axis=1) & self.is_small(moved.boxes / 2)]
            parts.append(moved)
        sources = np.repeat(range(len(parts)), list(map(len, parts)))
        joined = Detections.concatenate(parts)
        order = np.argsort(-joined.confidences, kind="stable")
        joined, sources = joined[order], sources[order]
        repeats = (box_ious(joined.boxes, joined.boxes) > _SAME_OBJECT_IOU) & (sources[:, None] != sources)
        return joined[~np.tril(repeats, -1).any(axis=1)]

    def _nearest_tiles(self, boxes: FloatArray) -> NDArray[np.intp]:
        offsets = box_centre(boxes)[:, None] - box_centre(np.array(self.tiles))
        return np.linalg.norm(offsets, axis=2).argmin(axis=1)


class TiledDetector:
    """A `Detector` that sees each image `zoom` times as large as another one does."""

    def __init__(self, detector: Detector, zoom: float) -> None:
        self._detector = detector
        self._zoom = math.ceil(zoom)
        self.labels = detector.labels
        self.identity = f"{detector.identity} on {self._zoom}×{self._zoom} tiles"

    def __call__(self, image: RgbImage) -> Detections:
        tiling = Tiling(image.shape, self._zoom)
        return tiling.look_closer(self._detector, image, detect(self._detector, [image])[0], tiling.tiles)


def _moved(found: Detections, tile: Box, frame_shape: tuple[int, ...]) -> Detections:
    """Return a tile's detections in the frame's coordinates."""
    (x, y), (height, width) = tile[:2], frame_shape
    masks = found.masks and [
        Mask(each.patch, each.x + x, each.y + y, (height, width)) for each in found.masks
    ]
    return Detections(found.boxes + np.array([x, y, x, y]), found.confidences, found.class_scores, masks)
