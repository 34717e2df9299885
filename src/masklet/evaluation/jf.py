"""DAVIS's region similarity J and boundary accuracy F, unsupervised protocol (Caelles et al., 2019)."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from masklet.evaluation.overlaps import BoolArray, Numbers, void, without_overlaps
from masklet.structures.boxes import expand_box
from masklet.structures.masks import Mask, Rle
from masklet.structures.tracks import Frame, Tracks


@dataclass(frozen=True)
class ObjectScore:
    """One true object against the track that it is matched to. Each array holds J's figure, then F's."""

    label: str
    mean: Numbers
    recall: Numbers
    decay: Numbers
    in_view: Numbers
    """The mean over only the frames where either of the two shows."""

    @classmethod
    def by_object(cls, truth: Tracks, predicted: Tracks) -> Iterator["ObjectScore"]:
        objects = [track for track in truth if track.num_frames and not track.crowd]
        true_frames, frames, meetings = _compare(truth, predicted)
        length = truth.video.num_frames
        ids = [*frames, *[None] * (len(objects) - len(frames))]  # too few tracks are made up with empty ones

        # A frame scores 1 where both are absent, and 0 unless they meet where either shows.
        totals = np.zeros((len(objects), len(ids)))
        for row, track in enumerate(objects):
            for column, id in enumerate(ids):
                ours, theirs = true_frames[track.id], frames.get(id, set())
                absent = length - len(ours) - len(theirs) + len(ours & theirs)
                totals[row, column] = 2 * absent + sum(j + f for _, j, f in meetings.get((track.id, id), ()))

        for row, column in zip(*linear_sum_assignment(totals, maximize=True), strict=True):
            track, id = objects[row], ids[column]
            shown = np.zeros(length, bool)
            shown[list(true_frames[track.id] | frames.get(id, set()))] = True
            series = np.tile(~shown, (2, 1)).astype(float)
            for frame, j, f in meetings.get((track.id, id), ()):
                series[:, frame] = j, f
            yield cls._of(track.label, series, shown)

    @classmethod
    def _of(cls, label: str, series: Numbers, shown: BoolArray) -> "ObjectScore":
        quarter, last_quarter = (int(k * (len(shown) - 1) / 4 + 0.5) for k in (1, 3))
        decay = series[:, : quarter + 1].mean(1) - series[:, last_quarter:].mean(1)
        in_view = series[:, shown].mean(1) if shown.any() else np.ones(2)
        return cls(label, series.mean(1), (series > 0.5).mean(1), decay, in_view)

    @staticmethod
    def figures(parts: "list[ObjectScore]") -> dict[str, float]:
        def average(name: str) -> list[float]:
            return (100 * np.mean([getattr(part, name) for part in parts], 0)).tolist()

        figures = {"J&F": sum(average("mean")) / 2, "J&F_in_view": sum(average("in_view")) / 2}
        for name, suffix in (("mean", ""), ("recall", "_recall"), ("decay", "_decay")):
            figures[f"J{suffix}"], figures[f"F{suffix}"] = average(name)
        return figures


_Frames = dict[int | None, set[int]]
_Meetings = dict[tuple[int, int | None], list[tuple[int, float, float]]]


def _compare(truth: Tracks, predicted: Tracks) -> tuple[_Frames, _Frames, _Meetings]:
    """The frames in which each true and each predicted track shows, and (frame, J, F) where two meet."""
    radius = int(np.ceil(0.008 * np.hypot(truth.video.height, truth.video.width)))
    true_frames: _Frames = defaultdict(set)
    frames: _Frames = {track.id: set() for track in predicted}
    meetings: _Meetings = defaultdict(list)
    for true, frame in zip(truth.frames(), predicted.frames(), strict=True):
        hidden = Rle.union(regions).decode() if (regions := void(true)) else None
        shapes = _shapes(without_overlaps(frame, true), hidden, radius)
        for id in shapes:
            frames[id].add(frame.index)
        for true_id, ours in _shapes(true, hidden, radius).items():
            true_frames[true_id].add(frame.index)
            for id, theirs in shapes.items():
                if ours.is_near(theirs):
                    meetings[true_id, id].append((frame.index, ours.mask.iou(theirs.mask), ours.f(theirs)))
    return true_frames, frames, meetings


def _shapes(frame: Frame, hidden: Mask | None, radius: int) -> dict[int, "_Shape"]:
    masks = (rle.decode().without(hidden) if hidden else rle.decode() for rle in frame.masks)
    return {id: _Shape(mask, radius) for id, mask in zip(frame.ids, masks, strict=True) if mask.area}


@dataclass(frozen=True)
class _Shape:
    mask: Mask
    radius: int

    def is_near(self, other: "_Shape") -> bool:
        a, b = self.mask.box, other.mask.box
        return max(a[0] - b[2], a[1] - b[3], b[0] - a[2], b[1] - a[3]) <= self.radius

    def f(self, other: "_Shape") -> float:
        """The harmonic mean of the shares of each boundary that lie within the radius of the other."""
        if not (self.boundary.area and other.boundary.area):  # a mask that fills the frame has none
            return float(self.boundary.area == other.boundary.area)
        recall = self.boundary.intersection(other.band) / self.boundary.area
        precision = other.boundary.intersection(self.band) / other.boundary.area
        return 2 * precision * recall / (precision + recall) if precision else 0.0

    @cached_property
    def boundary(self) -> Mask:
        """The pixels that differ from their right, lower or lower right neighbour."""
        box = expand_box(self.mask.box, 1, 1, *self.mask.frame_shape)
        pixels = self.mask.within(box)
        edge = np.zeros_like(pixels)
        edge[:, :-1] = pixels[:, :-1] != pixels[:, 1:]
        edge[:-1] |= pixels[:-1] != pixels[1:]
        edge[:-1, :-1] |= pixels[:-1, :-1] != pixels[1:, 1:]
        return Mask(edge, box[0], box[1], self.mask.frame_shape)

    @cached_property
    def band(self) -> Mask:
        box = expand_box(self.boundary.box, self.radius, self.radius, *self.mask.frame_shape)
        y, x = np.ogrid[-self.radius : self.radius + 1, -self.radius : self.radius + 1]
        disc = (x**2 + y**2 <= self.radius**2).astype(np.uint8)
        return Mask(
            cv2.dilate(self.boundary.within(box).view(np.uint8), disc) > 0,
            box[0],
            box[1],
            self.mask.frame_shape,
        )
