"""A closed arena: when there are at most so many objects, whatever turns up must be one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from masklet.linking.cues import look
from masklet.linking.summary import Summary

_DISTANCE_WEIGHT = 0.1  # against likeness, for a jump far beyond the object's own size
_STRANGER = 0.75  # while ids are left, one that is less like all those out of view gets its own


@dataclass(frozen=True)
class Stay:
    """The frames in which a chain stands for one of the objects."""

    chain: int
    first_frame: int
    last_frame: int


def confine(chains: Sequence[Summary], most: int) -> list[list[Stay]]:
    """At most that many objects, each as its stays in time order, and themselves in order of arrival.

    Those that are in view together are known to differ, so ids start at the fullest moment and are
    handed on from there, forwards and then backwards.
    """
    stays = _admit(chains, most)
    if len(stays) <= most:
        return [[stay] for stay in stays]
    fullest = _fullest(stays)
    objects = [[stay] for stay in stays if stay.first_frame <= fullest <= stay.last_frame]
    looks = [chains[stay.chain].num_frames * look(chains[stay.chain]) for (stay,) in objects]
    later = [stay for stay in stays if stay.first_frame > fullest]
    earlier = sorted((stay for stay in stays if stay.last_frame < fullest), key=lambda stay: -stay.last_frame)
    for stay in later + earlier:
        own, forwards = look(chains[stay.chain]), stay.first_frame > fullest
        likeness, cost = {}, {}
        for index, others in enumerate(objects):
            before, after = (others[-1], stay) if forwards else (stay, others[0])
            if before.last_frame < after.first_frame:
                likeness[index] = float(own @ looks[index] / np.linalg.norm(looks[index]))
                cost[index] = _DISTANCE_WEIGHT * _jump(chains[before.chain], chains[after.chain])
        if len(objects) < most and max(likeness.values(), default=0) < _STRANGER:
            objects.append([])
            looks.append(0 * own)
            best = len(objects) - 1
        else:
            best = max(likeness, key=lambda index: likeness[index] - cost[index])
        objects[best].insert(len(objects[best]) if forwards else 0, stay)
        looks[best] = looks[best] + chains[stay.chain].num_frames * own
    return sorted(objects, key=lambda stays: stays[0].first_frame)


def _admit(chains: Sequence[Summary], most: int) -> list[Stay]:
    """The most salient first, each for its longest stretch with room. One with too little is a false one."""
    present, stays = np.zeros(max((chain.last_frame for chain in chains), default=0) + 1, int), []
    saliency = [chain.num_frames * chain.confidence / chain.num_detected for chain in chains]
    for index in np.argsort(np.negative(saliency), kind="stable").tolist():
        first, stop = chains[index].first_frame, chains[index].last_frame + 1
        walls = np.array([first - 1, *(first + np.flatnonzero(present[first:stop] >= most)), stop])
        widest = np.diff(walls).argmax()
        start, end = int(walls[widest]) + 1, int(walls[widest + 1])
        if 4 * (end - start) >= stop - first:
            present[start:end] += 1
            stays.append(Stay(index, start, end - 1))
    return sorted(stays, key=lambda stay: (stay.first_frame, stay.chain))


def _fullest(stays: Sequence[Stay]) -> int:
    """Of the frames with the most in view, the one whose stays are longest."""
    count, length = np.zeros((2, max(stay.last_frame for stay in stays) + 1))
    for stay in stays:
        count[stay.first_frame : stay.last_frame + 1] += 1
        length[stay.first_frame : stay.last_frame + 1] += np.log1p(stay.last_frame - stay.first_frame)
    return int(np.where(count == count.max(), length, -1).argmax())


def _jump(before: Summary, after: Summary) -> float:
    """From 0, where one starts just as the other stopped, towards 1."""
    left, arrived = before.tail[-1, 3:], after.head[0, 3:]
    distance = np.linalg.norm(left[:2] + left[2:] - arrived[:2] - arrived[2:]) / 2
    size = max((left[2:] - left[:2]).max(), (arrived[2:] - arrived[:2]).max())
    return float(distance / (distance + 2 * size))
