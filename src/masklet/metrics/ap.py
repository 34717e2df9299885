"""YouTube-VIS's average precision and recall (Yang et al., 2019): COCO's, with IoU over whole tracks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools import mask as coco

from masklet.metrics.overlaps import Bools, Numbers, Overlaps
from masklet.tracks import Tracks

# Both grids divide their interval, as the official code does: repeated addition gives other floats.
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_SIZES = {"": (0, 1e10), "_small": (0, 128**2), "_medium": (128**2, 256**2), "_large": (256**2, 1e10)}
_MAX_PREDICTIONS = 100


@dataclass(frozen=True)
class Ranking:
    """How one video's predictions of one class fared, the highest score first."""

    label: str
    scores: Numbers
    hits: Bools
    """(sizes, thresholds, predictions)"""
    ignored: Bools
    num_true: Numbers
    """(sizes,)"""

    @classmethod
    def by_class(cls, truth: Tracks, predicted: Tracks, names: Mapping[str, str]) -> Iterator["Ranking"]:
        """`names` gives the truth's class for each of the predictions'."""
        ious, true_areas, areas = _track_ious(truth, predicted)
        true_areas = np.array(
            [area if t.area is None else t.area for t, area in zip(truth, true_areas, strict=True)]
        )
        crowd = np.array([track.crowd for track in truth], bool)
        listed = defaultdict(list)
        for row, track in enumerate(predicted):
            for label, score in track.benchmark_scores.items():
                listed[names.get(label)].append((score, row))
        for label in truth.classes:
            columns = [column for column, track in enumerate(truth) if track.label == label]
            best = sorted(listed[label], key=lambda entry: -entry[0])[:_MAX_PREDICTIONS]
            if columns or best:
                rows = [row for _, row in best]
                table = ious[rows][:, columns]
                outcomes = [
                    _match(table, crowd[columns], true_areas[columns], areas[rows], *s)
                    for s in _SIZES.values()
                ]
                yield cls(
                    label, np.array([score for score, _ in best]), *map(np.array, zip(*outcomes, strict=True))
                )

    @staticmethod
    def figures(parts: "list[Ranking]") -> dict[str, float]:
        """The twelve figures, less those for sizes that no true track has."""
        classes = defaultdict(list)
        for part in parts:
            classes[part.label].append(part)
        precisions, recalls = {}, {}
        for size, name in enumerate(_SIZES):
            if scored := [videos for videos in classes.values() if any(v.num_true[size] for v in videos)]:
                precision = np.mean([_precision(videos, size) for videos in scored], 0)
                precisions[f"AP{name}"] = precision.mean()
                if not name:
                    precisions |= {"AP50": precision[0], "AP75": precision[5]}
                for limit in (_MAX_PREDICTIONS,) if name else (1, 10, _MAX_PREDICTIONS):
                    recalls[f"AR{name or limit}"] = np.mean(
                        [_recall(videos, size, limit) for videos in scored]
                    )
        return {name: 100 * float(value) for name, value in (precisions | recalls).items()}


def _track_ious(truth: Tracks, predicted: Tracks) -> tuple[Numbers, Numbers, Numbers]:
    """(predicted, true) IoUs over all frames, and each true and each predicted track's mean area."""
    overlaps = Overlaps.measure(truth, predicted, disjoint=False)
    true_track = np.searchsorted([track.id for track in truth], overlaps.true_tracks)
    track = np.searchsorted([track.id for track in predicted], overlaps.predicted_tracks)
    true_areas, areas = _areas(truth), _areas(predicted)
    both = true_areas[overlaps.trues] + areas[overlaps.predictions]
    shared = np.zeros((len(predicted), len(truth)))
    pixels = np.round(both * overlaps.ious / (1 + overlaps.ious))  # exact, being a whole number
    np.add.at(shared, (track[overlaps.predictions], true_track[overlaps.trues]), pixels)
    true_totals, totals = (
        np.bincount(true_track, true_areas, len(truth)),
        np.bincount(track, areas, len(predicted)),
    )
    return (
        shared / np.maximum(totals[:, None] + true_totals - shared, 1),
        true_totals / [max(t.num_frames, 1) for t in truth],
        totals / [max(t.num_frames, 1) for t in predicted],
    )


def _areas(tracks: Tracks) -> Numbers:
    masks = [mask.to_coco() for frame in tracks.frames() for mask in frame.masks]
    # pycocotools takes at most 255 at a time.
    return np.concatenate(
        [[], *(coco.area(masks[start : start + 255]) for start in range(0, len(masks), 255))]
    )


def _match(
    ious: Numbers, crowd: Bools, true_areas: Numbers, areas: Numbers, least: float, most: float
) -> tuple[Bools, Bools, int]:
    """Each prediction in turn takes the best free truth, at all thresholds at once."""
    unscored = crowd | (true_areas < least) | (true_areas > most)
    hits = np.zeros((len(_THRESHOLDS), len(ious)), bool)
    ignored = np.tile((areas < least) | (areas > most), (len(_THRESHOLDS), 1))
    free = np.ones((len(_THRESHOLDS), len(crowd)), bool)
    for row in np.flatnonzero(ious.max(1, initial=0) >= _THRESHOLDS[0]):
        # The last in this order wins: a scored truth before any other, then by IoU, then the later one.
        order = np.lexsort((ious[row], ~unscored))[::-1]
        eligible = (free & (ious[row] >= _THRESHOLDS[:, None]))[:, order]
        matched = np.flatnonzero(eligible.any(1))
        taken = order[eligible[matched].argmax(1)]
        hits[matched, row], ignored[matched, row] = ~unscored[taken], unscored[taken]
        free[matched, taken] = crowd[taken]
    return hits, ignored, int((~unscored).sum())


def _precision(videos: Sequence[Ranking], size: int) -> Numbers:
    """At each threshold, the mean over the recall points of the best precision at or beyond that recall."""
    order = np.argsort(-np.concatenate([video.scores for video in videos]), kind="stable")
    hits = np.hstack([video.hits[size] for video in videos])[:, order].cumsum(1)
    counted = np.hstack([~video.ignored[size] for video in videos])[:, order].cumsum(1)
    precision = np.pad(hits / np.maximum(counted, 1), ((0, 0), (0, 1)))
    precision = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    recall = hits / sum(video.num_true[size] for video in videos)
    return np.array([p[np.searchsorted(r, _RECALLS)].mean() for p, r in zip(precision, recall, strict=True)])


def _recall(videos: Sequence[Ranking], size: int, limit: int) -> float:
    hits = sum(video.hits[size, :, :limit].sum() for video in videos) / len(_THRESHOLDS)
    return hits / sum(video.num_true[size] for video in videos)
