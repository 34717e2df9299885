"""Linking the instances of successive clips into tracklets, by mask IoU."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from masklet.structures.masks import Mask, Rle
from masklet.structures.tracklets import TrackerState
from masklet.trackers.hevis.clustering import Clusters

_MIN_IOU = 0.1


class Stitcher:
    """Assigns the clusters of a window's clips to tracklets.

    `id_maps` holds a (height, width) map for each stitched frame, with each cell's tracklet id or −1.
    A clip's frames are compared with the stitched frames at most `max_gap` away: 0 if clips overlap, and
    more if they interleave.
    """

    def __init__(self, max_gap: int, next_tracklet: int) -> None:
        self._max_gap = max_gap
        self.next_tracklet = next_tracklet
        self.id_maps: dict[int, NDArray[np.int64]] = {}

    def add(self, frames: Sequence[int], clusters: Clusters) -> list[int]:
        """Stitch a clip, and return each cluster's tracklet id. Frames stitched before keep their ids."""
        tracklets = self._match(frames, clusters)
        for cluster in range(clusters.count):
            if cluster not in tracklets:
                tracklets[cluster] = self.next_tracklet
                self.next_tracklet += 1
        tracklet_ids = [tracklets[cluster] for cluster in range(clusters.count)]
        for frame, labels in zip(frames, clusters.labels, strict=True):
            self.id_maps.setdefault(frame, np.array([*tracklet_ids, -1])[labels])
        return tracklet_ids

    def _match(self, frames: Sequence[int], clusters: Clusters) -> dict[int, int]:
        """Match clusters to tracklets by Hungarian assignment on IoU, pooled over the frames compared."""
        pairs = [
            (labels, self.id_maps[other])
            for frame, labels in zip(frames, clusters.labels, strict=True)
            for other in range(frame - self._max_gap, frame + self._max_gap + 1)
            if other in self.id_maps
        ]
        if not pairs:
            return {}
        new, old = (np.stack(side) for side in zip(*pairs, strict=True))
        either = (new >= 0) | (old >= 0)
        tracklets, columns = np.unique(old[either], return_inverse=True)
        intersections = np.zeros((clusters.count + 1, len(tracklets)))  # the background's −1 is the last row
        np.add.at(intersections, (new[either], columns), 1)
        unions = intersections.sum(0) + intersections.sum(1, keepdims=True) - intersections
        ious = (intersections / np.maximum(unions, 1))[:-1] * (tracklets >= 0)
        matches = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
        return {int(i): int(tracklets[j]) for i, j in matches if ious[i, j] > _MIN_IOU}

    def state(self, frame: int) -> TrackerState:
        """Return the state for the next window, given the frame that the two windows share."""
        labels = self.id_maps[frame]
        masks = [(id, Mask.from_array(labels == id).encode().counts) for id in np.unique(labels).tolist()]
        return {"next_tracklet": self.next_tracklet, "shape": labels.shape, "masks": masks}

    def resume(self, frame: int, state: TrackerState) -> None:
        """Restore the id map of the frame that is shared with the previous window."""
        self.id_maps[frame] = labels = np.empty(state["shape"], np.int64)
        for id, counts in state["masks"]:
            labels[Rle(counts, *state["shape"]).to_array()] = id
