"""Whether one tracklet may be the same object as an earlier one.

No threshold on appearance tells strangers from returners, so how alike two must look depends on how
plausible the journey between them is. In doubt they stay apart: a split is the smaller wrong.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from masklet.linking.features import TrackletFeatures
from masklet.ops.colour import histogram_vector

Numbers = NDArray[np.float64]
Indices = NDArray[np.intp]

# The likeness needed to be taken for an object that...
_UNBROKEN = 0.55  # was on this very spot in the frame before
_CONTINUES = 0.70  # was near here a moment ago
_HANDS_OVER = 0.78  # is still here, about to vanish, or outran its flow
_RETURNS = (1, 5), (0.75, 0.80)  # vanished about here, this many seconds ago
_ELSEWHERE = 0.95  # vanished somewhere else, or in another shot
_MARGIN = 0.02  # and, unless it was just here, by this much more than any known stranger

_COLOUR_WEIGHT = 0.7  # in likeness; the rest is appearance, which changes more when an object turns
_BRIEF_SECONDS = 0.6
_HANDOVER_SECONDS = 0.4
"""An object that something passes in front of may be two tracklets, a part each, for this long."""


@dataclass(frozen=True)
class _Ends:
    """Where tracklets start, or where they stop, as columns."""

    frame: Numbers
    time: Numbers
    shot: Numbers
    centre: Numbers
    size: Numbers
    velocity: Numbers

    @classmethod
    def of(cls, ends: Sequence[Numbers]) -> "_Ends":
        """From each tracklet's rows at that end, the outermost first."""
        outer, inner = np.array([end[0] for end in ends]), np.array([end[-1] for end in ends])
        centre, before = ((rows[:, 3:5] + rows[:, 5:]) / 2 for rows in (outer, inner))
        seconds = np.where(outer[:, 1] == inner[:, 1], np.inf, outer[:, 1] - inner[:, 1])
        size = np.array([np.sqrt((end[:, 5:] - end[:, 3:5]).prod(1).max()) for end in ends])
        frame, time, shot = outer[:, :3].T
        return cls(frame, time, shot, centre, size, (centre - before) / seconds[:, None])


class LinkScorer:
    """Compares tracklets, given in order of their first frame, within `remember` seconds of each other."""

    def __init__(self, all_features: Sequence[TrackletFeatures], remember: float) -> None:
        self._remember = remember
        self._starts = _Ends.of([s.head for s in all_features])
        self._stops = _Ends.of([s.tail[::-1] for s in all_features])
        self._by_stop = np.argsort(self._stops.time, kind="stable")
        self._stop_times = self._stops.time[self._by_stop]
        self._kinds = np.array([histogram_vector(s.detected) for s in all_features])
        self._vectors = np.array([appearance_vector(features) for features in all_features])
        self._rivals = self._likeness_to_strangers()

    def similarity(self, earlier: int, later: int) -> float | None:
        if self._starts.time[later] - self._stops.time[earlier] > self._remember:
            return None
        return float(self._vectors[earlier] @ self._vectors[later])

    def strengths(self, later: int, nearby_only: bool) -> dict[int, float]:
        """The earlier tracklets that this one may follow, each with a strength in (0, 1]."""
        start = self._starts.time[later]
        end = min(start + _HANDOVER_SECONDS, self._stops.time[later])
        first, stop = np.searchsorted(self._stop_times, [start - self._remember, end])
        earlier = self._by_stop[first:stop]
        earlier = earlier[self._starts.time[earlier] < start]
        # The detector's classes waver, so a difference raises the bar and forbids nothing.
        needed = self._needed(earlier, later, nearby_only) + 0.15 * (
            1 - self._kinds[earlier] @ self._kinds[later]
        )
        earlier, needed = earlier[needed < 1], needed[needed < 1]
        strengths = (self._vectors[earlier] @ self._vectors[later] - needed) / (1 - needed)
        return {int(i): min(float(s), 1) for i, s in zip(earlier, strengths, strict=True) if s > 0}

    def _needed(self, earlier: Indices, later: int, nearby_only: bool) -> Numbers:
        """The likeness that the journey from each earlier tracklet to this one calls for."""
        stops, starts = self._stops, self._starts
        gap = starts.time[later] - stops.time[earlier]
        sizes = stops.size[earlier], starts.size[later]
        size, ratio = np.maximum(*sizes), np.maximum(*sizes) / np.minimum(*sizes)
        jump = starts.centre[later] - stops.centre[earlier]
        leaving, arriving = stops.velocity[earlier], starts.velocity[later]
        distance = np.linalg.norm(jump, axis=1)
        detour = np.linalg.norm(jump - gap[:, None] * (leaving + arriving) / 2, axis=1)
        miss = np.where(ratio < 3, np.minimum(distance, detour) / size, np.inf)
        adjacent = starts.frame[later] - stops.frame[earlier] == 1

        # Look-alikes that go the same way: the second turns up behind the first, or where it came in.
        speeds = np.linalg.norm(leaving, axis=1), np.linalg.norm(arriving)
        same_way = leaving @ arriving > 0.5 * speeds[0] * speeds[1]
        behind = -(jump * leaving).sum(1) > size * speeds[0]
        same_door = np.linalg.norm(starts.centre[later] - starts.centre[earlier], axis=1) < 0.4 * distance
        follows = (same_way & behind) | (same_door & (distance > size) & ~adjacent)

        unless = np.maximum(self._rivals[earlier], self._rivals[later]) + _MARGIN
        elsewhere = np.inf if nearby_only else np.maximum(_ELSEWHERE, unless)
        hands_over = np.maximum(_HANDS_OVER, unless)
        cases = [
            (stops.shot[earlier] != starts.shot[later], elsewhere),
            (follows, np.inf),
            (gap <= 0, np.where(miss < 0.6, hands_over, np.inf)),
            (adjacent & (miss < 0.5), _UNBROKEN),
            ((adjacent | (gap <= _BRIEF_SECONDS)) & (miss < 1), _CONTINUES),
            (adjacent & (miss < 4), hands_over),  # small and fast, so that flow lost it
            (miss < 1.25, np.inf if nearby_only else np.maximum(np.interp(gap, *_RETURNS), unless)),
        ]
        return np.select([case for case, _ in cases], [needed for _, needed in cases], elsewhere)

    def _likeness_to_strangers(self) -> Numbers:
        """Each tracklet's greatest likeness to one that is in view with it, and so is another object."""
        starts, stops = self._starts, self._stops
        rivals = np.zeros(len(self._vectors))
        present = np.empty(0, np.intp)
        for index, start in enumerate(starts.time):
            present = present[stops.time[present] >= start]
            lasting = np.minimum(stops.time[present], stops.time[index]) - start > _HANDOVER_SECONDS
            apart = (
                np.linalg.norm(stops.centre[present] - starts.centre[index], axis=1) > 2 * starts.size[index]
            )
            strangers = present[lasting | (apart & (stops.time[present] - start <= _HANDOVER_SECONDS))]
            similarity = self._vectors[strangers] @ self._vectors[index]
            rivals[strangers] = np.maximum(rivals[strangers], similarity)
            rivals[index] = similarity.max(initial=0)
            present = np.append(present, index)
        return rivals


def appearance_vector(features: TrackletFeatures) -> NDArray[np.float32]:
    """A unit vector. The product of two is the weighted mean of their colours' and appearances' likeness."""
    appearance = features.appearance / np.linalg.norm(features.appearance)
    parts = _COLOUR_WEIGHT**0.5 * histogram_vector(features.colours), (1 - _COLOUR_WEIGHT) ** 0.5 * appearance
    return np.concatenate(parts, dtype=np.float32)
