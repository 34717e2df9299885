"""Deciding which blob each animal is in. Several may be in one."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from masklet.structures.arrays import FloatArray
from masklet.structures.masks import Mask
from masklet.trackers.motion.foreground import Blob

# Costs are distances, in the square root of an animal's area.
_MAX_DISTANCE = 2.0
_MAX_TOUCHING_DISTANCE = 0.5  # to a blob that another animal is in too
_SHARING_COST = 0.3
_CROWDING_COST = 1.0  # for a place in a blob that seems too small for one more
_COMPARED_POINTS = 40, 400  # of an animal, and of a blob
_IMPOSSIBLE = 1e6


def assign(expected: Mapping[int, Mask], blobs: Sequence[Blob]) -> list[list[int]]:
    """Return the ids of the animals in each blob, given where each is expected. Some may be in none."""
    members: list[list[int]] = [[] for _ in blobs]
    if not (expected and blobs):
        return members
    distances = _distances(list(expected.values()), [blob.mask for blob in blobs])
    places, costs = [], []
    for index, (blob, own) in enumerate(zip(blobs, distances.T, strict=True)):
        shared = np.where(own < _MAX_TOUCHING_DISTANCE, own, _IMPOSSIBLE)
        extra = range(
            1, min(np.count_nonzero(own < _MAX_DISTANCE), np.count_nonzero(shared < _IMPOSSIBLE) + 1)
        )
        costs += [own, *(shared + (_SHARING_COST if n < blob.capacity else _CROWDING_COST) for n in extra)]
        places += [index] * (1 + len(extra))
    gains, ids = (_MAX_DISTANCE - np.transpose(costs)).clip(0), list(expected)
    for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        if gains[row, column]:
            members[places[column]].append(ids[row])
    return members


def _distances(animals: Sequence[Mask], blobs: Sequence[Mask]) -> FloatArray:
    """Return how far each animal's pixels lie from each blob on average, in the animal's own size."""
    boxes, others = np.array([mask.box for mask in animals])[:, None], np.array([mask.box for mask in blobs])
    gaps = np.maximum(boxes[..., :2] - others[:, 2:], others[:, :2] - boxes[..., 2:]).max(axis=2)
    sizes = np.sqrt([mask.area for mask in animals])
    points = [
        [_points(mask, n) for mask in masks]
        for masks, n in zip((animals, blobs), _COMPARED_POINTS, strict=True)
    ]
    distances = np.full(gaps.shape, _IMPOSSIBLE)
    for i, j in np.argwhere(gaps < _MAX_DISTANCE * sizes[:, None]):
        distances[i, j] = cdist(points[0][i], points[1][j]).min(axis=1).mean() / sizes[i]
    return distances


def _points(mask: Mask, count: int) -> FloatArray:
    """Return about `count` of a mask's pixels, on a grid."""
    step = int((mask.area / count) ** 0.5) + 1
    points = step * np.argwhere(mask.patch[::step, ::step])
    return np.add(points if len(points) else np.argwhere(mask.patch)[:1], (mask.y, mask.x), dtype=np.float32)
