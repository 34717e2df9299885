"""Build the table of IoUs that HOTA, CLEAR and IDF1 are computed from, in one pass over a video."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from masklet.evaluation.frame_ious import compare_boxes, compare_masks
from masklet.structures.arrays import BoolArray
from masklet.structures.tracks import Tracks

IntArray = NDArray[np.int64]
Float64Array = NDArray[np.float64]

MATCH_IOU = 0.5
_DISTRACTORS = ("person on vehicle", "static person", "distractor", "reflection")  # as in MOT16 and MOT17
_MAX_SHARE_IGNORED = 0.5

EPSILON = float(np.finfo(float).eps)
"""TrackEval lets an IoU fall this far short of a threshold."""


@dataclass(frozen=True)
class Overlaps:
    """A sparse table of the IoUs between a video's ground truth masks and its predicted masks.

    The masks of each side, and the pairs of them that intersect, are numbered in order of frame. If either
    side has only boxes, those stand for the masks.
    """

    true_frames: IntArray
    """Each ground truth mask's frame index."""
    true_tracks: IntArray
    """Each ground truth mask's track id."""
    unscored: BoolArray
    """Whether each ground truth mask is only there to tell which predictions lie on a distractor."""
    distractors: BoolArray
    """Whether each ground truth mask is one that a prediction may match, and then not count."""
    predicted_frames: IntArray
    """Each predicted mask's frame index."""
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
    on_boxes: bool

    @classmethod
    def measure(cls, truth: Tracks, predicted: Tracks) -> "Overlaps":
        """Compute the table for two sets of tracks over the same frames."""
        true_frames: list[int] = []
        true_tracks: list[int] = []
        unscored: list[bool] = []
        predicted_frames: list[int] = []
        predicted_tracks: list[int] = []
        ignored: list[bool] = []
        pairs: list[tuple[int, int, float]] = []
        on_boxes = truth.video.boxes_only or predicted.video.boxes_only
        for true, frame in zip(truth.frames(), predicted.frames(), strict=True):
            if frame.tracks:
                ids, rows, shares_in_void = (compare_boxes if on_boxes else compare_masks)(frame, true)
                for predicted_index, row in enumerate(rows, len(predicted_tracks)):
                    true_ious = enumerate(row, len(true_tracks))
                    pairs += [(true_index, predicted_index, iou) for true_index, iou in true_ious if iou]
                ignored += [share > _MAX_SHARE_IGNORED + EPSILON for share in shares_in_void]
                predicted_tracks += ids
                predicted_frames += [frame.index] * len(ids)
            true_tracks += true.ids
            true_frames += [true.index] * len(true.tracks)
            unscored += [truth.video.boxes_only and score == 0 for score in true.scores]
        distractor_ids = [track.id for track in truth if track.label in _DISTRACTORS]
        true_indices, predicted_indices, ious = np.array(pairs).reshape(-1, 3).T
        return cls(
            true_frames=np.array(true_frames, np.int64),
            true_tracks=np.array(true_tracks, np.int64),
            unscored=np.array(unscored, bool),
            distractors=np.array(unscored, bool) & np.isin(true_tracks, distractor_ids),
            predicted_frames=np.array(predicted_frames, np.int64),
            predicted_tracks=np.array(predicted_tracks, np.int64),
            ignored=np.array(ignored, bool),
            true_indices=true_indices.astype(np.int64),
            predicted_indices=predicted_indices.astype(np.int64),
            ious=ious,
            on_boxes=on_boxes,
        )

    def thresholded_ious(self) -> Float64Array:
        """Return each pair's IoU, or 0 where it is too low for a match."""
        return self.ious * (self.ious >= MATCH_IOU - EPSILON)

    def between(self, true_ids: Collection[int], predicted_ids: Collection[int]) -> "Overlaps":
        """Return the table for only these tracks, without what is not scored.

        That is the unscored ground truth, the predictions that match a distractor, and the unmatched
        predictions that lie in the void.
        """
        subset = self._keep(
            np.isin(self.true_tracks, list(true_ids)) | self.unscored,
            np.isin(self.predicted_tracks, list(predicted_ids)),
        )
        matched = subset.match(subset.thresholded_ious())
        scored = ~subset.ignored
        scored[subset.predicted_indices[matched]] = ~subset.distractors[subset.true_indices[matched]]
        return subset._keep(~subset.unscored, scored)

    def _keep(self, keep_true: BoolArray, keep_predicted: BoolArray) -> "Overlaps":
        """Return the table for only the flagged masks, renumbered."""
        pairs = keep_true[self.true_indices] & keep_predicted[self.predicted_indices]
        return Overlaps(
            self.true_frames[keep_true],
            self.true_tracks[keep_true],
            self.unscored[keep_true],
            self.distractors[keep_true],
            self.predicted_frames[keep_predicted],
            self.predicted_tracks[keep_predicted],
            self.ignored[keep_predicted],
            (keep_true.cumsum() - 1)[self.true_indices[pairs]],
            (keep_predicted.cumsum() - 1)[self.predicted_indices[pairs]],
            self.ious[pairs],
            self.on_boxes,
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
