"""Score links between tracklets, by the similarity of their re-identification features and motion gating.

No one threshold on appearance tells a new object from one that returns, so the similarity that a link needs
depends on how plausible the motion across the gap is. Ambiguous tracklets stay apart: a fragmented track is
a smaller error than an identity switch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from masklet.config import TrackingConfig
from masklet.linking.features import Column, TrackletFeatures
from masklet.ops.colour import histogram_vector
from masklet.structures.arrays import FloatArray

_Floats = NDArray[np.float64]
_Indices = NDArray[np.intp]

_DISTRACTOR_MARGIN = 0.02  # unless the object was just here, a link must beat any distractor by this much
_BRIEF_GAP_SECONDS = 2.5
_HANDOVER_SECONDS = 0.4
"""An object that something passes in front of may be two tracklets, a part each, for this long."""


@dataclass(frozen=True)
class _Endpoints:
    """The motion state of each tracklet at its start, or at its end, as arrays with a row a tracklet.

    `centre` and `velocity` are (n, 2), in pixels and pixels a second. `size` is the square root of the
    largest box area near that end.
    """

    frame: _Floats
    time: _Floats
    shot: _Floats
    centre: _Floats
    size: _Floats
    velocity: _Floats

    @classmethod
    def of(cls, ends: Sequence[_Floats]) -> "_Endpoints":
        """Build the state from each tracklet's observations at that end, the outermost first."""
        outer = np.array([rows[0] for rows in ends])
        inner = np.array([rows[-1] for rows in ends])
        time, inner_time = outer[:, Column.TIME], inner[:, Column.TIME]
        seconds = np.where(time == inner_time, np.inf, time - inner_time)
        centre = _box_centres(outer)
        return cls(
            frame=outer[:, Column.FRAME],
            time=time,
            shot=outer[:, Column.SHOT],
            centre=centre,
            size=np.array([np.sqrt(_box_sides(rows).prod(1).max()) for rows in ends]),
            velocity=(centre - _box_centres(inner)) / seconds[:, None],
        )


def _box_centres(rows: _Floats) -> _Floats:
    return (rows[:, Column.TOP_LEFT] + rows[:, Column.BOTTOM_RIGHT]) / 2


def _box_sides(rows: _Floats) -> _Floats:
    return rows[:, Column.BOTTOM_RIGHT] - rows[:, Column.TOP_LEFT]


class LinkScorer:
    """Compares tracklets, given in order of their first frame, within `remember` seconds of each other."""

    def __init__(
        self, all_features: Sequence[TrackletFeatures], remember: float, config: TrackingConfig
    ) -> None:
        self._config = config
        self._remember = remember
        self._starts = _Endpoints.of([features.head for features in all_features])
        self._stops = _Endpoints.of([features.tail[::-1] for features in all_features])
        self._by_stop = np.argsort(self._stops.time, kind="stable")
        self._stop_times = self._stops.time[self._by_stop]
        self._class_vectors = np.array(
            [histogram_vector(features.detector_scores) for features in all_features]
        )
        self._appearances = np.array([appearance_vector(each, config.colour_weight) for each in all_features])
        self._embeddings = np.array([features.unit_embedding for features in all_features])
        self._has_colours = np.array([features.colours.any() for features in all_features])
        self._distractor_similarity = self._max_distractor_similarity()

    def similarity(self, earlier: int, later: int) -> float | None:
        """Return the cosine similarity of two tracklets, or None if they are too far apart in time."""
        if self._starts.time[later] - self._stops.time[earlier] > self._remember:
            return None
        return float(self._similarities(np.array([earlier]), later)[0])

    def strengths(self, later: int, nearby_only: bool) -> dict[int, float]:
        """Return the earlier tracklets that `later` may follow, each with a link strength in (0, 1]."""
        start = self._starts.time[later]
        end = min(start + _HANDOVER_SECONDS, self._stops.time[later])
        first, stop = np.searchsorted(self._stop_times, [start - self._remember, end])
        earlier = self._by_stop[first:stop]
        earlier = earlier[self._starts.time[earlier] < start]
        # The detector's classes waver, so a difference raises the threshold and forbids nothing.
        class_mismatch = 1 - self._class_vectors[earlier] @ self._class_vectors[later]
        thresholds = (
            self._thresholds(earlier, later, nearby_only)
            + self._config.class_mismatch_penalty * class_mismatch
        )
        earlier, thresholds = earlier[thresholds < 1], thresholds[thresholds < 1]
        strengths = (self._similarities(earlier, later) - thresholds) / (1 - thresholds)
        return {int(i): min(float(s), 1) for i, s in zip(earlier, strengths, strict=True) if s > 0}

    def _similarities(self, others: _Indices, index: int) -> FloatArray:
        """Return a tracklet's similarity to others. Colour counts only where both have some."""
        has_colours = self._has_colours[others] & self._has_colours[index]
        by_embedding = self._embeddings[others] @ self._embeddings[index]
        return np.where(has_colours, self._appearances[others] @ self._appearances[index], by_embedding)

    def _thresholds(self, earlier: _Indices, later: int, nearby_only: bool) -> _Floats:
        """Gate by motion: return the similarity that a link from each earlier tracklet needs, or infinity."""
        stops, starts, config = self._stops, self._starts, self._config
        gap = starts.time[later] - stops.time[earlier]
        size = np.maximum(stops.size[earlier], starts.size[later])
        size_ratio = size / np.minimum(stops.size[earlier], starts.size[later])
        displacement = starts.centre[later] - stops.centre[earlier]
        exit_velocity, entry_velocity = stops.velocity[earlier], starts.velocity[later]
        distance = np.linalg.norm(displacement, axis=1)
        residual = np.linalg.norm(displacement - gap[:, None] * (exit_velocity + entry_velocity) / 2, axis=1)
        # The position error in object sizes, if the object stood still or kept its velocity.
        error = np.where(size_ratio < 3, np.minimum(distance, residual) / size, np.inf)
        adjacent = starts.frame[later] - stops.frame[earlier] == 1

        # Similar objects that go the same way: the second appears behind the first, or where it came in.
        exit_speed = np.linalg.norm(exit_velocity, axis=1)
        same_direction = exit_velocity @ entry_velocity > 0.5 * exit_speed * np.linalg.norm(entry_velocity)
        behind = -(displacement * exit_velocity).sum(1) > size * exit_speed
        same_entry = np.linalg.norm(starts.centre[later] - starts.centre[earlier], axis=1) < 0.4 * distance
        follows = (same_direction & behind) | (same_entry & (distance > size) & ~adjacent)

        distractor = np.maximum(self._distractor_similarity[earlier], self._distractor_similarity[later])
        floor = distractor + _DISTRACTOR_MARGIN
        elsewhere = np.inf if nearby_only else np.maximum(config.elsewhere_similarity, floor)
        returning = np.maximum(config.return_similarity, floor)
        is_near = error < config.max_link_distance
        cases = [
            (stops.shot[earlier] != starts.shot[later], elsewhere),
            (follows, np.inf),
            (gap <= 0, np.where(error < config.max_link_distance / 2, returning, np.inf)),
            (is_near & (adjacent | (gap <= _BRIEF_GAP_SECONDS)), config.near_similarity),
            (is_near, np.inf if nearby_only else returning),
        ]
        return np.select([case for case, _ in cases], [threshold for _, threshold in cases], elsewhere)

    def _max_distractor_similarity(self) -> _Floats:
        """Return each tracklet's highest similarity to a distractor.

        A distractor is a tracklet that is in view at the same time, and so is another object.
        """
        starts, stops = self._starts, self._stops
        highest = np.zeros(len(self._appearances))
        present = np.empty(0, np.intp)
        for index, start in enumerate(starts.time):
            present = present[stops.time[present] >= start]
            lasting = np.minimum(stops.time[present], stops.time[index]) - start > _HANDOVER_SECONDS
            distance = np.linalg.norm(stops.centre[present] - starts.centre[index], axis=1)
            apart = distance > 2 * starts.size[index]
            distractors = present[lasting | (apart & (stops.time[present] - start <= _HANDOVER_SECONDS))]
            similarity = self._similarities(distractors, index)
            highest[distractors] = np.maximum(highest[distractors], similarity)
            highest[index] = similarity.max(initial=0)
            present = np.append(present, index)
        return highest


def appearance_vector(
    features: TrackletFeatures, colour_weight: float = TrackingConfig.colour_weight
) -> NDArray[np.float32]:
    """Return a tracklet's re-identification features as one float32 unit vector.

    The dot product of two is the weighted mean of their colour similarity and their embedding similarity. A
    tracklet of grey footage has no colours, and then it is their embeddings' alone.
    """
    if not features.colours.any():
        return np.concatenate([features.colours.ravel(), features.unit_embedding], dtype=np.float32)
    colours = colour_weight**0.5 * histogram_vector(features.colours)
    return np.concatenate([colours, (1 - colour_weight) ** 0.5 * features.unit_embedding], dtype=np.float32)
