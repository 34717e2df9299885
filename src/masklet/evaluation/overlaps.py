"""One pass over a video's masks, giving the table of overlaps that HOTA and CLEAR are computed from."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco
from scipy.optimize import linear_sum_assignment

from masklet.structures.masks import Rle
from masklet.structures.tracks import Frame, Tracks

Ints = NDArray[np.int64]
Numbers = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

EPSILON = float(np.finfo(float).eps)
"""TrackEval lets an IoU fall this far short of a threshold."""


def without_overlaps(prediction: Frame, truth: Frame) -> Frame:
    """DAVIS and MOTS give a pixel to one object, so we hold predictions to that wherever the truth does."""
    disjoint = prediction.disjoint()
    return disjoint if disjoint is prediction or truth.disjoint() is truth else prediction


def void(truth: Frame) -> list[Rle]:
    """Where predictions are neither right nor wrong: ignore regions and crowds."""
    return [
        *truth.ignore,
        *(mask for track, mask in zip(truth.tracks, truth.masks, strict=True) if track.crowd),
    ]


@dataclass(frozen=True)
class Overlaps:
    """Every true and every predicted mask, each in order of frame, and the pairs of them that meet."""

    true_frames: Ints
    true_tracks: Ints
    predicted_tracks: Ints
    ignored: BoolArray
    """Whether each predicted mask lies more than half in the void."""
    trues: Ints
    """For each pair, in order of frame: its true mask."""
    predictions: Ints
    ious: Numbers

    @classmethod
    def measure(cls, truth: Tracks, predicted: Tracks) -> "Overlaps":
        true_frames: list[int] = []
        true_tracks: list[int] = []
        predicted_tracks: list[int] = []
        ignored: list[bool] = []
        pairs: list[tuple[int, int, float]] = []
        for true, frame in zip(truth.frames(), predicted.frames(), strict=True):
            if frame.tracks:
                rows = _ious(frame, true, with_itself=True)
                if any(any(row[len(row) - len(rows) :][:i]) for i, row in enumerate(rows)):
                    rows = _ious(frame := without_overlaps(frame, true), true, with_itself=False)
                count, first = len(true.tracks), len(true_tracks)
                for p, row in enumerate(rows, len(predicted_tracks)):
                    pairs += [(t, p, iou) for t, iou in enumerate(row[:count], first) if iou]
                    ignored.append(row[count] > 0.5 + EPSILON)
                predicted_tracks += frame.ids
            true_tracks += true.ids
            true_frames += [true.index] * len(true.tracks)
        table = np.array(pairs).reshape(-1, 3)
        trues, predictions = table[:, :2].T.astype(np.int64)
        frames, tracks, others = (np.array(x, np.int64) for x in (true_frames, true_tracks, predicted_tracks))
        return cls(frames, tracks, others, np.array(ignored, bool), trues, predictions, table[:, 2])

    def between(self, true_ids: Collection[int], predicted_ids: Collection[int]) -> "Overlaps":
        """For these tracks only, and without the unmatched predictions that lie in the void."""
        some = self._keep(
            np.isin(self.true_tracks, list(true_ids)), np.isin(self.predicted_tracks, list(predicted_ids))
        )
        wanted = ~some.ignored
        wanted[some.predictions[some.match(some.ious * (some.ious >= 0.5 - EPSILON))]] = True
        return some._keep(np.ones(len(some.true_tracks), bool), wanted)

    def _keep(self, trues: BoolArray, predictions: BoolArray) -> "Overlaps":
        pairs = trues[self.trues] & predictions[self.predictions]
        return Overlaps(
            self.true_frames[trues],
            self.true_tracks[trues],
            self.predicted_tracks[predictions],
            self.ignored[predictions],
            (trues.cumsum() - 1)[self.trues[pairs]],
            (predictions.cumsum() - 1)[self.predictions[pairs]],
            self.ious[pairs],
        )

    def match(self, weights: Numbers, bonus: Callable[[Ints, BoolArray], Numbers] | None = None) -> BoolArray:
        """Which pairs the Hungarian method picks in each frame, among those with any weight.

        `bonus(pairs, picked)` adds to the weights of a frame's pairs, given the picks of earlier frames.
        """
        picked = weights > 0
        rivals = (
            np.bincount(self.trues, picked)[self.trues]
            + np.bincount(self.predictions, picked)[self.predictions]
        )
        contested = np.flatnonzero(picked & (rivals > 2))  # the rest need no assignment
        frames = self.true_frames[self.trues[contested]]
        for pairs in np.split(contested, np.flatnonzero(np.diff(frames)) + 1) if len(contested) else ():
            rows, columns = self.trues[pairs], self.predictions[pairs]
            rows, columns = rows - rows.min(), columns - columns.min()
            table = np.zeros((rows.max() + 1, columns.max() + 1))
            table[rows, columns] = weights[pairs] + (bonus(pairs, picked) if bonus else 0)
            chosen = np.zeros(table.shape, bool)
            chosen[linear_sum_assignment(table, maximize=True)] = True
            picked[pairs] = chosen[rows, columns]
        return picked


def _ious(frame: Frame, truth: Frame, with_itself: bool) -> Sequence[list[float]]:
    """For each predicted mask: its IoUs with the true ones, its share in the void, its IoUs with its own."""
    ours = [mask.to_coco() for mask in frame.masks]
    nowhere = void(truth)
    others: list[Any] = [mask.to_coco() for mask in truth.masks]
    others.append(
        (Rle.union(nowhere) if nowhere else Rle.empty(frame.video.height, frame.video.width)).to_coco()
    )
    if with_itself:
        others += ours
    crowd = [0] * len(others)
    crowd[len(truth.masks)] = 1
    return coco.iou(ours, others, crowd).tolist()
