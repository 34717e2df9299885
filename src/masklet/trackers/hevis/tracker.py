"""HEVis on one window: clip by clip through the network, the clustering and the stitching."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from masklet.models import Checkpoint
from masklet.models.runtime.backends import Network
from masklet.models.runtime.graphs import Graph
from masklet.models.runtime.precision import probe_images
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import Window
from masklet.structures.images import RgbImage, network_shape, resize, upsample_map
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.hevis import sampling
from masklet.trackers.hevis.clustering import ClipMaps, cluster
from masklet.trackers.hevis.config import Config
from masklet.trackers.hevis.graphs import DECODE, ENCODE, load_module
from masklet.trackers.hevis.stitching import Stitcher
from masklet.utils.prefetch import prefetch

Shape = tuple[int, int]
Graphs = Callable[[Shape], tuple[Graph, Graph]]
"""Gives the graphs `ENCODE` and `DECODE` for images of a height and a width."""

_SCALES = (1, 0.8, 1.25)


class HevisTracker:
    """A `Tracker` that runs a trained HEVis model."""

    def __init__(self, config: Config, graphs: Graphs, identity: str) -> None:
        self.identity = identity
        self.config = config
        self._graphs = graphs

    @classmethod
    def load(cls, folder: Path, config: Config, device: str) -> "HevisTracker":
        """Load a trained model. `config` is its folder's, perhaps with another size or sampling."""
        checkpoint = Checkpoint(str(folder), "model")
        checkpoint.fetch()
        network = Network(checkpoint, load_module, device)

        @cache
        def load(shape: Shape) -> tuple[Graph, Graph]:
            probe = probe_images(*shape)
            encode = network.load_graph(ENCODE, [probe])
            clip = encode(probe) * config.architecture.frames
            return encode, network.load_graph(DECODE, clip)

        return cls(config, load, f"{checkpoint.identity} with {config}")

    @property
    def labels(self) -> Sequence[str]:
        return self.config.classes

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        """The frame before the window is in its first clip, which is how tracklets carry over."""
        frames = [decoded for decoded in (window.before, *window.frames) if decoded]
        length, frame_shape = self.config.architecture.frames, frames[0].image.shape[:2]
        if self.config.sampling == "dense":
            clips, reach = list(sampling.dense(len(frames), length, self.config.overlap)), 0
        else:
            clips, reach = list(sampling.sparse(len(frames), length)), sampling.SPARSE_STRIDE // 2
        stitcher = Stitcher(reach, state["next_tracklet"] if state else 0)
        if state and window.before:
            stitcher.resume(0, state)

        observed: Tracklets = defaultdict(list)
        images = [decoded.image for decoded in frames]
        for clip, fields in zip(clips, self._fields(images, clips), strict=True):
            clusters = cluster(fields)
            new = {frame: clip.index(frame) for frame in clip if frame not in stitcher.done}
            tracklets = stitcher.add(clip, clusters)
            for frame, place in new.items():
                for found in np.setdiff1d(clusters.labels[place], -1).tolist():
                    if (mask := clusters.mask(place, found, frame_shape)).area:
                        score, scores = clusters.scores(place, found)
                        observation = Observation(frames[frame].index, mask, score, Origin.DETECTED, scores)
                        observed[tracklets[found]].append(observation)
                advance()
        for observations in observed.values():
            observations.sort(key=lambda observation: observation.frame)
        lasting = {
            id: observations for id, observations in observed.items() if not _flickers(observations, window)
        }
        return lasting, stitcher.state(len(frames) - 1)

    def _fields(self, images: Sequence[RgbImage], clips: Sequence[Sequence[int]]) -> Iterator[ClipMaps]:
        """With several scales, the maps are averaged at the first. Coordinates mean the same at each."""
        scales = _SCALES if self.config.multi_scale else _SCALES[:1]
        height, width = images[0].shape[:2]
        shapes = dict.fromkeys(network_shape(height, width, self.config.size * s) for s in scales)
        for first, *others in zip(*(self._at(shape, images, clips) for shape in shapes), strict=True):
            yield ClipMaps(*map(_averaged, first, *others))

    def _at(self, shape: Shape, images: Sequence[RgbImage], clips: Sequence[Sequence[int]]) -> Iterator[Any]:
        encode, decode = self._graphs(shape)

        def encoded() -> Iterator[list[Any]]:
            pyramids: dict[int, Sequence[Any]] = {}
            for clip in clips:
                pyramids = {frame: pyramids[frame] for frame in clip if frame in pyramids}
                new = sorted(set(clip) - pyramids.keys())
                levels = encode(np.stack([resize(images[frame], *shape) for frame in new])) if new else ()
                pyramids |= {frame: [level[i : i + 1] for level in levels] for i, frame in enumerate(new)}
                yield [level for frame in clip for level in pyramids[frame]]

        return starmap(decode, prefetch(encoded()))


def _flickers(observations: Sequence[Observation], window: Window) -> bool:
    """Whether it never shows in two frames running, and can't be going on in a neighbouring window."""
    frames = [observation.frame for observation in observations]
    ends = window.frames[-1].index, window.before and window.frames[0].index
    return not set(ends) & set(frames) and 1 not in np.diff(frames)


def _averaged(first: FloatArray, *others: FloatArray) -> FloatArray:
    whole = 0, 0, first.shape[3], first.shape[2]
    fitted = [
        [[upsample_map(plane, whole, whole) for plane in channel] for channel in other] for other in others
    ]
    return (first + np.sum(np.array(fitted), 0)) / (1 + len(others)) if others else first
