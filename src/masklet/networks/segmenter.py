"""From a box to a mask, with SAM 2 in the place of the paper's Box2Seg."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from masklet.masks import Mask
from masklet.networks import graphs
from masklet.networks.checkpoints import Checkpoint
from masklet.pictures import Box, Floats, Picture, crop, enlarge, grow, resize

_BATCH = 32
_GRID = 16  # a view's edges lie on this many steps across the frame, so that it holds still
_EDGE_LOGIT = -0.25  # upsampling rounds corners and thin parts off; this gives them back


@dataclass(frozen=True)
class View:
    """The encoded part of one frame. Each box in it costs only the small decoder."""

    region: Box
    frame_shape: tuple[int, int]
    decode: Callable[[Floats], tuple[Floats, ...]]

    def covers(self, box: Floats) -> bool:
        return bool((box[:2] >= self.region[:2]).all() and (box[2:] <= self.region[2:]).all())

    def masks(self, boxes: Floats) -> Iterator[list[tuple[Mask, float]]]:
        """For each box, the segmenter's readings of it, its favourite first, with the IoU that it expects."""
        x0, y0, x1, y1 = self.region
        for start in range(0, len(boxes), _BATCH):
            batch = boxes[start : start + _BATCH]
            prompts = (batch - (x0, y0, x0, y0)) / (x1 - x0, y1 - y0, x1 - x0, y1 - y0)
            for box, logits, ious in zip(batch, *self.decode(prompts.astype(np.float32)), strict=True):
                yield [(self._cut(plane, box), float(iou)) for plane, iou in zip(logits, ious, strict=True)]

    def _cut(self, logits: Floats, box: Floats) -> Mask:
        """Upsample around the box alone: what lies far outside it is another object."""
        left, top, right, bottom = self.region
        step_x, step_y = logits.shape[1] / (right - left), logits.shape[0] / (bottom - top)
        margin_x, margin_y = 0.15 * (box[2:] - box[:2]) + (2 / step_x, 2 / step_y)
        x0, y0, x1, y1 = grow(tuple(map(int, box)), margin_x, margin_y, bottom, right)  # type: ignore[arg-type]
        x0, y0 = max(x0, left), max(y0, top)
        patch = enlarge(logits, self.region, (x0, y0, x1, y1))
        return Mask.from_patch(patch > _EDGE_LOGIT, x0, y0, self.frame_shape)


class Segmenter:
    """Looks once a frame, at the region that holds the boxes, so that small objects get more pixels.

    The region is stretched to the first of `shapes` (height, width) that loses none of its pixels,
    or else to the one that loses fewest.
    """

    def __init__(self, name: str, shapes: Sequence[tuple[int, int]], device: str) -> None:
        self._checkpoint = Checkpoint(name, "segmenter")
        self._checkpoint.fetch()
        self._shapes = shapes
        self._device = device
        self._graphs = cache(self._load)
        self._loading = threading.Lock()

    def look(self, picture: Picture, boxes: Floats) -> View:
        """Encode the part of the picture around (n, 4) boxes."""
        x0, y0, x1, y1 = region = _region(boxes, *picture.shape[:2])
        shape = max(self._shapes, key=lambda s: min(1.25 * s[0], y1 - y0) * min(1.25 * s[1], x1 - x0))
        with self._loading:
            encode, decode = self._graphs(shape)
        features = encode(resize(crop(picture, region), *shape)[None])
        return View(region, (picture.shape[0], picture.shape[1]), partial(decode, *features))

    def _load(self, shape: tuple[int, int]) -> tuple[graphs.Graph, graphs.Graph]:
        blank = np.zeros((1, *shape, 3), np.uint8)
        encode = graphs.load_graph(self._checkpoint, "Encode", [blank], self._device)
        examples = [*encode(blank), np.array([[0, 0, 1, 1]], np.float32)]
        return encode, graphs.load_graph(self._checkpoint, "Decode", examples, self._device)


def _region(boxes: Floats, height: int, width: int) -> Box:
    """The boxes with some context, and never under half of the frame's short side across."""
    frame = np.array([width, height])
    low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    extent = np.maximum(1.15 * (high - low) + 0.08 * frame.min(), 0.5 * frame.min())
    extent = np.minimum(np.maximum(extent, 0.6 * extent.max()), frame)
    low = ((low + high - extent) / 2).clip(0, frame - extent)
    x0, y0 = np.floor(low / frame * _GRID).astype(int) * frame // _GRID
    x1, y1 = np.minimum(-(-np.ceil((low + extent) / frame * _GRID).astype(int) * frame // _GRID), frame)
    return int(x0), int(y0), int(x1), int(y1)
