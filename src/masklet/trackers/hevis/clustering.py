"""Clustering a clip's embeddings into instances: the six steps of §3.4, with Eq. 7 and Eq. 8."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import expand_box
from masklet.structures.images import upsample_map
from masklet.structures.masks import Mask

MAX_OBJECTS = 100
_OMEGA = 0.5  # the probability above which a cell belongs to an instance (Eq. 8)
_MIN_SPIKE = 0.5  # step (6)
_MAX_COST = -np.log(0.055)  # a cell that is left over joins the likeliest instance down to this probability
_MIN_FRAGMENT_SHARE = 0.25  # the least size of an instance on the rim of another, as a share of that one
_MIN_CELLS_PER_FRAME = 2  # on average over the clip


class ClipMaps(NamedTuple):
    """The network's outputs for a clip, each of shape (channels, frames, height, width) in cells."""

    embedding: FloatArray
    precision: FloatArray
    spike: FloatArray
    """The probability of being an instance's centre. `foreground` and `classes` are logits."""
    foreground: FloatArray
    classes: FloatArray


@dataclass(frozen=True)
class Clusters:
    """The instances of one clip."""

    maps: ClipMaps
    labels: NDArray[np.int16]
    """(frames, height, width): each cell's instance, or −1."""
    margins: FloatArray
    """By how much that instance's log-probability exceeds the next best, or 0 in the background."""
    count: int

    def mask(self, frame: int, cluster: int, frame_shape: Sequence[int]) -> Mask:
        """Return an instance's mask in one frame, at the video's (height, width).

        The outline follows the foreground logits, and the margins where the instance touches another.
        """
        in_cluster = self.labels[frame] == cluster
        height, width = frame_shape
        pixels_per_cell = np.array([width / in_cluster.shape[1], height / in_cluster.shape[0]] * 2)
        cells = expand_box(Mask.from_array(in_cluster).box, 1, 1, *in_cluster.shape)
        box = tuple(np.rint(cells * pixels_per_cell).astype(int).tolist())
        signed_margins = np.where(in_cluster, 1, -1).astype(np.float32) * self.margins[frame]
        planes = self.maps.foreground[0, frame], signed_margins
        inside = cv2.min(*(upsample_map(plane, (0, 0, width, height), box) for plane in planes)) > 0
        return Mask.from_patch(inside, box[0], box[1], (height, width))

    def scores(self, frame: int, cluster: int) -> tuple[float, FloatArray]:
        """Return an instance's mean spike in a frame, and its class probabilities times that score."""
        in_cluster = self.labels[frame] == cluster
        spike = self.maps.spike[0, frame][in_cluster].mean()
        logits = self.maps.classes[:, frame][:, in_cluster].mean(1)
        odds = np.exp(logits - logits.max())
        return float(spike), spike * odds / odds.sum()


def cluster(maps: ClipMaps) -> Clusters:
    """Find the instances one by one, the highest spike first. Then assign each cell to the likeliest."""
    foreground = maps.foreground[0] > 0
    embedding = maps.embedding[:, foreground]
    precision = maps.precision[:, foreground]
    spike = maps.spike[0][foreground]
    unassigned = np.ones(len(spike), bool)
    costs = [np.full(len(spike), _MAX_COST, np.float32)]  # −log p; the first row is the background's
    sizes: list[int] = []
    for _ in range(4 * MAX_OBJECTS):
        if len(costs) > MAX_OBJECTS or not unassigned.any():
            break
        seed = (spike * unassigned).argmax()
        if spike[seed] < _MIN_SPIKE:
            break
        cost = 0.5 * precision[:, seed] @ np.square(embedding - embedding[:, seed, None])
        members = cost < -np.log(_OMEGA)
        # Reject a Gaussian that is mostly assigned already, or is a fragment on the rim of a known instance.
        neighbour_sizes = [
            size for size, other in zip(sizes, costs[1:], strict=True) if other[seed] < _MAX_COST
        ]
        min_size = max(
            _MIN_CELLS_PER_FRAME * len(foreground),
            members.sum() / 2,
            _MIN_FRAGMENT_SHARE * max(neighbour_sizes, default=0),
        )
        if (size := (members & unassigned).sum()) >= min_size:
            costs.append(cost)
            sizes.append(size)
        unassigned &= ~members

    labels = np.full(foreground.shape, -1, np.int16)
    margins = np.zeros(foreground.shape, np.float32)
    if len(costs) > 1:
        best, second = np.partition(costs, 1, axis=0)[:2]
        labels[foreground] = np.argmin(costs, 0) - 1
        margins[foreground] = np.minimum(second - best, _MAX_COST)
    return Clusters(maps, labels, margins, len(costs) - 1)
