"""Binary masks: `Mask` to compute with, and COCO's run-length encoding, `Rle`, at rest."""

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


@dataclass(frozen=True, eq=False)
class Mask:
    """The pixels inside a mask's tight box, so that its cost doesn't grow with the frame."""

    patch: BoolArray
    x: int
    y: int
    frame_shape: tuple[int, int]

    @classmethod
    def from_patch(cls, patch: BoolArray, x: int, y: int, frame_shape: tuple[int, int]) -> "Mask":
        """From any part of the frame, whose top left corner is at (x, y)."""
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(patch).view(np.uint8))
        return cls(patch[top : top + height, left : left + width].copy(), x + left, y + top, frame_shape)

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> "Mask":
        """From a whole frame of shape (height, width), in which all but zero is inside."""
        return cls.from_patch(np.asarray(array, bool), 0, 0, (array.shape[0], array.shape[1]))

    @classmethod
    def union(cls, masks: Sequence["Mask"]) -> "Mask":
        boxes = np.array([mask.box for mask in masks if mask.area] or [masks[0].box])
        box = (*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
        return cls(np.any([mask.within(box) for mask in masks], 0), box[0], box[1], masks[0].frame_shape)

    def __repr__(self) -> str:
        return f"Mask(box={self.box}, area={self.area})"

    @property
    def box(self) -> Box:
        return self.x, self.y, self.x + self.patch.shape[1], self.y + self.patch.shape[0]

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.patch))

    @property
    def is_truncated(self) -> bool:
        """Whether it reaches the frame's edge, so that there may be more of the object."""
        x0, y0, x1, y1 = self.box
        return min(x0, y0, self.frame_shape[1] - x1, self.frame_shape[0] - y1) <= 2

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

    def main_box(self, share: float = 0.15) -> Box:
        """The box around the parts that have at least this share of the largest one's area."""
        if not self.area:
            return self.box
        _, _, parts, _ = cv2.connectedComponentsWithStats(self.patch.view(np.uint8))
        x, y, width, height, areas = parts[1:].T
        kept = areas >= share * areas.max()
        box = x[kept].min(), y[kept].min(), (x + width)[kept].max(), (y + height)[kept].max()
        return self.x + int(box[0]), self.y + int(box[1]), self.x + int(box[2]), self.y + int(box[3])

    def within(self, box: Box) -> BoolArray:
        """The mask's pixels in another box, as an array of that box's size."""
        pixels = np.zeros((box[3] - box[1], box[2] - box[0]), bool)
        if shared := _shared_box(self.box, box):
            pixels[_slices(shared, box)] = self.patch[_slices(shared, self.box)]
        return pixels

    def to_array(self) -> BoolArray:
        return self.within((0, 0, self.frame_shape[1], self.frame_shape[0]))

    def intersection(self, other: "Mask") -> int:
        if not (shared := _shared_box(self.box, other.box)):
            return 0
        both = self.patch[_slices(shared, self.box)] & other.patch[_slices(shared, other.box)]
        return int(np.count_nonzero(both))

    def iou(self, other: "Mask") -> float:
        shared = self.intersection(other)
        return shared / (self.area + other.area - shared) if shared else 0.0

    def without(self, other: "Mask") -> "Mask":
        if not self.intersection(other):
            return self
        return Mask.from_patch(self.patch & ~other.within(self.box), self.x, self.y, self.frame_shape)

    def dilated(self, pixels: float) -> "Mask":
        """With all of the frame that lies within this distance of it."""
        box = expand_box(self.box, pixels + 1, pixels + 1, *self.frame_shape)
        distances = cv2.distanceTransform((~self.within(box)).view(np.uint8), cv2.DIST_L2, 5)
        return Mask.from_patch(distances <= pixels, box[0], box[1], self.frame_shape)

    def resized(self, frame_shape: tuple[int, int]) -> "Mask":
        """The same part of a frame that has another number of pixels."""
        if frame_shape == self.frame_shape or not self.area:
            return replace(self, frame_shape=frame_shape)
        scale = np.divide(frame_shape, self.frame_shape)[::-1]
        low, high = np.reshape(self.box, (2, 2)) * scale
        (x0, y0), (x1, y1) = np.floor(low).astype(int).tolist(), np.minimum(np.ceil(high), frame_shape[::-1])
        to_new = np.column_stack([np.diag(scale), low + scale / 2 - 0.5 - (x0, y0)])
        patch = cv2.warpAffine(255 * self.patch.view(np.uint8), to_new, (int(x1) - x0, int(y1) - y0))
        return Mask.from_patch(patch > 127, x0, y0, frame_shape)

    def encode(self) -> "Rle":
        height, width = self.frame_shape
        columns = np.pad(self.patch.T, ((0, 0), (1, 1)))
        x, y = np.nonzero(columns[:, 1:] != columns[:, :-1])
        edges, times = np.unique((x + self.x) * height + y + self.y, return_counts=True)
        edges = edges[(times == 1) & (edges < height * width)]  # a run may go on into the next column
        return Rle.from_runs(np.diff(edges, prepend=0, append=height * width), height, width)


@dataclass(frozen=True, slots=True)
class Rle:
    """A mask as COCO's compressed string of run lengths, column by column."""

    counts: str
    height: int
    width: int

    @classmethod
    def from_runs(cls, runs: Sequence[int] | NDArray[Any], height: int, width: int) -> "Rle":
        """From the lengths of alternating runs, the first of them outside the mask."""
        return cls.from_coco(coco.frPyObjects({"counts": runs, "size": [height, width]}, height, width))

    @classmethod
    def from_coco(cls, encoded: dict[str, Any]) -> "Rle":
        """From what pycocotools returns."""
        return cls(encoded["counts"].decode(), int(encoded["size"][0]), int(encoded["size"][1]))

    @classmethod
    def from_box(cls, x0: float, y0: float, x1: float, y1: float, height: int, width: int) -> "Rle | None":
        """All of a box that lies within the frame, if any does."""
        left, top, right, bottom = np.rint([x0, y0, x1, y1]).clip(0, [width, height] * 2).astype(int).tolist()
        if left >= right or top >= bottom:
            return None
        return Mask(np.ones((bottom - top, right - left), bool), left, top, (height, width)).encode()

    @staticmethod
    @lru_cache(maxsize=16)
    def empty(height: int, width: int) -> "Rle":
        return Rle.from_runs([height * width], height, width)

    @classmethod
    def union(cls, masks: Sequence["Rle"]) -> "Rle":
        return masks[0] if len(masks) == 1 else cls.from_coco(coco.merge([mask.to_coco() for mask in masks]))

    def to_coco(self) -> dict[str, Any]:
        """As pycocotools and COCO's JSON files have it."""
        return {"size": [self.height, self.width], "counts": self.counts}

    def __repr__(self) -> str:
        return f"Rle({self.height}×{self.width}, area={self.area})"

    @property
    def area(self) -> int:
        return int(coco.area(self.to_coco()))

    def iou(self, other: "Rle | None") -> float:
        return float(coco.iou([self.to_coco()], [other.to_coco()], [False])[0, 0]) if other else 0.0

    def runs(self) -> NDArray[np.int32]:
        """The lengths that `from_runs` takes."""
        return run_lengths([self.counts])[0]

    def decode(self) -> Mask:
        runs = self.runs()
        runs = runs[: len(runs) // 2 * 2]  # without the last run, if it is outside
        left, runs[:1] = np.divmod(runs[:1], self.height)
        flat = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        columns = np.pad(flat, (0, -len(flat) % self.height)).reshape(-1, self.height)
        return Mask.from_patch(columns.T, int(left.sum()), 0, (self.height, self.width))

    def to_array(self) -> BoolArray:
        """The whole frame, of shape (height, width)."""
        return self.decode().to_array()


def run_lengths(counts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.intp], BoolArray]:
    """Decompress many RLE strings at once: all their runs, where each one's start, and which are inside.

    A value is written in 5-bit groups, lowest first, plus 32 where another follows and plus 48 to print.
    From a string's fourth on, a value is its run's difference from the run two before.
    """
    groups = np.frombuffer("".join(counts).encode("ascii"), np.uint8) - np.uint8(48)
    string_ends = np.fromiter(accumulate(map(len, counts)), np.intp) - 1
    if not all(counts) or groups.max() > 63 or groups[string_ends].max() > 31:
        raise ValueError("not compressed RLE")
    goes_on = groups > 31
    firsts = np.flatnonzero(np.append(True, ~goes_on[:-1]))
    # Each group takes in the one after it, then the two after those, then the four. The last holds the sign.
    values = ((groups & 31).view(np.int8) - ((groups & 48 == 16).view(np.int8) << 5)).astype(np.int32)
    for reach in (1, 2, 4):
        values[:-reach] += (values[reach:] << 5 * reach) * goes_on[: len(values[reach:])]
        goes_on = goes_on[:-reach] & goes_on[reach:]
    if goes_on.any():
        raise ValueError("not compressed RLE")
    values = values.take(firsts)

    stops = np.searchsorted(firsts, string_ends, "right")
    starts = np.concatenate([[0], stops[:-1]])
    # Sum every other value, afresh from each string's first three.
    fresh = np.zeros(len(values), bool)
    fresh[np.minimum(starts[:, None] + (0, 1, 2), stops[:, None] - 1)] = True
    for parity in (0, 1):
        lane, restarts = values[parity::2], np.flatnonzero(fresh[parity::2])
        if len(restarts):
            lane[restarts[1:]] -= np.add.reduceat(lane, restarts, dtype=np.int32)[:-1]
            np.add.accumulate(lane, dtype=np.int32, out=lane)
    inside = np.repeat(starts % 2 == 1, stops - starts)
    inside[1::2] ^= True
    return values, starts, inside


class BadMaskError(ValueError):
    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def checked_areas(masks: Sequence[Rle]) -> list[int]:
    """Each mask's area, all at once. Raises `BadMaskError` for the first whose counts are malformed."""
    if not masks:
        return []
    try:
        runs, starts, inside = run_lengths([mask.counts for mask in masks])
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
        mask = masks[wrong.argmax()]
        raise BadMaskError(
            int(wrong.argmax()), f"the mask's run lengths don't add up to {mask.width}×{mask.height}"
        )
    return np.add.reduceat(runs * inside, starts, dtype=np.int32).tolist()


def _shared_box(a: Box, b: Box) -> Box | None:
    x0, y0, x1, y1 = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def _slices(inner: Box, outer: Box) -> tuple[slice, slice]:
    return slice(inner[1] - outer[1], inner[3] - outer[1]), slice(inner[0] - outer[0], inner[2] - outer[0])
