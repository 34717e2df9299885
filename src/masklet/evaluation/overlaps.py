"""Build the table of mask IoUs that HOTA and CLEAR are computed from, in one pass over a video."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco
from scipy.optimize import linear_sum_assignment

from masklet.structures.arrays import BoolArray
from masklet.structures.masks import Rle
from masklet.structures.tracks import Frame, Tracks

IntArray = NDArray[np.int64]
Float64Array = NDArray[np.float64]

_MATCH_IOU = 0.5
_MAX_SHARE_IGNORED = 0.5

EPSILON = float(np.finfo(float).eps)
"""TrackEval lets an IoU fall this far short of a threshold."""


def without_overlaps(prediction: Frame, truth: Frame) -> Frame:
    """Return the predicted frame with its overlaps resolved, unless the ground truth has overlaps too.

    DAVIS and MOTS give each pixel to one object, so predictions are held to that where the ground truth is.
    """
    disjoint = prediction.disjoint()
    return disjoint if disjoint is prediction or truth.disjoint() is truth else prediction


def void_regions(truth: Frame) -> list[Rle]:
    """Return the void, where predictions are neither right nor wrong: ignore regions and crowds."""
    crowds = [mask for track, mask in zip(truth.tracks, truth.masks, strict=True) if track.crowd]
    return [*truth.ignore, *crowds]


@dataclass(frozen=True)
class Overlaps:
    """A sparse table of the IoUs between a video's ground truth masks and its predicted masks.

    The masks of each side, and the pairs of them that intersect, are numbered in order of frame.
    """

    true_frames: IntArray
    """Each ground truth mask's frame index."""
    true_tracks: IntArray
    """Each ground truth mask's track id."""
    predicted_tracks: IntArray
    """Each predicted mask's track id."""
    ignored: BoolArray
    """Whether each predicted mask lies more than half in the void."""
    true_indices: IntArray
    """Each pair's ground truth mask."""
    predicted_indices: IntArray
    """Each pair's predicted mask."""
    ious: Float64Array
    """Each pair's IoU."""

    @classmethod
    def measure(cls, truth: Tracks, predicted: Tracks) -> "Overlaps":
        """Compute the table for two sets of tracks over the same frames."""
        true_frames: list[int] = []
        true_tracks: list[int] = []
        predicted_tracks: list[int] = []
        ignored: list[bool] = []
        pairs: list[tuple[int, int, float]] = []
        for true, frame in zip(truth.frames(), predicted.frames(), strict=True):
            if frame.tracks:
                rows = _ious(frame, true, with_itself=True)
                void_column = len(true.tracks)
                predictions_overlap = any(any(row[void_column + 1 :][:i]) for i, row in enumerate(rows))
                if predictions_overlap:
                    frame = without_overlaps(frame, true)
                    rows = _ious(frame, true, with_itself=False)
                for predicted_index, row in enumerate(rows, len(predicted_tracks)):
                    true_ious = enumerate(row[:void_column], len(true_tracks))
                    pairs += [(true_index, predicted_index, iou) for true_index, iou in true_ious if iou]
                    ignored.append(row[void_column] > _MAX_SHARE_IGNORED + EPSILON)
                predicted_tracks += frame.ids
            true_tracks += true.ids
            true_frames += [true.index] * len(true.tracks)
        true_indices, predicted_indices, ious = np.array(pairs).reshape(-1, 3).T
        return cls(
            true_frames=np.array(true_frames, np.int64),
            true_tracks=np.array(true_tracks, np.int64),
            predicted_tracks=np.array(predicted_tracks, np.int64),
            ignored=np.array(ignored, bool),
            true_indices=true_indices.astype(np.int64),
            predicted_indices=predicted_indices.astype(np.int64),
            ious=ious,
        )

    def thresholded_ious(self) -> Float64Array:
        """Return each pair's IoU, or 0 where it is too low for a match."""
        return self.ious * (self.ious >= _MATCH_IOU - EPSILON)

    def between(self, true_ids: Collection[int], predicted_ids: Collection[int]) -> "Overlaps":
        """Return the table for only these tracks, without the unmatched predictions that lie in the void."""
        subset = self._keep(
            np.isin(self.true_tracks, list(true_ids)), np.isin(self.predicted_tracks, list(predicted_ids))
        )
        matched = subset.match(subset.thresholded_ious())
        scored = ~subset.ignored
        scored[subset.predicted_indices[matched]] = True
        return subset._keep(np.ones(len(subset.true_tracks), bool), scored)

    def _keep(self, keep_true: BoolArray, keep_predicted: BoolArray) -> "Overlaps":
        """Return the table for only the flagged masks, renumbered."""
        pairs = keep_true[self.true_indices] & keep_predicted[self.predicted_indices]
        return Overlaps(
            self.true_frames[keep_true],
            self.true_tracks[keep_true],
            self.predicted_tracks[keep_predicted],
            self.ignored[keep_predicted],
            (keep_true.cumsum() - 1)[self.true_indices[pairs]],
            (keep_predicted.cumsum() - 1)[self.predicted_indices[pairs]],
            self.ious[pairs],
        )

    def match(
        self, weights: Float64Array, bonus: Callable[[IntArray, BoolArray], Float64Array] | None = None
    ) -> BoolArray:
        """Return whether the Hungarian method matches each pair, frame by frame, among those with any weight.

        `bonus(pairs, matched)` adds to the weights of a frame's pairs, given the matches of earlier frames.
        """
        matched = weights > 0
        degrees = (
            np.bincount(self.true_indices, matched)[self.true_indices]
            + np.bincount(self.predicted_indices, matched)[self.predicted_indices]
        )
        contested = np.flatnonzero(matched & (degrees > 2))  # the rest share no mask, so need no assignment
        if not len(contested):
            return matched
        frames = self.true_frames[self.true_indices[contested]]
        for pairs in np.split(contested, np.flatnonzero(np.diff(frames)) + 1):
            rows, columns = self.true_indices[pairs], self.predicted_indices[pairs]
            rows, columns = rows - rows.min(), columns - columns.min()
            table = np.zeros((rows.max() + 1, columns.max() + 1))
            table[rows, columns] = weights[pairs] + (bonus(pairs, matched) if bonus else 0)
            chosen = np.zeros(table.shape, bool)
            chosen[linear_sum_assignment(table, maximize=True)] = True
            matched[pairs] = chosen[rows, columns]
        return matched


def _ious(frame: Frame, truth: Frame, with_itself: bool) -> Sequence[list[float]]:
    """Return a row for each predicted mask, from one call to pycocotools.

    A row holds the mask's IoUs with the ground truth masks, then the share of it that lies in the void, and
    then, if `with_itself`, its IoUs with the predicted masks.
    """
    predicted = [mask.to_coco() for mask in frame.masks]
    regions = void_regions(truth)
    void_mask = Rle.union(regions) if regions else Rle.empty(frame.video.height, frame.video.width)
    columns: list[Any] = [mask.to_coco() for mask in (*truth.masks, void_mask)]
    if with_itself:
        columns += predicted
    crowd = [0] * len(columns)
    crowd[len(truth.masks)] = 1
    return coco.iou(predicted, columns, crowd).tolist()
