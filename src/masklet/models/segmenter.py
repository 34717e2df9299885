"""From a box to a mask, with SAM 2 in the place of the paper's Box2Seg."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from masklet.models.runtime import backends
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.precision import PROBE_BOX, probe_images
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box, expand_box
from masklet.structures.images import RgbImage, crop, resize, upsample_map
from masklet.structures.masks import Mask

_BATCH = 32
_GRID = 16  # a view's edges lie on this many steps across the frame, so that it holds still
_EDGE_LOGIT = -0.25  # upsampling rounds corners and thin parts off; this gives them back


@dataclass(frozen=True)
class View:
    """The encoded part of one frame. Each box in it costs only the small decoder."""

    region: Box
    frame_shape: tuple[int, int]
    decode: Callable[[FloatArray], tuple[FloatArray, ...]]

    def covers(self, box: FloatArray) -> bool:
        return bool((box[:2] >= self.region[:2]).all() and (box[2:] <= self.region[2:]).all())

    def masks(self, boxes: FloatArray) -> Iterator[list[tuple[Mask, float]]]:
        """For each box, the segmenter's readings of it, its favourite first, with the IoU that it expects."""
        for start in range(0, len(boxes), _BATCH):
            batch = boxes[start : start + _BATCH]
            for box, logits, ious in zip(batch, *self.decode(within_region(batch, self.region)), strict=True):
                masks = [cut_mask(plane, self.region, box, self.frame_shape) for plane in logits]
                yield list(zip(masks, ious.tolist(), strict=True))


class Segmenter:
    """Looks once a frame, at the region that holds the boxes, so that small objects get more pixels."""

    def __init__(self, name: str, shapes: Sequence[tuple[int, int]], device: str) -> None:
        self._checkpoint = Checkpoint(name, "segmenter")
        self._checkpoint.fetch()
        self._shapes = shapes
        self._device = device
        self._graphs: dict[tuple[int, int], tuple[backends.Graph, backends.Graph]] = {}
        self._loading = threading.Lock()

    def look(self, image: RgbImage, boxes: FloatArray) -> View:
        """Encode the part of the picture around (n, 4) boxes."""
        shape = shape_for(region := region_around(boxes, *image.shape[:2]), self._shapes)
        with self._loading:
            if shape not in self._graphs:
                self._graphs[shape] = self._load(shape)
        encode, decode = self._graphs[shape]
        features = encode(resize(crop(image, region), *shape)[None])
        return View(region, (image.shape[0], image.shape[1]), partial(decode, *features))

    def _load(self, shape: tuple[int, int]) -> tuple[backends.Graph, backends.Graph]:
        probe = probe_images(*shape)
        encode = backends.load_graph(self._checkpoint, "Encode", [probe], self._device)
        examples = [*encode(probe), PROBE_BOX]
        return encode, backends.load_graph(self._checkpoint, "Decode", examples, self._device)


def shape_for(region: Box, shapes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The first (height, width) that loses none of the region's pixels, or else the one that loses fewest."""
    x0, y0, x1, y1 = region
    return max(shapes, key=lambda shape: min(1.25 * shape[0], y1 - y0) * min(1.25 * shape[1], x1 - x0))


def within_region(boxes: FloatArray, region: Box) -> FloatArray:
    """As prompts, which run from 0 to 1 across it."""
    x0, y0, x1, y1 = region
    return ((boxes - (x0, y0, x0, y0)) / (x1 - x0, y1 - y0, x1 - x0, y1 - y0)).astype(np.float32)


def cut_mask(logits: FloatArray, region: Box, box: FloatArray, frame_shape: tuple[int, int]) -> Mask:
    """Upsample a region's logits around the box alone: what lies far outside it is another object."""
    left, top, right, bottom = region
    step_x, step_y = logits.shape[1] / (right - left), logits.shape[0] / (bottom - top)
    margin_x, margin_y = 0.15 * (box[2:] - box[:2]) + (2 / step_x, 2 / step_y)
    x0, y0, x1, y1 = expand_box(tuple(map(int, box)), margin_x, margin_y, bottom, right)  # type: ignore[arg-type]
    x0, y0 = max(x0, left), max(y0, top)
    return Mask.from_patch(upsample_map(logits, region, (x0, y0, x1, y1)) > _EDGE_LOGIT, x0, y0, frame_shape)


def region_around(boxes: FloatArray, height: int, width: int) -> Box:
    """The boxes with some context, and never under half of the frame's short side across."""
    frame = np.array([width, height])
    low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    extent = np.maximum(1.15 * (high - low) + 0.08 * frame.min(), 0.5 * frame.min())
    extent = np.minimum(np.maximum(extent, 0.6 * extent.max()), frame)
    low = ((low + high - extent) / 2).clip(0, frame - extent)
    x0, y0 = np.floor(low / frame * _GRID).astype(int) * frame // _GRID
    x1, y1 = np.minimum(-(-np.ceil((low + extent) / frame * _GRID).astype(int) * frame // _GRID), frame)
    return int(x0), int(y0), int(x1), int(y1)
