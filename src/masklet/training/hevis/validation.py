"""Scoring a HEVis network while it trains, by running the whole method on a few short stretches."""

import time
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from masklet.evaluation import score
from masklet.rendering.overlay import draw
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracks import NO_CLASS, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.trackers.protocol import Tracker
from masklet.training.data.datasets import evenly
from masklet.training.data.frame_cache import CachedVideo

_CACHED_VIDEOS, _FRAMES, _SECONDS = 6, 13, 30


def sample(cached_videos: Sequence[CachedVideo]) -> list[CachedVideo]:
    return evenly(cached_videos, _CACHED_VIDEOS)


def validate(method: Tracker, cached_videos: Sequence[CachedVideo]) -> tuple[float, list[RgbImage]]:
    """J&F, and for each reel scored a picture: the truth beside the network's masks.

    A large network on a CPU gets through only the first, since no reel is begun after `_SECONDS`.
    """
    pairs, images, deadline = [], [], time.monotonic() + _SECONDS
    for index, cached_video in enumerate(takewhile(lambda _: time.monotonic() < deadline, cached_videos)):
        start = max(
            min(sum(cached_video.extents[0]) // 2 - _FRAMES // 2, cached_video.num_frames - _FRAMES), 0
        )
        frames = [
            cached_video.read(frame) for frame in range(start, min(start + _FRAMES, cached_video.num_frames))
        ]
        height, width = frames[0][1].shape
        video = VideoInfo(str(index), height, width, default_timestamps(len(frames)))
        decoded_frames = [
            DecodedFrame(frame, video.times[frame], image) for frame, (image, _) in enumerate(frames)
        ]
        truth, found = (
            _true_tracks(video, [ids for _, ids in frames]),
            _tracklets(method, video, decoded_frames),
        )
        pairs.append((truth, found))
        middle = decoded_frames[len(decoded_frames) // 2]
        blank = np.zeros_like(middle.image)  # the logs lie in the model's folder, which may be passed on
        images.append(np.hstack([draw(blank, next(t.frames(middle.index))) for t in (truth, found)]))
    return score(pairs, ["jf"]).overall.get("J&F_in_view", 0.0), images


def _true_tracks(video: VideoInfo, maps: Sequence[np.ndarray]) -> Tracks:
    builders = {id: TrackBuilder(id, {NO_CLASS: 1.0}) for id in np.setdiff1d(maps, 0).tolist()}
    for frame, ids in enumerate(maps):
        for id in np.setdiff1d(ids, 0).tolist():
            builders[id].add(frame, Mask.from_array(ids == id).encode())
    ignored = builders.pop(-1).masks.items() if -1 in builders else ()
    return build_tracks(video, [NO_CLASS], builders.values(), ignored)


def _tracklets(method: Tracker, video: VideoInfo, frames: Sequence[DecodedFrame]) -> Tracks:
    builders = []
    for id, observations in method.track(Window(frames, 0, None), None, lambda: None)[0].items():
        label = method.labels[np.sum([s.class_scores for s in observations], 0).argmax()]  # type: ignore[arg-type]
        builders.append(TrackBuilder(id + 1, {label: 1.0}, {s.frame: s.mask.encode() for s in observations}))
    return build_tracks(video, method.labels, builders)
