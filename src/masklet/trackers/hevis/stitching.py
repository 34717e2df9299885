"""Joining the objects of successive clips into tracklets."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from masklet.structures.masks import Mask, Rle
from masklet.structures.tracklets import TrackerState
from masklet.trackers.hevis.clustering import Clusters

_LEAST_IOU = 0.1


class Stitcher:
    """Holds each cell's tracklet, or −1, in the frames of a window that are done.

    A clip's frames are compared with the done ones at most `reach` away: 0 if clips overlap, and more if
    they interleave.
    """

    def __init__(self, reach: int, next_tracklet: int) -> None:
        self._reach = reach
        self.next_tracklet = next_tracklet
        self.done: dict[int, NDArray[np.int64]] = {}

    def add(self, frames: Sequence[int], clusters: Clusters) -> list[int]:
        """Each cluster's tracklet. Frames that were done already keep their labels."""
        tracklets = self._match(frames, clusters)
        for cluster in range(clusters.count):
            if cluster not in tracklets:
                tracklets[cluster] = self.next_tracklet
                self.next_tracklet += 1
        table = [tracklets[cluster] for cluster in range(clusters.count)]
        for frame, labels in zip(frames, clusters.labels, strict=True):
            self.done.setdefault(frame, np.array([*table, -1])[labels])
        return table

    def _match(self, frames: Sequence[int], clusters: Clusters) -> dict[int, int]:
        """The Hungarian assignment on IoU, pooled over the frames compared."""
        pairs = [
            (labels, self.done[other])
            for frame, labels in zip(frames, clusters.labels, strict=True)
            for other in range(frame - self._reach, frame + self._reach + 1)
            if other in self.done
        ]
        if not pairs:
            return {}
        new, old = (np.stack(side) for side in zip(*pairs, strict=True))
        either = (new >= 0) | (old >= 0)
        tracklets, columns = np.unique(old[either], return_inverse=True)
        shared = np.zeros((clusters.count + 1, len(tracklets)))  # the background's −1 is the last row
        np.add.at(shared, (new[either], columns), 1)
        unions = shared.sum(0) + shared.sum(1, keepdims=True) - shared
        ious = (shared / np.maximum(unions, 1))[:-1] * (tracklets >= 0)
        matches = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
        return {int(i): int(tracklets[j]) for i, j in matches if ious[i, j] > _LEAST_IOU}

    def state(self, frame: int) -> TrackerState:
        """What the next window needs, given the frame that it shares with this one."""
        labels = self.done[frame]
        masks = [(id, Mask.from_array(labels == id).encode().counts) for id in np.unique(labels).tolist()]
        return {"next_tracklet": self.next_tracklet, "shape": labels.shape, "masks": masks}

    def resume(self, frame: int, state: TrackerState) -> None:
        self.done[frame] = labels = np.empty(state["shape"], np.int64)
        for id, counts in state["masks"]:
            labels[Rle(counts, *state["shape"]).to_array()] = id
