"""HEVis on one window: clip by clip through the network, the clustering and the stitching."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from masklet.ahead import read_ahead
from masklet.hevis import sampling
from masklet.hevis.clustering import Fields, cluster
from masklet.hevis.config import Config
from masklet.hevis.stitching import Stitcher
from masklet.networks import Checkpoint, graphs
from masklet.networks.precision import probe_images
from masklet.pictures import Floats, Picture, enlarge, network_shape, resize
from masklet.tracks import Origin
from masklet.windows import Pieces, Sighting, State, Window

Shape = tuple[int, int]
Graphs = Callable[[Shape], tuple[graphs.Graph, graphs.Graph]]
"""`network.Encode` and `network.Decode` for pictures of a given height and width."""

_SCALES = (1, 0.8, 1.25)


class Hevis:
    def __init__(self, config: Config, graphs: Graphs) -> None:
        self.config = config
        self._graphs = graphs

    @classmethod
    def load(cls, folder: Path, config: Config, device: str) -> "Hevis":
        """`config` is the folder's, perhaps with another size or sampling."""
        checkpoint = Checkpoint(str(folder), "model", "masklet.hevis.network")
        checkpoint.fetch()

        @cache
        def load(shape: Shape) -> tuple[graphs.Graph, graphs.Graph]:
            probe = probe_images(*shape)
            encode = graphs.load_graph(checkpoint, "Encode", [probe], device)
            clip = encode(probe) * config.architecture.frames
            return encode, graphs.load_graph(checkpoint, "Decode", clip, device)

        return cls(config, load)

    @property
    def labels(self) -> Sequence[str]:
        return self.config.classes

    def track(self, window: Window, state: State | None, advance: Callable[[], None]) -> tuple[Pieces, State]:
        """The frame before the window is in its first clip, which is how tracklets carry over."""
        stills = [still for still in (window.before, *window.stills) if still]
        length, frame_shape = self.config.architecture.frames, stills[0].picture.shape[:2]
        if self.config.sampling == "dense":
            clips, reach = list(sampling.dense(len(stills), length, self.config.overlap)), 0
        else:
            clips, reach = list(sampling.sparse(len(stills), length)), sampling.SPARSE_STRIDE // 2
        stitcher = Stitcher(reach, state["next_tracklet"] if state else 0)
        if state and window.before:
            stitcher.resume(0, state)

        pieces: Pieces = defaultdict(list)
        pictures = [still.picture for still in stills]
        for clip, fields in zip(clips, self._fields(pictures, clips), strict=True):
            clusters = cluster(fields)
            new = {frame: clip.index(frame) for frame in clip if frame not in stitcher.done}
            tracklets = stitcher.add(clip, clusters)
            for frame, place in new.items():
                for found in np.setdiff1d(clusters.labels[place], -1).tolist():
                    if (mask := clusters.mask(place, found, frame_shape)).area:
                        score, scores = clusters.scores(place, found)
                        sighting = Sighting(stills[frame].index, mask, score, Origin.DETECTED, scores)
                        pieces[tracklets[found]].append(sighting)
                advance()
        for piece in pieces.values():
            piece.sort(key=lambda sighting: sighting.frame)
        lasting = {id: piece for id, piece in pieces.items() if not _flickers(piece, window)}
        return lasting, stitcher.state(len(stills) - 1)

    def _fields(self, pictures: Sequence[Picture], clips: Sequence[Sequence[int]]) -> Iterator[Fields]:
        """With several scales, the maps are averaged at the first. Coordinates mean the same at each."""
        scales = _SCALES if self.config.multi_scale else _SCALES[:1]
        height, width = pictures[0].shape[:2]
        shapes = dict.fromkeys(network_shape(height, width, self.config.size * s) for s in scales)
        for first, *others in zip(*(self._at(shape, pictures, clips) for shape in shapes), strict=True):
            yield Fields(*map(_averaged, first, *others))

    def _at(self, shape: Shape, pictures: Sequence[Picture], clips: Sequence[Sequence[int]]) -> Iterator[Any]:
        encode, decode = self._graphs(shape)

        def encoded() -> Iterator[list[Any]]:
            pyramids: dict[int, Sequence[Any]] = {}
            for clip in clips:
                pyramids = {frame: pyramids[frame] for frame in clip if frame in pyramids}
                new = sorted(set(clip) - pyramids.keys())
                levels = encode(np.stack([resize(pictures[frame], *shape) for frame in new])) if new else ()
                pyramids |= {frame: [level[i : i + 1] for level in levels] for i, frame in enumerate(new)}
                yield [level for frame in clip for level in pyramids[frame]]

        return starmap(decode, read_ahead(encoded()))


def _flickers(piece: Sequence[Sighting], window: Window) -> bool:
    """Whether it never shows in two frames running, and can't be going on in a neighbouring window."""
    frames = [sighting.frame for sighting in piece]
    ends = window.stills[-1].index, window.before and window.stills[0].index
    return not set(ends) & set(frames) and 1 not in np.diff(frames)


def _averaged(first: Floats, *others: Floats) -> Floats:
    whole = 0, 0, first.shape[3], first.shape[2]
    fitted = [[[enlarge(plane, whole, whole) for plane in channel] for channel in other] for other in others]
    return (first + np.sum(np.array(fitted), 0)) / (1 + len(others)) if others else first
