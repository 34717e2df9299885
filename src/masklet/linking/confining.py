"""A closed arena: when there are at most so many objects, whatever turns up must be one of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from masklet.linking.cues import look
from masklet.linking.merging import Chain
from masklet.linking.summary import Summary

_DISTANCE_WEIGHT = 0.1  # against likeness, for a jump far beyond the object's own size
_STRANGER = 0.75  # while ids are left, one that is less like all those out of view gets its own


@dataclass(frozen=True, eq=False)
class Stay:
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


def confine(chains: Sequence[Chain], tracklets: Mapping[int, Summary], most: int) -> list[list[Stay]]:
    """At most that many objects, each as its stays in time order, and themselves in order of arrival.

    Those that are in view together are known to differ, so ids start at the fullest moment and are
    handed on from there, forwards and then backwards.
    """
    if len(chains) <= most:
        whole = (Stay(c, list(c.strengths), c.summary.head[0], c.summary.tail[-1]) for c in chains)
        return [[stay] for stay in sorted(whole, key=lambda stay: stay.first_frame)]
    stays = _admit([stay for chain in chains for stay in _unbroken(chain, tracklets)], most)
    fullest = _fullest(stays)
    objects = [[stay] for stay in stays if stay.first_frame <= fullest <= stay.last_frame]
    looks = [stay.length * look(stay.chain.summary) for (stay,) in objects]
    later = [stay for stay in stays if stay.first_frame > fullest]
    earlier = sorted((stay for stay in stays if stay.last_frame < fullest), key=lambda stay: -stay.last_frame)
    for stay in later + earlier:
        own, forwards = look(stay.chain.summary), stay.first_frame > fullest
        likeness, cost = {}, {}
        for index, others in enumerate(objects):
            before, after = (others[-1], stay) if forwards else (stay, others[0])
            if before.last_frame < after.first_frame:
                likeness[index] = float(own @ looks[index] / np.linalg.norm(looks[index]))
                cost[index] = _DISTANCE_WEIGHT * _jump(before.end[3:], after.start[3:])
        if len(objects) < most and max(likeness.values(), default=0) < _STRANGER:
            objects.append([])
            looks.append(0 * own)
            best = len(objects) - 1
        else:
            best = max(likeness, key=lambda index: likeness[index] - cost[index])
        objects[best].insert(len(objects[best]) if forwards else 0, stay)
        looks[best] = looks[best] + stay.length * own
    return sorted(objects, key=lambda stays: stays[0].first_frame)


def _unbroken(chain: Chain, tracklets: Mapping[int, Summary]) -> Iterator[Stay]:
    """A chain holds no id while its object is hidden: what shows meanwhile may be that very object."""
    runs: list[list[int]] = []
    for id in chain.strengths:
        if not runs or tracklets[id].first_frame > tracklets[runs[-1][-1]].last_frame + 1:
            runs.append([])
        runs[-1].append(id)
    return (Stay(chain, run, tracklets[run[0]].head[0], tracklets[run[-1]].tail[-1]) for run in runs)


def _admit(stays: Sequence[Stay], most: int) -> list[Stay]:
    """The most salient first, each for its longest stretch with room. One with too little is a false one."""

    def saliency(stay: Stay) -> float:
        summary = stay.chain.summary
        return summary.num_frames * summary.confidence / summary.num_detected

    present, admitted = np.zeros(max(stay.last_frame for stay in stays) + 1, int), []
    for stay in sorted(stays, key=saliency, reverse=True):
        first, stop = stay.first_frame, stay.last_frame + 1
        walls = np.array([first - 1, *(first + np.flatnonzero(present[first:stop] >= most)), stop])
        widest = np.diff(walls).argmax()
        start, end = walls[widest] + 1, walls[widest + 1]
        if 4 * (end - start) >= stay.length:
            present[start:end] += 1
            admitted.append(
                replace(stay, start=np.append(start, stay.start[1:]), end=np.append(end - 1, stay.end[1:]))
            )
    return sorted(admitted, key=lambda stay: stay.first_frame)


def _fullest(stays: Sequence[Stay]) -> int:
    """Of the frames with the most in view, the one whose stays are longest."""
    count, length = np.zeros((2, max(stay.last_frame for stay in stays) + 1))
    for stay in stays:
        count[stay.first_frame : stay.last_frame + 1] += 1
        length[stay.first_frame : stay.last_frame + 1] += np.log(stay.length)
    return int(np.where(count == count.max(), length, -1).argmax())


def _jump(left: NDArray[np.float64], arrived: NDArray[np.float64]) -> float:
    """From 0, where the two boxes are at one place, towards 1."""
    distance = np.linalg.norm(left[:2] + left[2:] - arrived[:2] - arrived[2:]) / 2
    size = max((left[2:] - left[:2]).max(), (arrived[2:] - arrived[:2]).max())
    return float(distance / (distance + 2 * size))
