"""Compute YouTube-VIS's average precision and recall (Yang et al., 2019): COCO's, with IoU over tracks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco

from masklet.evaluation.overlaps import Float64Array
from masklet.structures.arrays import BoolArray
from masklet.structures.tracks import Frame, Track, Tracks

# Both grids divide their interval, as the official code does: repeated addition gives other floats.
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_POINTS = np.linspace(0, 1, 101)
_AREA_RANGES = {"": (0, 1e10), "_small": (0, 128**2), "_medium": (128**2, 256**2), "_large": (256**2, 1e10)}
_MAX_PREDICTIONS = 100
_MAX_MASKS_PER_CALL = 255  # the limit of pycocotools' `area`


@dataclass(frozen=True)
class Ranking:
    """A ranking holds the outcomes of one video's predictions of one class, the highest score first."""

    label: str
    scores: Float64Array
    hits: BoolArray
    """Whether each prediction is a true positive, of shape (sizes, thresholds, predictions)."""
    ignored: BoolArray
    """Whether each prediction counts as neither a true nor a false positive, of the same shape."""
    num_true: Float64Array
    """The number of ground truth tracks that are scored, of shape (sizes,)."""

    @classmethod
    def by_class(cls, truth: Tracks, predicted: Tracks, names: Mapping[str, str]) -> Iterator["Ranking"]:
        """Yield a ranking for each class that occurs. `names` maps predicted classes to ground truth ones."""
        volumes = _Volumes(truth, predicted)
        predictions_by_class = defaultdict(list)
        for track in predicted:
            for label, score in track.benchmark_scores.items():
                predictions_by_class[names.get(label)].append((score, track))
        for label in truth.classes:
            true_tracks = [track for track in truth if track.label == label]
            best = sorted(predictions_by_class[label], key=lambda entry: -entry[0])[:_MAX_PREDICTIONS]
            if not true_tracks and not best:
                continue
            ious = np.array([volumes.iou(track.id, true.id) for _, track in best for true in true_tracks])
            crowd = np.array([true.crowd for true in true_tracks], bool)
            true_areas = np.array(
                [_mean_area(true, volumes.true) if true.area is None else true.area for true in true_tracks]
            )
            areas = np.array([_mean_area(track, volumes.predicted) for _, track in best])
            hits, ignored, num_true = _match(
                ious.reshape(len(best), len(true_tracks)), crowd, true_areas, areas
            )
            yield cls(label, np.array([score for score, _ in best]), hits, ignored, num_true)

    @staticmethod
    def figures(parts: "list[Ranking]") -> dict[str, float]:
        """Return COCO's twelve metrics in percent, without those for sizes that no ground truth track has."""
        classes = defaultdict(list)
        for part in parts:
            classes[part.label].append(part)
        precisions, recalls = {}, {}
        for size, suffix in enumerate(_AREA_RANGES):
            scored = [videos for videos in classes.values() if any(video.num_true[size] for video in videos)]
            if not scored:
                continue
            precision = np.mean([_precision(videos, size) for videos in scored], 0)
            precisions[f"AP{suffix}"] = precision.mean()
            if suffix:
                limits = {f"AR{suffix}": _MAX_PREDICTIONS}
            else:  # all sizes together
                precisions |= {"AP50": precision[0], "AP75": precision[5]}
                limits = {f"AR{limit}": limit for limit in (1, 10, _MAX_PREDICTIONS)}
            for name, limit in limits.items():
                recalls[name] = np.mean([_recall(videos, size, limit) for videos in scored])
        return {name: 100 * float(value) for name, value in (precisions | recalls).items()}


class _Volumes:
    """Count each track's pixels over all frames, and those that two share, in one pass holding no masks."""

    def __init__(self, truth: Tracks, predicted: Tracks) -> None:
        self.true = Counter[int]()
        self.predicted = Counter[int]()
        self._shared = Counter[tuple[int, int]]()
        for true, frame in zip(truth.frames(), predicted.frames(), strict=True):
            true_masks, _ = _accumulate_areas(true, self.true)
            masks, areas = _accumulate_areas(frame, self.predicted)
            if true_masks and masks:
                # Against a crowd, pycocotools gives the share of each mask that lies inside.
                shares = coco.iou(masks, true_masks, [1] * len(true_masks)).tolist()
                for track, area, row in zip(frame.tracks, areas, shares, strict=True):
                    for other, share in zip(true.tracks, row, strict=True):
                        if share:
                            self._shared[track.id, other.id] += round(share * area)

    def iou(self, id: int, true_id: int) -> float:
        """Return the spatio-temporal IoU of a predicted track with a ground truth track."""
        shared = self._shared[id, true_id]
        return shared / max(self.predicted[id] + self.true[true_id] - shared, 1)


def _accumulate_areas(frame: Frame, volumes: Counter[int]) -> tuple[list[Any], list[int]]:
    """Add a frame's mask areas to `volumes`, and return its masks as COCO RLE and their areas."""
    masks = [mask.to_coco() for mask in frame.masks]
    starts = range(0, len(masks), _MAX_MASKS_PER_CALL)
    batches = (masks[start : start + _MAX_MASKS_PER_CALL] for start in starts)
    areas = [area for batch in batches for area in coco.area(batch).tolist()]
    for track, area in zip(frame.tracks, areas, strict=True):
        volumes[track.id] += area
    return masks, areas


def _mean_area(track: Track, volumes: Counter[int]) -> float:
    return volumes[track.id] / max(track.num_frames, 1)


def _match(
    ious: Float64Array, crowd: BoolArray, true_areas: Float64Array, areas: Float64Array
) -> tuple[BoolArray, BoolArray, Float64Array]:
    """Match each prediction in turn to the best free ground truth track, at all sizes and thresholds at once.

    `ious` has shape (predictions, ground truth tracks). Return a `Ranking`'s `hits`, `ignored` and
    `num_true`.
    """
    min_area, max_area = np.array(list(_AREA_RANGES.values())).T[..., None, None]
    unscored = crowd | (true_areas < min_area) | (true_areas > max_area)  # (sizes, 1, ground truth)
    hits = np.zeros((len(_AREA_RANGES), len(_THRESHOLDS), len(ious)), bool)
    ignored = hits | (areas < min_area) | (areas > max_area)
    free = np.ones((len(_AREA_RANGES), len(_THRESHOLDS), len(crowd)), bool)
    for row in np.flatnonzero(ious.max(1, initial=0) >= _THRESHOLDS[0]):
        # The highest priority wins: scored ground truth before any other, then by IoU, then the later.
        ranks = np.argsort(np.argsort(ious[row], kind="stable")) + 1
        priority = (free & (ious[row] >= _THRESHOLDS[:, None])) * (ranks + len(crowd) * ~unscored)
        sizes, thresholds = np.nonzero(priority.max(2))
        taken = priority[sizes, thresholds].argmax(1)
        ignored[sizes, thresholds, row] = unscored[sizes, 0, taken]
        hits[sizes, thresholds, row] = ~unscored[sizes, 0, taken]
        free[sizes, thresholds, taken] = crowd[taken]
    return hits, ignored, (~unscored).sum((1, 2))


def _precision(videos: Sequence[Ranking], size: int) -> Float64Array:
    """Return AP at each IoU threshold: the mean over recall points of the best precision at or past each."""
    order = np.argsort(-np.concatenate([video.scores for video in videos]), kind="stable")
    hits = np.hstack([video.hits[size] for video in videos])[:, order].cumsum(1)
    counted = np.hstack([~video.ignored[size] for video in videos])[:, order].cumsum(1)
    precision = np.pad(hits / np.maximum(counted, 1), ((0, 0), (0, 1)))
    precision = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    recall = hits / sum(video.num_true[size] for video in videos)
    return np.array(
        [p[np.searchsorted(r, _RECALL_POINTS)].mean() for p, r in zip(precision, recall, strict=True)]
    )


def _recall(videos: Sequence[Ranking], size: int, limit: int) -> float:
    """Return the recall of each video's best `limit` predictions, averaged over the IoU thresholds."""
    hits = sum(video.hits[size, :, :limit].sum() for video in videos) / len(_THRESHOLDS)
    return hits / sum(video.num_true[size] for video in videos)
