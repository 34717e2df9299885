"""Score a set of videos, overall and by class and video."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from masklet.errors import unknown_name_error
from masklet.evaluation.ap import Ranking
from masklet.evaluation.clear import Clear
from masklet.evaluation.hota import Hota
from masklet.evaluation.identity import Identity
from masklet.evaluation.jf import ObjectScore
from masklet.evaluation.overlaps import Overlaps
from masklet.structures.tracks import NO_CLASS, Tracks
from masklet.vocabulary import match_classes

Figures = dict[str, float]

_FIGURES: dict[str, Callable[[list[Any]], Figures]] = {
    "ap": Ranking.figures,
    "jf": ObjectScore.figures,
    "hota": Hota.figures,
    "clear": Clear.figures,
    "identity": Identity.figures,
}
_COUNTS: dict[str, Callable[[Overlaps], Any]] = {
    "hota": Hota.count,
    "clear": Clear.tally,
    "identity": Identity.tally,
}
METRICS = tuple(_FIGURES)


class _Part(NamedTuple):
    """A part holds one metric's sums for one class, or one object, in one video."""

    metric: str
    video: str
    label: str | None
    """The class, or None if the scoring is class-agnostic."""
    sums: Any


@dataclass(frozen=True, repr=False)
class Report:
    """A report holds the metrics that `evaluate` computed, by name, such as "AP", "J&F" or "HOTA".

    Values are in percent, except for the count `IDSW`. A metric that doesn't apply to the inputs is absent.
    """

    _parts: list[_Part]

    @cached_property
    def overall(self) -> Figures:
        """The metrics over all videos and classes."""
        return _figures(self._parts)

    @cached_property
    def by_class(self) -> dict[str, Figures]:
        """The metrics of each class, by class name in alphabetical order."""
        return dict(sorted(self._by(lambda part: part.label).items()))

    @cached_property
    def by_video(self) -> dict[str, Figures]:
        """The metrics of each video, by video name."""
        return self._by(lambda part: part.video)

    def __repr__(self) -> str:
        return f"Report({', '.join(f'{name}={value:.1f}' for name, value in self.overall.items())})"

    def _by(self, key: Callable[[_Part], str | None]) -> dict[str, Figures]:
        groups = defaultdict(list)
        for part in self._parts:
            groups[key(part)].append(part)
        return {name: _figures(parts) for name, parts in groups.items() if name not in (None, NO_CLASS)}


def score(videos: Iterable[tuple[Tracks, Tracks]], metrics: Collection[str] = METRICS) -> Report:
    """Score pairs of (ground truth, predictions) that have the same frames, keeping only each video's sums.

    A class with no ground truth object in any video is left out, so predictions of it cost nothing.
    """
    for metric in metrics:
        if metric not in METRICS:
            raise unknown_name_error("metric", metric, METRICS)
    parts: list[_Part] = []
    labelled: set[str | None] = set()
    for truth, predicted in videos:
        labelled |= {label for track in truth if not track.crowd for label in (track.label, None)}
        for metric, label, sums in _measure(truth, predicted, metrics):
            parts.append(_Part(metric, truth.video.name, label, sums))
    return Report([part for part in parts if part.label in labelled])


def _measure(truth: Tracks, predicted: Tracks, metrics: Collection[str]) -> Iterator[tuple[str, Any, Any]]:
    """Yield (metric, class, sums) for one video. Classes are ignored if a side has none."""
    has_classes = (NO_CLASS,) not in (truth.classes, predicted.classes)
    names = match_classes(predicted.classes, truth.classes)
    has_masks = not (truth.video.boxes_only or predicted.video.boxes_only)
    if "ap" in metrics and has_classes and has_masks:
        yield from (("ap", part.label, part) for part in Ranking.by_class(truth, predicted, names))
    if "jf" in metrics and has_masks:
        yield from (("jf", part.label, part) for part in ObjectScore.by_object(truth, predicted))
    if _COUNTS.keys().isdisjoint(metrics):
        return
    overlaps = Overlaps.measure(truth, predicted)
    for label in truth.classes if has_classes else (None,):
        true_ids = [track.id for track in truth if not track.crowd and label in (None, track.label)]
        ids = [track.id for track in predicted if label in (None, names.get(track.label))]
        if true_ids or ids:
            subset = overlaps.between(true_ids, ids)
            yield from (
                (metric, label, count(subset)) for metric, count in _COUNTS.items() if metric in metrics
            )


def _figures(parts: list[_Part]) -> Figures:
    """Combine the parts of each family of metrics into that family's values."""
    figures: Figures = {}
    for metric, combine in _FIGURES.items():
        if sums := [part.sums for part in parts if part.metric == metric]:
            figures |= combine(sums)
    return figures
