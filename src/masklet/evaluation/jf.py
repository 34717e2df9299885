"""Compute DAVIS's region similarity J and boundary accuracy F, unsupervised (Caelles et al., 2019)."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from masklet.evaluation.frame_ious import void_regions, without_overlaps
from masklet.evaluation.overlaps import Float64Array
from masklet.structures.arrays import BoolArray
from masklet.structures.boxes import expand_box
from masklet.structures.masks import Mask, Rle
from masklet.structures.tracks import Frame, Tracks

_TOLERANCE_SHARE_OF_DIAGONAL = 0.008


@dataclass(frozen=True)
class ObjectScore:
    """The scores of one ground truth object against its matched track. Each array holds J, then F."""

    label: str
    mean: Float64Array
    recall: Float64Array
    decay: Float64Array
    in_view: Float64Array
    """The mean over only the frames where either of the two is visible."""

    @classmethod
    def by_object(cls, truth: Tracks, predicted: Tracks) -> Iterator["ObjectScore"]:
        """Match ground truth objects to tracks one to one, maximising J + F, and yield each one's scores."""
        objects = [track for track in truth if track.num_frames and not track.crowd]
        true_frames, frames, pair_scores = _compare(truth, predicted)
        length = truth.video.num_frames
        ids = list(frames)
        ids += [None] * (len(objects) - len(ids))  # pad with empty tracks, so that every object gets a match

        # A frame scores 1 if both are absent, its J and F if they are near each other, and otherwise 0.
        in_truth, in_prediction = (
            _visibility(by_track, length)
            for by_track in ([true_frames[track.id] for track in objects], [frames.get(id, ()) for id in ids])
        )
        both = (in_truth @ in_prediction.T).toarray()
        totals = 2.0 * (length - in_truth.sum(axis=1)[:, None] - in_prediction.sum(axis=1) + both)
        rows, columns = {track.id: i for i, track in enumerate(objects)}, {id: i for i, id in enumerate(ids)}
        for (true_id, id), scores in pair_scores.items():
            if true_id in rows:
                totals[rows[true_id], columns[id]] += sum(j + f for _, j, f in scores)

        for row, column in zip(*linear_sum_assignment(totals, maximize=True), strict=True):
            track, id = objects[row], ids[column]
            visible = np.zeros(length, bool)
            visible[list(true_frames[track.id] | frames.get(id, set()))] = True
            series = np.tile(~visible, (2, 1)).astype(float)
            for frame, j, f in pair_scores.get((track.id, id), ()):
                series[:, frame] = j, f
            yield cls._summarise(track.label, series, visible)

    @classmethod
    def _summarise(cls, label: str, series: Float64Array, visible: BoolArray) -> "ObjectScore":
        """Summarise J and F of shape (2, frames), given the frames in which either track is visible."""
        quarter, last_quarter = (int(k * (len(visible) - 1) / 4 + 0.5) for k in (1, 3))
        decay = series[:, : quarter + 1].mean(1) - series[:, last_quarter:].mean(1)
        in_view = series[:, visible].mean(1) if visible.any() else np.ones(2)
        return cls(label, series.mean(1), (series > 0.5).mean(1), decay, in_view)

    @staticmethod
    def figures(parts: "list[ObjectScore]") -> dict[str, float]:
        """Return the DAVIS metrics in percent, averaged over the objects."""

        def average(scores: list[Float64Array]) -> list[float]:
            return (100 * np.mean(scores, 0)).tolist()

        mean = average([part.mean for part in parts])
        in_view = average([part.in_view for part in parts])
        figures = {"J&F": sum(mean) / 2, "J&F_in_view": sum(in_view) / 2}
        figures["J"], figures["F"] = mean
        figures["J_recall"], figures["F_recall"] = average([part.recall for part in parts])
        figures["J_decay"], figures["F_decay"] = average([part.decay for part in parts])
        return figures


_FramesByTrack = dict[int | None, set[int]]
_PairScores = dict[tuple[int, int | None], list[tuple[int, float, float]]]


def _visibility(frames_by_track: Sequence[Collection[int]], length: int) -> csr_array:
    """Return a sparse matrix of shape (tracks, frames), which is 1 where a track is visible."""
    frames = np.fromiter(chain.from_iterable(frames_by_track), int)
    starts = np.cumsum([0, *map(len, frames_by_track)])
    return csr_array((np.ones(len(frames)), frames, starts), (len(frames_by_track), length))


def _compare(truth: Tracks, predicted: Tracks) -> tuple[_FramesByTrack, _FramesByTrack, _PairScores]:
    """Compare all ground truth and predicted masks, frame by frame.

    Return the frames in which each ground truth track is visible, the same for each predicted track, and
    (frame, J, F) by pair of ids for the frames in which the two are near each other.
    """
    radius = int(np.ceil(_TOLERANCE_SHARE_OF_DIAGONAL * np.hypot(truth.video.height, truth.video.width)))
    true_frames: _FramesByTrack = defaultdict(set)
    frames: _FramesByTrack = {track.id: set() for track in predicted}
    pair_scores: _PairScores = defaultdict(list)
    for true, frame in zip(truth.frames(), predicted.frames(), strict=True):
        regions = void_regions(true)
        void = Rle.union(regions).decode() if regions else None
        shapes = _shapes(without_overlaps(frame, true), void, radius)
        for id in shapes:
            frames[id].add(frame.index)
        for true_id, true_shape in _shapes(true, void, radius).items():
            true_frames[true_id].add(frame.index)
            for id, shape in shapes.items():
                if true_shape.is_near(shape):
                    j, f = true_shape.mask.iou(shape.mask), true_shape.f_measure(shape)
                    pair_scores[true_id, id].append((frame.index, j, f))
    return true_frames, frames, pair_scores


def _shapes(frame: Frame, void: Mask | None, radius: int) -> dict[int, "_Shape"]:
    """Return a frame's masks by track id, less the void, and without those that are then empty."""
    masks = (rle.decode().without(void) if void else rle.decode() for rle in frame.masks)
    return {id: _Shape(mask, radius) for id, mask in zip(frame.ids, masks, strict=True) if mask.area}


@dataclass(frozen=True)
class _Shape:
    """A mask with its boundary, computed on demand. `radius` is the boundary tolerance in pixels."""

    mask: Mask
    radius: int

    def is_near(self, other: "_Shape") -> bool:
        """Return whether the boxes are within the tolerance of each other. If not, J and F are both 0."""
        a, b = self.mask.box, other.mask.box
        return max(a[0] - b[2], a[1] - b[3], b[0] - a[2], b[1] - a[3]) <= self.radius

    def f_measure(self, other: "_Shape") -> float:
        """Return F, the harmonic mean of the shares of each boundary within the tolerance of the other."""
        if not (self.boundary.area and other.boundary.area):  # a mask that fills the frame has none
            return float(self.boundary.area == other.boundary.area)
        recall = self.boundary.intersection(other.band) / self.boundary.area
        precision = other.boundary.intersection(self.band) / other.boundary.area
        return 2 * precision * recall / (precision + recall) if precision else 0.0

    @cached_property
    def boundary(self) -> Mask:
        """The pixels that differ from their right, lower or lower right neighbour."""
        box = expand_box(self.mask.box, 1, 1, *self.mask.frame_shape)
        pixels = self.mask.crop_to(box)
        edge = np.zeros_like(pixels)
        edge[:, :-1] = pixels[:, :-1] != pixels[:, 1:]
        edge[:-1] |= pixels[:-1] != pixels[1:]
        edge[:-1, :-1] |= pixels[:-1, :-1] != pixels[1:, 1:]
        return Mask(edge, box[0], box[1], self.mask.frame_shape)

    @cached_property
    def band(self) -> Mask:
        """The boundary, dilated by the tolerance."""
        box = expand_box(self.boundary.box, self.radius, self.radius, *self.mask.frame_shape)
        y, x = np.ogrid[-self.radius : self.radius + 1, -self.radius : self.radius + 1]
        disc = (x**2 + y**2 <= self.radius**2).astype(np.uint8)
        dilated = cv2.dilate(self.boundary.crop_to(box).view(np.uint8), disc) > 0
        return Mask(dilated, box[0], box[1], self.mask.frame_shape)
