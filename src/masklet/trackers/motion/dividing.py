"""Dividing a blob among the animals that touch in it."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.optimize import linear_sum_assignment

from masklet.structures.masks import Mask
from masklet.trackers.motion.foreground import Blob

_MIN_RECALLED_SHARE = 0.4  # of an animal's last mask


def divide(blob: Blob, expected: Sequence[Mask], recalled: Sequence[Mask | None]) -> list[Mask]:
    """Return a part for each animal, given where it was expected and what its memory found, if anything.

    Bodies that still stand apart are the surest evidence. Memory decides the rest, and any pixel that is left
    goes to the nearest animal.
    """
    seeds = [
        mask if mask and mask.intersection(blob.mask) >= _MIN_RECALLED_SHARE * last.area else last
        for mask, last in zip(recalled, expected, strict=True)
    ]
    if len(blob.cores) != len(seeds):
        return _grown(blob.mask, [seeds])
    fits = [
        [core.iou(seed) + core.iou(last) for core in blob.cores]
        for seed, last in zip(seeds, expected, strict=True)
    ]
    cores = [blob.cores[index] for index in linear_sum_assignment(fits, maximize=True)[1]]
    seeds = [
        seed if 2 * seed.intersection(core) > core.area else core
        for seed, core in zip(seeds, cores, strict=True)
    ]
    return _grown(blob.mask, [seeds, cores])


def split(blob: Blob, expected: Sequence[Mask], count: int) -> list[Mask]:
    """Return `count` parts of a blob by its shape alone. The first are those of the `expected` animals."""
    seeds = sorted(blob.cores, key=lambda core: -core.area)[:count]
    if len(seeds) < count:
        seeds = _clusters(Mask.union(blob.cores or [blob.mask]), count)
    parts = _grown(blob.mask, [seeds])
    fits = np.reshape([[part.iou(mask) for part in parts] for mask in expected], (-1, count))
    taken = linear_sum_assignment(fits, maximize=True)[1].tolist()
    return [parts[index] for index in dict.fromkeys([*taken, *range(count)])]


def _clusters(mask: Mask, count: int) -> list[Mask]:
    """Cut a mask into compact parts by k-means, which starts from points along its longest axis."""
    points = np.argwhere(mask.patch).astype(float)
    axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    starts = [part.mean(axis=0) for part in np.array_split(points[np.argsort(points @ axis)], count)]
    labels = np.full(mask.patch.shape, -1)
    labels[mask.patch] = kmeans2(points, np.array(starts), minit="matrix")[1]
    return [Mask.from_patch(labels == index, mask.x, mask.y, mask.frame_shape) for index in range(count)]


def _grown(whole: Mask, layers: Sequence[Sequence[Mask]]) -> list[Mask]:
    """Give each pixel of a mask to the animal whose seed is nearest.

    Each layer has a seed for each animal, and overrules the layers before it. A pixel that is in several
    seeds of one layer counts for none.
    """
    owners = np.full(whole.patch.shape, -1)
    for layer in layers:
        seeds = np.array([seed.crop_to(whole.box) & whole.patch for seed in layer])
        owners = np.where(seeds.sum(axis=0) == 1, seeds.argmax(axis=0), owners)
    count = len(layers[0])
    distances = [cv2.distanceTransform((owners != i).view(np.uint8), cv2.DIST_L2, 3) for i in range(count)]
    nearest = np.where(whole.patch, np.argmin(distances, axis=0), -1)
    return [Mask.from_patch(nearest == i, whole.x, whole.y, whole.frame_shape) for i in range(count)]
