"""From one clip's maps to its objects: the six steps of §3.4, and the assignment of Eq. 7 and 8."""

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
_OMEGA = 0.5  # Eq. 8
_LEAST_SPIKE = 0.5  # step (6)
_REACH = -np.log(0.055)  # a cell that is left over joins the likeliest object down to this probability
_SPECK = 0.25  # of the object on whose rim it lies
_MIN_CELLS = 2  # a frame, on average over the clip


class ClipMaps(NamedTuple):
    """What the network says of a clip, each as (channels, frames, height, width) in cells."""

    embedding: FloatArray
    precision: FloatArray
    spike: FloatArray
    """A probability. The last two are logits."""
    foreground: FloatArray
    classes: FloatArray


@dataclass(frozen=True)
class Clusters:
    fields: ClipMaps
    labels: NDArray[np.int16]
    """(frames, height, width): each cell's object, or −1."""
    margins: FloatArray
    """By how much that object's log-probability beats the next best, or 0 in the background."""
    count: int

    def mask(self, frame: int, cluster: int, frame_shape: tuple[int, int]) -> Mask:
        """At the video's size. Its outline is the foreground's, and where it meets another, the margins'."""
        own = self.labels[frame] == cluster
        height, width = frame_shape
        steps = np.array([width / own.shape[1], height / own.shape[0]] * 2)
        cells = expand_box(Mask.from_array(own).box, 1, 1, *own.shape)
        box = tuple(np.rint(cells * steps).astype(int).tolist())
        planes = (
            self.fields.foreground[0, frame],
            np.where(own, 1, -1).astype(np.float32) * self.margins[frame],
        )
        inside = cv2.min(*(upsample_map(plane, (0, 0, width, height), box) for plane in planes)) > 0
        return Mask.from_patch(inside, box[0], box[1], frame_shape)

    def scores(self, frame: int, cluster: int) -> tuple[float, FloatArray]:
        """An object's mean spike in a frame, and that shared out among the classes."""
        own = self.labels[frame] == cluster
        spike, logits = self.fields.spike[0, frame][own].mean(), self.fields.classes[:, frame][:, own].mean(1)
        odds = np.exp(logits - logits.max())
        return float(spike), spike * odds / odds.sum()


def cluster(fields: ClipMaps) -> Clusters:
    """Find the objects one by one, the highest spike first. Then give each cell to its likeliest object."""
    foreground = fields.foreground[0] > 0
    embedding, precision, (spike,) = (x[:, foreground] for x in fields[:3])
    free = np.ones(len(spike), bool)
    costs = [np.full(len(spike), _REACH, np.float32)]  # −log p, first of belonging to nothing
    sizes: list[int] = []
    for _ in range(4 * MAX_OBJECTS):
        if (
            len(costs) > MAX_OBJECTS
            or not free.any()
            or spike[seed := (spike * free).argmax()] < _LEAST_SPIKE
        ):
            break
        cost = 0.5 * precision[:, seed] @ np.square(embedding - embedding[:, seed, None])
        members = cost < -np.log(_OMEGA)
        # A Gaussian that is mostly taken already, or is a speck on the rim of a known object, is no new one.
        hosts = [size for size, other in zip(sizes, costs[1:], strict=True) if other[seed] < _REACH]
        least = max(_MIN_CELLS * len(foreground), members.sum() / 2, _SPECK * max(hosts, default=0))
        if (size := (members & free).sum()) >= least:
            costs.append(cost)
            sizes.append(size)
        free &= ~members

    labels, margins = np.full(foreground.shape, -1, np.int16), np.zeros(foreground.shape, np.float32)
    if len(costs) > 1:
        best, second = np.partition(costs, 1, axis=0)[:2]
        labels[foreground], margins[foreground] = np.argmin(costs, 0) - 1, np.minimum(second - best, _REACH)
    return Clusters(fields, labels, margins, len(costs) - 1)
