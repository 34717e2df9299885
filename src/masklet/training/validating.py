"""Scoring a HEVis network while it trains, by running the whole method on a few short stretches."""

import time
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from masklet.drawing.overlay import draw
from masklet.formats.reading import Draft, assemble, even_times
from masklet.masks import Mask
from masklet.metrics import score
from masklet.pictures import Picture
from masklet.tracks import NO_CLASS, Tracks, VideoInfo
from masklet.training.corpus import Reel
from masklet.training.datasets import evenly
from masklet.windows import Method, Still, Window

_REELS, _FRAMES, _SECONDS = 6, 13, 30


def sample(reels: Sequence[Reel]) -> list[Reel]:
    return evenly(reels, _REELS)


def validate(method: Method, reels: Sequence[Reel]) -> tuple[float, list[Picture]]:
    """J&F, and for each reel scored a picture: the truth beside the network's masks.

    A large network on a CPU gets through only the first, since no reel is begun after `_SECONDS`.
    """
    pairs, pictures, deadline = [], [], time.monotonic() + _SECONDS
    for index, reel in enumerate(takewhile(lambda _: time.monotonic() < deadline, reels)):
        start = max(min(sum(reel.extents[0]) // 2 - _FRAMES // 2, reel.num_frames - _FRAMES), 0)
        frames = [reel.read(frame) for frame in range(start, min(start + _FRAMES, reel.num_frames))]
        height, width = frames[0][1].shape
        video = VideoInfo(str(index), height, width, even_times(len(frames)))
        stills = [Still(frame, video.times[frame], picture) for frame, (picture, _) in enumerate(frames)]
        truth, found = _true_tracks(video, [ids for _, ids in frames]), _tracklets(method, video, stills)
        pairs.append((truth, found))
        middle = stills[len(stills) // 2]
        blank = np.zeros_like(middle.picture)  # the logs lie in the model's folder, which may be passed on
        pictures.append(np.hstack([draw(blank, next(t.frames(middle.index))) for t in (truth, found)]))
    return score(pairs, ["jf"]).overall.get("J&F_in_view", 0.0), pictures


def _true_tracks(video: VideoInfo, maps: Sequence[np.ndarray]) -> Tracks:
    drafts = {id: Draft(id, {NO_CLASS: 1.0}) for id in np.setdiff1d(maps, 0).tolist()}
    for frame, ids in enumerate(maps):
        for id in np.setdiff1d(ids, 0).tolist():
            drafts[id].add(frame, Mask.from_array(ids == id).encode())
    ignored = drafts.pop(-1).masks.items() if -1 in drafts else ()
    return assemble(video, [NO_CLASS], drafts.values(), ignored)


def _tracklets(method: Method, video: VideoInfo, stills: Sequence[Still]) -> Tracks:
    drafts = []
    for id, piece in method.track(Window(stills, 0, None), None, lambda: None)[0].items():
        label = method.labels[np.sum([s.label_scores for s in piece], 0).argmax()]  # type: ignore[arg-type]
        drafts.append(Draft(id + 1, {label: 1.0}, {s.frame: s.mask.encode() for s in piece}))
    return assemble(video, method.labels, drafts)
