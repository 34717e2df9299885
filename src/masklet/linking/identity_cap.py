"""Cap the number of identities, for a closed arena in which whatever appears is one of a known few."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from masklet.linking.features import Column, TrackletFeatures
from masklet.linking.merging import Chain
from masklet.linking.scoring import appearance_vector

_DISTANCE_WEIGHT = 0.1  # against similarity, for a jump far beyond the object's own size
# While ids are left, an object that is less similar than this to all those out of view gets its own.
_NEW_IDENTITY_SIMILARITY = 0.75


@dataclass(frozen=True, eq=False)
class Presence:
    """A presence is a range of frames in which a chain stands for one identity."""

    chain: Chain
    tracklets: Sequence[int]
    """The chain's tracklets that may have frames in the range."""
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    """The first and the last observation, each (7,) and indexed by `Column`."""

    @property
    def first_frame(self) -> int:
        return int(self.start[Column.FRAME])

    @property
    def last_frame(self) -> int:
        return int(self.end[Column.FRAME])

    @property
    def length(self) -> int:
        return self.last_frame - self.first_frame + 1


def cap_identities(
    chains: Sequence[Chain], tracklets: Mapping[int, TrackletFeatures], max_objects: int
) -> list[list[Presence]]:
    """Assign chains to at most `max_objects` identities, and return each one's presences in time order.

    The identities are in order of first appearance. Objects that are in view together are known to differ,
    so ids start at the fullest frame and are handed on from there, forwards and then backwards.
    """
    if len(chains) <= max_objects:
        whole = (Presence(c, list(c.strengths), c.features.head[0], c.features.tail[-1]) for c in chains)
        return [[presence] for presence in sorted(whole, key=lambda presence: presence.first_frame)]
    presences = _admit(
        [presence for chain in chains for presence in _split_at_gaps(chain, tracklets)], max_objects
    )
    fullest = _fullest_frame(presences)
    identities = [[each] for each in presences if each.first_frame <= fullest <= each.last_frame]
    embeddings = [presence.length * appearance_vector(presence.chain.features) for (presence,) in identities]
    later = [presence for presence in presences if presence.first_frame > fullest]
    earlier = sorted(
        (presence for presence in presences if presence.last_frame < fullest),
        key=lambda presence: -presence.last_frame,
    )
    for presence in later + earlier:
        embedding = appearance_vector(presence.chain.features)
        forwards = presence.first_frame > fullest
        similarity, cost = {}, {}
        for index, others in enumerate(identities):
            before, after = (others[-1], presence) if forwards else (presence, others[0])
            if before.last_frame < after.first_frame:
                similarity[index] = float(embedding @ embeddings[index] / np.linalg.norm(embeddings[index]))
                cost[index] = _DISTANCE_WEIGHT * _normalised_distance(before.end, after.start)
        if len(identities) < max_objects and max(similarity.values(), default=0) < _NEW_IDENTITY_SIMILARITY:
            identities.append([])
            embeddings.append(0 * embedding)
            best = len(identities) - 1
        else:
            best = max(similarity, key=lambda index: similarity[index] - cost[index])
        identities[best].insert(len(identities[best]) if forwards else 0, presence)
        embeddings[best] = embeddings[best] + presence.length * embedding
    return sorted(identities, key=lambda presences: presences[0].first_frame)


def _split_at_gaps(chain: Chain, tracklets: Mapping[int, TrackletFeatures]) -> Iterator[Presence]:
    """Split a chain into a presence for each run of consecutive frames.

    A chain holds no id while its object is hidden: what shows meanwhile may be that very object.
    """
    runs: list[list[int]] = []
    for id in chain.strengths:
        if not runs or tracklets[id].first_frame > tracklets[runs[-1][-1]].last_frame + 1:
            runs.append([])
        runs[-1].append(id)
    return (Presence(chain, run, tracklets[run[0]].head[0], tracklets[run[-1]].tail[-1]) for run in runs)


def _admit(presences: Sequence[Presence], max_objects: int) -> list[Presence]:
    """Trim presences so that no frame has more than `max_objects`, and return them in order of first frame.

    The most salient go first, each for its longest range with room. One that would keep less than a quarter
    of its frames is dropped as a false positive.
    """

    def saliency(presence: Presence) -> float:
        features = presence.chain.features
        return features.num_frames * features.confidence_sum / features.num_detected

    present = np.zeros(max(presence.last_frame for presence in presences) + 1, int)
    admitted = []
    for presence in sorted(presences, key=saliency, reverse=True):
        first, stop = presence.first_frame, presence.last_frame + 1
        full_frames = np.array(
            [first - 1, *(first + np.flatnonzero(present[first:stop] >= max_objects)), stop]
        )
        widest = np.diff(full_frames).argmax()
        start, end = full_frames[widest] + 1, full_frames[widest + 1]
        if 4 * (end - start) >= presence.length:
            present[start:end] += 1
            first_row, last_row = presence.start.copy(), presence.end.copy()
            first_row[Column.FRAME] = start
            last_row[Column.FRAME] = end - 1
            admitted.append(replace(presence, start=first_row, end=last_row))
    return sorted(admitted, key=lambda presence: presence.first_frame)


def _fullest_frame(presences: Sequence[Presence]) -> int:
    """Return the frame with the most objects in view. Of several, take that with the longest presences."""
    count, length = np.zeros((2, max(presence.last_frame for presence in presences) + 1))
    for presence in presences:
        count[presence.first_frame : presence.last_frame + 1] += 1
        length[presence.first_frame : presence.last_frame + 1] += np.log(presence.length)
    return int(np.where(count == count.max(), length, -1).argmax())


def _normalised_distance(before: NDArray[np.float64], after: NDArray[np.float64]) -> float:
    """Return the distance between two observations' box centres, relative to their size, in [0, 1)."""
    top_left, bottom_right = Column.TOP_LEFT, Column.BOTTOM_RIGHT
    distance = (
        np.linalg.norm(before[top_left] + before[bottom_right] - after[top_left] - after[bottom_right]) / 2
    )
    size = max((row[bottom_right] - row[top_left]).max() for row in (before, after))
    return float(distance / (distance + 2 * size))
