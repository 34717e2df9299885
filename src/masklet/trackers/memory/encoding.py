"""Encoding a frame only around its objects, each at its own scale, in regions that neighbours share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from masklet.config import TrackingConfig
from masklet.models import VideoEmbedding, VideoSegmenter
from masklet.models.regions import CELL_PIXELS
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_around, box_centre, box_size
from masklet.structures.frames import DecodedFrame

_STEP_PIXELS = 32  # the sides of an encoded region are multiples of this
_MIN_SIDE_PIXELS = 96
_FINE_STEPS = (
    8  # a longer side has an even number of steps, since each new shape costs the encoder a call's time
)
_PADDING_PIXELS = 20  # added to a window's sides, since a small object needs more context for its size
_MAX_SHARED_ZOOM = 1.3  # between the scales of two objects that share features


@dataclass(eq=False)
class _Region:
    """A part of the frame, and the scale at which the segmenter is to see it."""

    box: FloatArray
    scale: float

    @property
    def pixels(self) -> float:
        return float(box_size(self.box).prod() * self.scale**2)

    def joined(self, other: "_Region") -> "_Region":
        corners = np.minimum(self.box[:2], other.box[:2]), np.maximum(self.box[2:], other.box[2:])
        return _Region(np.concatenate(corners), max(self.scale, other.scale))

    def is_like(self, other: "_Region") -> bool:
        return max(self.scale / other.scale, other.scale / self.scale) <= _MAX_SHARED_ZOOM

    def covers(self, other: "_Region") -> bool:
        """Return whether another region lies in this one, give or take a cell."""
        return bool((abs(self.joined(other).box - self.box) * other.scale <= CELL_PIXELS).all())


class FrameEncoder:
    """Gives each object of one frame a window of features, and encodes no more than those need."""

    def __init__(self, segmenter: VideoSegmenter, frame: DecodedFrame, config: TrackingConfig) -> None:
        self._segmenter = segmenter
        self._image = frame.image
        self._config = config
        self._frame_size = np.array(frame.image.shape[1::-1], float)
        self._frame_scale = config.size / self._frame_size.min()
        self._embeddings: dict[_Region, VideoEmbedding] = {}
        self._max_cells = config.keyframe_cells / 2

    def share_budget(self, search_regions: Sequence[FloatArray]) -> None:
        """Limit the size of a window, so that these together keep to the budget. The largest give way."""
        wanted = sorted(self._cells(box, self._frame_scale) for box in search_regions)
        left = float(self._config.keyframe_cells)
        for count, cells in zip(range(len(wanted), 0, -1), wanted, strict=True):
            self._max_cells = min(left / count, self._config.keyframe_cells / 2)
            left -= min(cells, self._max_cells)

    def windows(self, search_regions: Sequence[FloatArray]) -> list[VideoEmbedding]:
        """Return the features of each of some boxes of the frame."""
        wanted = list(map(self._window_for, search_regions))
        planned: list[_Region] = []
        hosts = {each: self._host(each, planned) for each in sorted(wanted, key=lambda each: -each.pixels)}
        if planned:
            self._encode(planned)
        return [self._embeddings[hosts[window]].window(window.box) for window in wanted]

    def _window_for(self, box: FloatArray) -> _Region:
        """Take the frame's own scale, lowered for a window over its budget and raised for a small object."""
        within_budget = (self._max_cells / self._cells(box, 1)) ** 0.5
        object_side = box_size(box).prod() ** 0.5 / (1 + 2 * self._config.context)
        scale = max(min(self._frame_scale, within_budget), self._config.min_object_pixels / object_side)
        padded = box_around(box_centre(box), box_size(box) + _PADDING_PIXELS / scale)
        return _Region(self._fitted(padded, scale), scale)

    def _cells(self, box: FloatArray, scale: float) -> float:
        return float(np.minimum(box_size(box), self._frame_size).prod() * (scale / CELL_PIXELS) ** 2)

    def _fitted(self, box: FloatArray, scale: float) -> FloatArray:
        """Round a box to a size that the encoder takes at a scale, and move it inside the frame."""
        steps = np.ceil(np.maximum(box_size(box) * scale, _MIN_SIDE_PIXELS) / _STEP_PIXELS - 0.25)
        size = np.minimum(steps * _STEP_PIXELS / scale, self._frame_size)
        return box_around(box_centre(box).clip(size / 2, self._frame_size - size / 2), size)

    def _host(self, window: _Region, planned: list[_Region]) -> _Region:
        """Return an encoded region that has a window, or else the planned one that it adds the least to."""
        for region in filter(window.is_like, self._embeddings):
            if region.covers(window):
                return region
        costs = {
            region: region.joined(window).pixels - region.pixels for region in filter(window.is_like, planned)
        }
        if not costs or min(costs.values()) >= window.pixels:
            planned.append(_Region(window.box, window.scale))
            return planned[-1]
        host = min(costs, key=costs.__getitem__)
        joined = host.joined(window)
        host.box, host.scale = joined.box, joined.scale
        return host

    def _encode(self, regions: Sequence[_Region]) -> None:
        boxes, shapes = [], []
        for region in regions:
            region.box = self._fitted(region.box, region.scale)
            x0, y0, x1, y1 = np.rint(region.box).astype(int).tolist()
            steps = box_size(region.box) * region.scale / _STEP_PIXELS
            steps = np.where(steps > _FINE_STEPS, 2 * np.rint(steps / 2), np.rint(steps).clip(1))
            width, height = (_STEP_PIXELS * steps).astype(int).tolist()
            boxes.append((x0, y0, x1, y1))
            shapes.append((height, width))
        self._embeddings |= zip(
            regions, self._segmenter.encode_regions(self._image, boxes, shapes), strict=True
        )
