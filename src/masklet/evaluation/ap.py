"""YouTube-VIS's average precision and recall (Yang et al., 2019): COCO's, with IoU over whole tracks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco

from masklet.evaluation.overlaps import BoolArray, Numbers
from masklet.structures.tracks import Frame, Track, Tracks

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
    hits: BoolArray
    """(sizes, thresholds, predictions)"""
    ignored: BoolArray
    num_true: Numbers
    """(sizes,)"""

    @classmethod
    def by_class(cls, truth: Tracks, predicted: Tracks, names: Mapping[str, str]) -> Iterator["Ranking"]:
        """`names` gives the truth's class for each of the predictions'."""
        volumes, listed = _Volumes(truth, predicted), defaultdict(list)
        for track in predicted:
            for label, score in track.benchmark_scores.items():
                listed[names.get(label)].append((score, track))
        for label in truth.classes:
            ours = [track for track in truth if track.label == label]
            best = sorted(listed[label], key=lambda entry: -entry[0])[:_MAX_PREDICTIONS]
            if ours or best:
                ious = np.array([volumes.iou(track.id, true.id) for _, track in best for true in ours])
                crowd = np.array([track.crowd for track in ours], bool)
                true_areas = [_mean_area(t, volumes.true) if t.area is None else t.area for t in ours]
                areas = np.array([_mean_area(track, volumes.predicted) for _, track in best])
                matched = _match(ious.reshape(len(best), len(ours)), crowd, np.array(true_areas), areas)
                yield cls(label, np.array([score for score, _ in best]), *matched)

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


class _Volumes:
    """By id, each track's pixels over all frames, and those that two share. One pass holds no masks."""

    def __init__(self, truth: Tracks, predicted: Tracks) -> None:
        self.true, self.predicted, self._shared = Counter[int](), Counter[int](), Counter[tuple[int, int]]()
        for true, frame in zip(truth.frames(), predicted.frames(), strict=True):
            trues, _ = _added(true, self.true)
            masks, areas = _added(frame, self.predicted)
            if trues and masks:
                # Against a crowd, pycocotools gives the share of each mask that lies inside.
                shares = coco.iou(masks, trues, [1] * len(trues)).tolist()
                for track, area, row in zip(frame.tracks, areas, shares, strict=True):
                    for other, share in zip(true.tracks, row, strict=True):
                        if share:
                            self._shared[track.id, other.id] += round(share * area)

    def iou(self, id: int, true_id: int) -> float:
        shared = self._shared[id, true_id]
        return shared / max(self.predicted[id] + self.true[true_id] - shared, 1)


def _added(frame: Frame, volumes: Counter[int]) -> tuple[list[Any], list[int]]:
    """Its masks as pycocotools takes them, and their areas."""
    masks = [mask.to_coco() for mask in frame.masks]
    batches = (masks[start : start + 255] for start in range(0, len(masks), 255))  # its limit
    areas = [area for batch in batches for area in coco.area(batch).tolist()]
    for track, area in zip(frame.tracks, areas, strict=True):
        volumes[track.id] += area
    return masks, areas


def _mean_area(track: Track, volumes: Counter[int]) -> float:
    return volumes[track.id] / max(track.num_frames, 1)


def _match(
    ious: Numbers, crowd: BoolArray, true_areas: Numbers, areas: Numbers
) -> tuple[BoolArray, BoolArray, Numbers]:
    """Each prediction in turn takes the best free truth, at all sizes and thresholds at once."""
    least, most = np.array(list(_SIZES.values())).T[..., None, None]
    unscored = crowd | (true_areas < least) | (true_areas > most)  # (sizes, 1, trues)
    hits = np.zeros((len(_SIZES), len(_THRESHOLDS), len(ious)), bool)
    ignored = hits | (areas < least) | (areas > most)
    free = np.ones((len(_SIZES), len(_THRESHOLDS), len(crowd)), bool)
    for row in np.flatnonzero(ious.max(1, initial=0) >= _THRESHOLDS[0]):
        # The highest merit wins: a scored truth before any other, then by IoU, then the later one.
        ranks = np.argsort(np.argsort(ious[row], kind="stable")) + 1
        merit = (free & (ious[row] >= _THRESHOLDS[:, None])) * (ranks + len(crowd) * ~unscored)
        sizes, thresholds = np.nonzero(merit.max(2))
        taken = merit[sizes, thresholds].argmax(1)
        ignored[sizes, thresholds, row] = unscored[sizes, 0, taken]
        hits[sizes, thresholds, row] = ~unscored[sizes, 0, taken]
        free[sizes, thresholds, taken] = crowd[taken]
    return hits, ignored, (~unscored).sum((1, 2))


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
