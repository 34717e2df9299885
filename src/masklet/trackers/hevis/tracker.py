"""HEVis inference on a window of frames: each clip is decoded, clustered and stitched."""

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
"""A function that returns the graphs `ENCODE` and `DECODE` for images of a height and a width."""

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
        """Return a window's tracklets, and the state for the next window.

        The frame before the window is part of its first clip, which is how tracklets carry over.
        """
        frames = [decoded for decoded in (window.before, *window.frames) if decoded]
        length = self.config.architecture.frames
        frame_shape = frames[0].image.shape[:2]
        if self.config.sampling == "dense":
            clips = list(sampling.dense(len(frames), length, self.config.overlap))
            max_gap = 0
        else:
            clips = list(sampling.sparse(len(frames), length))
            max_gap = sampling.SPARSE_STRIDE // 2
        stitcher = Stitcher(max_gap, state["next_tracklet"] if state else 0)
        if state and window.before:
            stitcher.resume(0, state)

        observed: Tracklets = defaultdict(list)
        images = [decoded.image for decoded in frames]
        for clip, maps in zip(clips, self._clip_maps(images, clips), strict=True):
            clusters = cluster(maps)
            new = {frame: clip.index(frame) for frame in clip if frame not in stitcher.id_maps}
            tracklets = stitcher.add(clip, clusters)
            for frame, position in new.items():
                for instance in np.setdiff1d(clusters.labels[position], -1).tolist():
                    if (mask := clusters.mask(position, instance, frame_shape)).area:
                        score, class_scores = clusters.scores(position, instance)
                        observation = Observation(
                            frames[frame].index, mask, score, Origin.DETECTED, class_scores
                        )
                        observed[tracklets[instance]].append(observation)
                advance()
        for observations in observed.values():
            observations.sort(key=lambda observation: observation.frame)
        lasting = {
            id: observations for id, observations in observed.items() if not _is_flicker(observations, window)
        }
        return lasting, stitcher.state(len(frames) - 1)

    def _clip_maps(self, images: Sequence[RgbImage], clips: Sequence[Sequence[int]]) -> Iterator[ClipMaps]:
        """Yield the network's outputs for each clip.

        With several scales, the maps are averaged at the size of the first. That is valid for the embeddings
        too, since their coordinates mean the same at each scale.
        """
        scales = _SCALES if self.config.multi_scale else _SCALES[:1]
        height, width = images[0].shape[:2]
        shapes = dict.fromkeys(network_shape(height, width, self.config.size * s) for s in scales)
        for first, *others in zip(
            *(self._run_at_shape(shape, images, clips) for shape in shapes), strict=True
        ):
            yield ClipMaps(*map(_average_scales, first, *others))

    def _run_at_shape(
        self, shape: Shape, images: Sequence[RgbImage], clips: Sequence[Sequence[int]]
    ) -> Iterator[Any]:
        """Yield each clip's outputs at one input shape. Consecutive clips share their frames' features."""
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


def _is_flicker(observations: Sequence[Observation], window: Window) -> bool:
    """Return whether a tracklet has no two consecutive frames, and cannot continue in an adjacent window."""
    frames = [observation.frame for observation in observations]
    borders = {window.frames[-1].index}
    if window.before:
        borders.add(window.frames[0].index)
    return borders.isdisjoint(frames) and 1 not in np.diff(frames)


def _average_scales(first: FloatArray, *others: FloatArray) -> FloatArray:
    """Average maps of shape (channels, frames, height, width), at the size of the first."""
    if not others:
        return first
    whole = 0, 0, first.shape[3], first.shape[2]
    resized = [
        [[upsample_map(plane, whole, whole) for plane in channel] for channel in other] for other in others
    ]
    return (first + np.sum(np.array(resized), 0)) / (1 + len(others))
