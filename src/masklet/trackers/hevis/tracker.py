"""HEVis inference on a window of frames: each clip is decoded, clustered and stitched."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np

from masklet.config import PRESETS
from masklet.models import Checkpoint
from masklet.models.runtime.backends import Network
from masklet.models.runtime.graphs import Graph
from masklet.models.runtime.precision import probe_images
from masklet.structures.arrays import FloatArray
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.images import RgbImage, network_shape, resize, upsample_map
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.changes import ChangeDetector
from masklet.trackers.hevis import sampling
from masklet.trackers.hevis.clustering import ClipMaps, cluster
from masklet.trackers.hevis.config import Config
from masklet.trackers.hevis.graphs import DECODE, ENCODE, load_module
from masklet.trackers.hevis.stitching import Stitcher
from masklet.trackers.propagation import masks_between
from masklet.utils.cores import sharing_cores
from masklet.utils.prefetch import prefetch

Shape = tuple[int, int]
Graphs = Callable[[Shape], tuple[Graph, Graph]]
"""A function that returns the graphs `ENCODE` and `DECODE` for images of a height and a width."""

_ByFrame = dict[int, dict[int, Observation]]
"""Observations by their frame's index, and then by tracklet."""

_SCALES = (1, 0.8, 1.25)
_MAX_GAPS = {"dense": 0, "sparse": sampling.SPARSE_STRIDE // 2, "keyframes": 1}  # for the stitcher
_FILLING = PRESETS["fast"]  # its numbers serve between keyframes
_MAX_DISAGREEMENT = 0.5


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
    ) -> tuple[Callable[[], Tracklets], TrackerState]:
        """Return a function that gives a window's tracklets, and the state for the next window.

        The frame before the window is part of its first clip, which is how tracklets carry over.
        """
        changes = ChangeDetector(window, _FILLING.change_levels)
        indices, length = list(changes.frames), self.config.architecture.frames
        stitcher = Stitcher(_MAX_GAPS[self.config.sampling], state["next_tracklet"] if state else 0)
        if state and window.before:
            stitcher.resume(window.before.index, state)
        has_gaps = self.config.sampling == "keyframes"
        seen = sampling.keyframes(indices, changes.calm_until) if has_gaps else indices
        if self.config.sampling == "sparse":
            clips = sampling.sparse(seen, length)
        else:
            clips = sampling.dense(seen, length, self.config.overlap)

        found: _ByFrame = {}
        steps = {last: last - first for first, last in pairwise([window.frames[0].index - 1, *seen])}
        with sharing_cores(has_gaps):
            for index, observations in self._observe(changes.frames, list(clips), stitcher):
                found[index] = observations
                for _ in range(steps[index]):
                    advance()

        def finish() -> Tracklets:
            for first, last in pairwise(seen):
                if last - first > 1:
                    found.update(self._fill(changes, first, last, found, stitcher))
            return _lasting_tracklets(found, window)

        return finish, stitcher.state(indices[-1])

    def _observe(
        self, frames: Mapping[int, DecodedFrame], clips: Sequence[Sequence[int]], stitcher: Stitcher
    ) -> Iterator[tuple[int, dict[int, Observation]]]:
        """Yield each frame's index and its observations by tracklet, as the first clip with it has them."""
        images = {index: frame.image for index, frame in frames.items()}
        done: set[int] = set()
        for clip, maps in zip(clips, self._clip_maps(images, clips), strict=True):
            clusters = cluster(maps)
            tracklets = stitcher.add(clip, clusters)
            for index in sorted(set(clip) - done):
                position, observations = clip.index(index), {}
                for instance in np.setdiff1d(clusters.labels[position], -1).tolist():
                    if (mask := clusters.mask(position, instance, images[index].shape[:2])).area:
                        score, scores = clusters.scores(position, instance)
                        observations[tracklets[instance]] = Observation(
                            index, mask, score, Origin.DETECTED, scores
                        )
                yield index, observations
            done.update(clip)

    def _fill(
        self, changes: ChangeDetector, first: int, last: int, found: _ByFrame, stitcher: Stitcher
    ) -> _ByFrame:
        """Return the observations between two keyframes, of the tracklets that show in either.

        Masks are propagated. Only if an object comes or goes, or the two sides disagree on one, does the
        network see the frames.
        """
        before, after, between = found[first], found[last], range(first + 1, last)
        filled: _ByFrame = {index: {} for index in between}
        is_settled = before.keys() == after.keys()
        for id in before if is_settled else ():
            ends = before[id].mask, after[id].mask
            masks, disagreement = masks_between(changes, first, last, ends, _FILLING)
            if not (is_settled := disagreement <= _MAX_DISAGREEMENT):
                break
            score = min(before[id].score, after[id].score)
            for index, mask in zip(between, masks, strict=True):
                if mask.area:
                    filled[index][id] = Observation(index, mask, score, Origin.PROPAGATED)
        if is_settled:
            return filled
        clips = list(sampling.dense(range(first, last), self.config.architecture.frames, self.config.overlap))
        return {
            index: {id: each for id, each in observations.items() if id in before or id in after}
            for index, observations in self._observe(changes.frames, clips, stitcher)
            if index != first
        }

    def _clip_maps(
        self, images: Mapping[int, RgbImage], clips: Sequence[Sequence[int]]
    ) -> Iterator[ClipMaps]:
        """Yield the network's outputs for each clip.

        With several scales, the maps are averaged at the size of the first. That is valid for the embeddings
        too, since their coordinates mean the same at each scale.
        """
        scales = _SCALES if self.config.multi_scale else _SCALES[:1]
        height, width = images[clips[0][0]].shape[:2]
        shapes = dict.fromkeys(network_shape(height, width, self.config.size * s) for s in scales)
        for first, *others in zip(
            *(self._run_at_shape(shape, images, clips) for shape in shapes), strict=True
        ):
            yield ClipMaps(*map(_average_scales, first, *others))

    def _run_at_shape(
        self, shape: Shape, images: Mapping[int, RgbImage], clips: Sequence[Sequence[int]]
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


def _lasting_tracklets(found: _ByFrame, window: Window) -> Tracklets:
    """Gather the observations in a window's own frames, but for the tracklets that only flicker."""
    tracklets: Tracklets = defaultdict(list)
    for frame in window.frames:
        for id, observation in found[frame.index].items():
            tracklets[id].append(observation)
    return {
        id: observations for id, observations in tracklets.items() if not _is_flicker(observations, window)
    }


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
