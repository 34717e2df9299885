"""Binary masks come in two forms: `Mask` to compute with, and COCO's run-length encoding, `Rle`, to store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from masklet.structures.arrays import BoolArray
from masklet.structures.boxes import Box, expand_box

_TRUNCATION_MARGIN_PIXELS = 2
_SPECK_PIXELS = 16


@dataclass(frozen=True, eq=False)
class Mask:
    """A binary mask, held as the pixels in its tight box so that its cost doesn't grow with the frame.

    Attributes:
        patch: The pixels in the box, as a bool array of shape (box height, box width).
        x: The frame column of the patch's left edge.
        y: The frame row of the patch's top edge.
        frame_shape: The frame's (height, width).
    """

    patch: BoolArray
    x: int
    y: int
    frame_shape: tuple[int, int]

    @classmethod
    def from_patch(cls, patch: BoolArray, x: int, y: int, frame_shape: tuple[int, int]) -> "Mask":
        """Make a mask from a bool array over any part of the frame, whose top left corner is at (x, y)."""
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(patch).view(np.uint8))
        return cls(patch[top : top + height, left : left + width].copy(), x + left, y + top, frame_shape)

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> "Mask":
        """Make a mask from a whole frame of shape (height, width), in which nonzero is foreground."""
        return cls.from_patch(np.asarray(array, bool), 0, 0, (array.shape[0], array.shape[1]))

    @classmethod
    def union(cls, masks: Sequence["Mask"]) -> "Mask":
        """Return the union of one or more masks of the same frame."""
        boxes = np.array([mask.box for mask in masks if mask.area] or [masks[0].box])
        box = (*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
        return cls(np.any([mask.crop_to(box) for mask in masks], 0), box[0], box[1], masks[0].frame_shape)

    def __repr__(self) -> str:
        return f"Mask(box={self.box}, area={self.area})"

    @property
    def box(self) -> Box:
        """The tight box (x0, y0, x1, y1) in pixels. x1 and y1 lie just outside the mask."""
        return self.x, self.y, self.x + self.patch.shape[1], self.y + self.patch.shape[0]

    @cached_property
    def area(self) -> int:
        """The number of foreground pixels."""
        return int(np.count_nonzero(self.patch))

    @property
    def is_truncated(self) -> bool:
        """Whether the mask is within 2 pixels of the frame's edge, so that the object may be cut off."""
        x0, y0, x1, y1 = self.box
        return min(x0, y0, self.frame_shape[1] - x1, self.frame_shape[0] - y1) <= _TRUNCATION_MARGIN_PIXELS

    @property
    def centroid(self) -> tuple[float, float]:
        """The centre of mass (x, y), in the coordinates of `box`: a pixel's centre is at a half."""
        moments = cv2.moments(self.patch.view(np.uint8), binaryImage=True)
        return self.x + 0.5 + moments["m10"] / self.area, self.y + 0.5 + moments["m01"] / self.area

    @property
    def loose_box(self) -> Box:
        """The box with a tenth of its size added on each side, within the frame."""
        height, width = self.patch.shape
        return expand_box(self.box, 0.1 * width, 0.1 * height, *self.frame_shape)

    @cached_property
    def _is_one_piece(self) -> bool:
        """Whether it has at most one part, and no hole. Outlines tell that far sooner than components do."""
        if not self.area:
            return True
        return (
            len(cv2.findContours(self.patch.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]) == 1
        )

    def main_box(self, share: float = 0.15) -> Box:
        """Return the box around the connected components with at least `share` of the largest one's area."""
        if self._is_one_piece:
            return self.box
        _, _, stats, _ = cv2.connectedComponentsWithStats(self.patch.view(np.uint8))
        x, y, width, height, areas = stats[1:].T  # the first component is the background
        kept = areas >= share * areas.max()
        x0, y0, x1, y1 = x[kept].min(), y[kept].min(), (x + width)[kept].max(), (y + height)[kept].max()
        return self.x + int(x0), self.y + int(y0), self.x + int(x1), self.y + int(y1)

    def crop_to(self, box: Box) -> BoolArray:
        """Return the mask's pixels in any box, as a bool array of shape (box height, box width)."""
        pixels = np.zeros((box[3] - box[1], box[2] - box[0]), bool)
        if shared := _box_intersection(self.box, box):
            pixels[_slices(shared, box)] = self.patch[_slices(shared, self.box)]
        return pixels

    def to_array(self) -> BoolArray:
        """Return the whole frame as a bool array of shape (height, width)."""
        return self.crop_to((0, 0, self.frame_shape[1], self.frame_shape[0]))

    def intersection(self, other: "Mask") -> int:
        """Return the number of pixels that are in both masks."""
        if not (shared := _box_intersection(self.box, other.box)):
            return 0
        both = self.patch[_slices(shared, self.box)] & other.patch[_slices(shared, other.box)]
        return int(np.count_nonzero(both))

    def iou(self, other: "Mask") -> float:
        """Return the intersection over union with another mask, or 0 if both are empty."""
        shared = self.intersection(other)
        return shared / (self.area + other.area - shared) if shared else 0.0

    def without(self, other: "Mask") -> "Mask":
        """Return this mask minus the pixels of another."""
        if not self.intersection(other):
            return self
        return Mask.from_patch(self.patch & ~other.crop_to(self.box), self.x, self.y, self.frame_shape)

    def within(self, box: Box) -> "Mask":
        """Return the part of this mask that lies in a box."""
        return Mask.from_patch(self.crop_to(box), box[0], box[1], self.frame_shape)

    def cleaned(self, share: float) -> "Mask":
        """Return the mask without the specks and the holes that are under `share` of its area, or tiny."""
        if self._is_one_piece:
            return self
        limit = max(share * self.area, _SPECK_PIXELS)
        gaps, areas = _components(~np.pad(self.patch, 1), connectivity=4)
        is_filled = areas < limit
        is_filled[0], is_filled[gaps[0, 0]] = True, False  # the mask itself, and all that is around it
        parts, areas = _components(is_filled.take(gaps[1:-1, 1:-1]), connectivity=8)
        is_kept = np.append(False, areas[1:] >= min(limit, areas[1:].max()))
        return Mask.from_patch(is_kept.take(parts), self.x, self.y, self.frame_shape)

    def dilated(self, pixels: float) -> "Mask":
        """Return the mask grown by a Euclidean distance in pixels, clipped to the frame."""
        box = expand_box(self.box, pixels + 1, pixels + 1, *self.frame_shape)
        distances = cv2.distanceTransform((~self.crop_to(box)).view(np.uint8), cv2.DIST_L2, 5)
        return Mask.from_patch(distances <= pixels, box[0], box[1], self.frame_shape)

    def resized(self, frame_shape: tuple[int, int]) -> "Mask":
        """Return the mask scaled to a frame of another (height, width)."""
        if frame_shape == self.frame_shape or not self.area:
            return replace(self, frame_shape=frame_shape)
        scale = np.divide(frame_shape, self.frame_shape)[::-1]
        low, high = np.reshape(self.box, (2, 2)) * scale
        x0, y0 = np.floor(low).astype(int).tolist()
        x1, y1 = np.minimum(np.ceil(high), frame_shape[::-1])
        to_new = np.column_stack([np.diag(scale), low + scale / 2 - 0.5 - (x0, y0)])
        patch = cv2.warpAffine(255 * self.patch.view(np.uint8), to_new, (int(x1) - x0, int(y1) - y0))
        return Mask.from_patch(patch > 127, x0, y0, frame_shape)

    def encode(self) -> "Rle":
        """Return the mask's run-length encoding, without building the whole frame."""
        height, width = self.frame_shape
        columns = np.pad(self.patch.T, ((0, 0), (1, 1)))
        x, y = np.nonzero(columns[:, 1:] != columns[:, :-1])
        edges, occurrences = np.unique((x + self.x) * height + y + self.y, return_counts=True)
        edges = edges[(occurrences == 1) & (edges < height * width)]  # a run may go on into the next column
        return Rle.from_runs(np.diff(edges, prepend=0, append=height * width), height, width)


@dataclass(frozen=True, slots=True)
class Rle:
    """A binary mask in COCO's compressed run-length encoding, which runs column by column.

    Attributes:
        counts: The compressed string of run lengths.
        height: The frame's height in pixels.
        width: The frame's width in pixels.
    """

    counts: str
    height: int
    width: int

    @classmethod
    def from_runs(cls, runs: Sequence[int] | NDArray[Any], height: int, width: int) -> "Rle":
        """Encode the lengths of alternating runs, the first of which is background."""
        return cls.from_coco(coco.frPyObjects({"counts": runs, "size": [height, width]}, height, width))

    @classmethod
    def from_coco(cls, encoded: dict[str, Any]) -> "Rle":
        """Wrap an RLE that pycocotools returned: a dict of `size` and of `counts` as bytes."""
        return cls(encoded["counts"].decode(), int(encoded["size"][0]), int(encoded["size"][1]))

    @classmethod
    def from_box(cls, x0: float, y0: float, x1: float, y1: float, height: int, width: int) -> "Rle | None":
        """Return the mask that fills a box in pixels, or None if no part of the box is in the frame."""
        left, top, right, bottom = np.rint([x0, y0, x1, y1]).clip(0, [width, height] * 2).astype(int).tolist()
        if left >= right or top >= bottom:
            return None
        return Mask(np.ones((bottom - top, right - left), bool), left, top, (height, width)).encode()

    @staticmethod
    @lru_cache(maxsize=16)
    def empty(height: int, width: int) -> "Rle":
        """Return a mask with no foreground."""
        return Rle.from_runs([height * width], height, width)

    @classmethod
    def union(cls, masks: Sequence["Rle"]) -> "Rle":
        """Return the union of one or more masks of the same size."""
        return masks[0] if len(masks) == 1 else cls.from_coco(coco.merge([mask.to_coco() for mask in masks]))

    def to_coco(self) -> dict[str, Any]:
        """Return the dict of `size` and `counts` that pycocotools and COCO's JSON files use."""
        return {"size": [self.height, self.width], "counts": self.counts}

    def __repr__(self) -> str:
        return f"Rle({self.height}×{self.width}, area={self.area})"

    @property
    def area(self) -> int:
        """The number of foreground pixels."""
        return int(coco.area(self.to_coco()))

    def iou(self, other: "Rle | None") -> float:
        """Return the intersection over union with another mask, or 0 if that is None."""
        return float(coco.iou([self.to_coco()], [other.to_coco()], [False])[0, 0]) if other else 0.0

    def runs(self) -> NDArray[np.int32]:
        """Return the lengths of the alternating runs, as `from_runs` takes them."""
        return run_lengths([self.counts])[0]

    def decode(self) -> Mask:
        """Return the pixels in the mask's tight box, without building the whole frame."""
        runs = self.runs()
        runs = runs[: len(runs) // 2 * 2]  # without the last run, if it is background
        left, runs[:1] = np.divmod(runs[:1], self.height)  # skip the empty columns on the left
        flat = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        columns = np.pad(flat, (0, -len(flat) % self.height)).reshape(-1, self.height)
        return Mask.from_patch(columns.T, int(left.sum()), 0, (self.height, self.width))

    def to_array(self) -> BoolArray:
        """Return the whole frame as a bool array of shape (height, width)."""
        return self.decode().to_array()


def run_lengths(counts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.intp], BoolArray]:
    """Decompress many RLE strings at once.

    Return all their run lengths end to end, the index of each string's first run, and whether each run is
    foreground.

    A value is written in 5-bit groups, lowest first, plus 32 where another follows and plus 48 to print.
    From a string's fourth on, a value is its run's difference from the run two before.
    """
    groups = np.frombuffer("".join(counts).encode("ascii"), np.uint8) - np.uint8(48)
    string_ends = np.fromiter(accumulate(map(len, counts)), np.intp) - 1
    if not all(counts) or groups.max() > 63 or groups[string_ends].max() > 31:
        raise ValueError("not compressed RLE")
    continues = groups > 31
    first_groups = np.flatnonzero(np.append(True, ~continues[:-1]))
    # Join groups by doubling: each adds the next one, then the next two, then four. The last holds the sign.
    values = ((groups & 31).view(np.int8) - ((groups & 48 == 16).view(np.int8) << 5)).astype(np.int32)
    for reach in (1, 2, 4):
        values[:-reach] += (values[reach:] << 5 * reach) * continues[: len(values[reach:])]
        continues = continues[:-reach] & continues[reach:]
    if continues.any():
        raise ValueError("not compressed RLE")
    values = values.take(first_groups)

    stops = np.searchsorted(first_groups, string_ends, "right")
    starts = np.concatenate([[0], stops[:-1]])
    # Undo the differences by a cumulative sum of every other value, restarted at each string's first three.
    is_absolute = np.zeros(len(values), bool)
    is_absolute[np.minimum(starts[:, None] + (0, 1, 2), stops[:, None] - 1)] = True
    for parity in (0, 1):
        lane = values[parity::2]
        restarts = np.flatnonzero(is_absolute[parity::2])
        if len(restarts):
            lane[restarts[1:]] -= np.add.reduceat(lane, restarts, dtype=np.int32)[:-1]
            np.add.accumulate(lane, dtype=np.int32, out=lane)
    is_foreground = np.repeat(starts % 2 == 1, stops - starts)
    is_foreground[1::2] ^= True
    return values, starts, is_foreground


class BadMaskError(ValueError):
    """A mask's RLE is malformed. `position` is its index among the masks that were checked."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def checked_areas(masks: Sequence[Rle]) -> list[int]:
    """Validate many masks at once, and return their areas. Raise `BadMaskError` for the first bad one."""
    if not masks:
        return []
    try:
        runs, starts, is_foreground = run_lengths([mask.counts for mask in masks])
    except ValueError as error:
        if len(masks) == 1:
            raise BadMaskError(0, "the mask's counts are not COCO's compressed RLE") from error
        for position, mask in enumerate(masks):
            try:
                checked_areas([mask])
            except BadMaskError as cause:
                raise BadMaskError(position, str(cause)) from error
        raise
    totals = np.array([mask.height * mask.width for mask in masks])
    wrong = np.add.reduceat(runs.view(np.uint32), starts, dtype=np.int64) != totals  # a negative run is huge
    if wrong.any():
        position = int(wrong.argmax())
        mask = masks[position]
        raise BadMaskError(position, f"the mask's run lengths don't add up to {mask.width}×{mask.height}")
    return np.add.reduceat(runs * is_foreground, starts, dtype=np.int32).tolist()


def centroids(masks: Sequence[Rle]) -> NDArray[np.float64]:
    """Return the `Mask.centroid` of each of some masks of one size, as (n, 2), without decoding them."""
    runs, starts, is_foreground = run_lengths([mask.counts for mask in masks])
    height = masks[0].height
    # Each mask covers the whole frame, so the sums run on as if the frames lay side by side.
    columns, rows = np.divmod(np.cumsum(runs, dtype=np.int64), height)
    columns -= np.repeat(np.arange(len(masks)) * masks[0].width, np.diff(starts, append=len(runs)))
    # Over all pixels up to a run's end: their count, and twice the sums of their x and y.
    totals = [
        columns * height + rows,
        columns * (height * (columns - 1) + 2 * rows),
        columns * (height * (height - 1)) + rows * (rows - 1),
    ]
    area, x, y = (np.add.reduceat(np.diff(total, prepend=0) * is_foreground, starts) for total in totals)
    return 0.5 + np.column_stack([x, y]) / (2 * area[:, None])


def _components(pixels: BoolArray, connectivity: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each pixel's connected component, which is 0 for the background, and each component's area."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(pixels.view(np.uint8), connectivity=connectivity)
    return labels, stats[:, cv2.CC_STAT_AREA]


def _box_intersection(a: Box, b: Box) -> Box | None:
    x0, y0, x1, y1 = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def _slices(inner: Box, outer: Box) -> tuple[slice, slice]:
    """Return the rows and columns that the inner box takes up in an array over the outer box."""
    return slice(inner[1] - outer[1], inner[3] - outer[1]), slice(inner[0] - outer[0], inner[2] - outer[0])
