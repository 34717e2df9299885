"""A closed arena: when there are at most so many objects, whatever turns up must be one of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from masklet.linking.features import TrackletFeatures
from masklet.linking.merging import Chain
from masklet.linking.scoring import appearance_vector

_DISTANCE_WEIGHT = 0.1  # against likeness, for a jump far beyond the object's own size
_STRANGER = 0.75  # while ids are left, one that is less like all those out of view gets its own


@dataclass(frozen=True, eq=False)
class Presence:
    """The frames in which a chain stands for one of the objects."""

    chain: Chain
    tracklets: Sequence[int]
    """Those of the chain that may have frames in it."""
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    """Its first and last (frame, time, shot, x0, y0, x1, y1)."""

    @property
    def first_frame(self) -> int:
        return int(self.start[0])

    @property
    def last_frame(self) -> int:
        return int(self.end[0])

    @property
    def length(self) -> int:
        return self.last_frame - self.first_frame + 1


def cap_identities(
    chains: Sequence[Chain], tracklets: Mapping[int, TrackletFeatures], most: int
) -> list[list[Presence]]:
    """At most that many objects, each as its stays in time order, and themselves in order of arrival.

    Those that are in view together are known to differ, so ids start at the fullest moment and are
    handed on from there, forwards and then backwards.
    """
    if len(chains) <= most:
        whole = (Presence(c, list(c.strengths), c.features.head[0], c.features.tail[-1]) for c in chains)
        return [[presence] for presence in sorted(whole, key=lambda presence: presence.first_frame)]
    presences = _admit([presence for chain in chains for presence in _unbroken(chain, tracklets)], most)
    fullest = _fullest(presences)
    objects = [[presence] for presence in presences if presence.first_frame <= fullest <= presence.last_frame]
    vectors = [presence.length * appearance_vector(presence.chain.features) for (presence,) in objects]
    later = [presence for presence in presences if presence.first_frame > fullest]
    earlier = sorted(
        (presence for presence in presences if presence.last_frame < fullest),
        key=lambda presence: -presence.last_frame,
    )
    for presence in later + earlier:
        own, forwards = appearance_vector(presence.chain.features), presence.first_frame > fullest
        similarity, cost = {}, {}
        for index, others in enumerate(objects):
            before, after = (others[-1], presence) if forwards else (presence, others[0])
            if before.last_frame < after.first_frame:
                similarity[index] = float(own @ vectors[index] / np.linalg.norm(vectors[index]))
                cost[index] = _DISTANCE_WEIGHT * _jump(before.end[3:], after.start[3:])
        if len(objects) < most and max(similarity.values(), default=0) < _STRANGER:
            objects.append([])
            vectors.append(0 * own)
            best = len(objects) - 1
        else:
            best = max(similarity, key=lambda index: similarity[index] - cost[index])
        objects[best].insert(len(objects[best]) if forwards else 0, presence)
        vectors[best] = vectors[best] + presence.length * own
    return sorted(objects, key=lambda presences: presences[0].first_frame)


def _unbroken(chain: Chain, tracklets: Mapping[int, TrackletFeatures]) -> Iterator[Presence]:
    """A chain holds no id while its object is hidden: what shows meanwhile may be that very object."""
    runs: list[list[int]] = []
    for id in chain.strengths:
        if not runs or tracklets[id].first_frame > tracklets[runs[-1][-1]].last_frame + 1:
            runs.append([])
        runs[-1].append(id)
    return (Presence(chain, run, tracklets[run[0]].head[0], tracklets[run[-1]].tail[-1]) for run in runs)


def _admit(presences: Sequence[Presence], most: int) -> list[Presence]:
    """The most salient first, each for its longest stretch with room. One with too little is a false one."""

    def saliency(presence: Presence) -> float:
        features = presence.chain.features
        return features.num_frames * features.confidence / features.num_detected

    present, admitted = np.zeros(max(presence.last_frame for presence in presences) + 1, int), []
    for presence in sorted(presences, key=saliency, reverse=True):
        first, stop = presence.first_frame, presence.last_frame + 1
        walls = np.array([first - 1, *(first + np.flatnonzero(present[first:stop] >= most)), stop])
        widest = np.diff(walls).argmax()
        start, end = walls[widest] + 1, walls[widest + 1]
        if 4 * (end - start) >= presence.length:
            present[start:end] += 1
            admitted.append(
                replace(
                    presence,
                    start=np.append(start, presence.start[1:]),
                    end=np.append(end - 1, presence.end[1:]),
                )
            )
    return sorted(admitted, key=lambda presence: presence.first_frame)


def _fullest(presences: Sequence[Presence]) -> int:
    """Of the frames with the most in view, the one whose stays are longest."""
    count, length = np.zeros((2, max(presence.last_frame for presence in presences) + 1))
    for presence in presences:
        count[presence.first_frame : presence.last_frame + 1] += 1
        length[presence.first_frame : presence.last_frame + 1] += np.log(presence.length)
    return int(np.where(count == count.max(), length, -1).argmax())


def _jump(left: NDArray[np.float64], arrived: NDArray[np.float64]) -> float:
    """From 0, where the two boxes are at one place, towards 1."""
    distance = np.linalg.norm(left[:2] + left[2:] - arrived[:2] - arrived[2:]) / 2
    size = max((left[2:] - left[:2]).max(), (arrived[2:] - arrived[:2]).max())
    return float(distance / (distance + 2 * size))
