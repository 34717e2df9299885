"""Validation of HEVis during training, by running the whole tracker on a few short clips."""

import time
from collections.abc import Sequence

import numpy as np

from masklet.evaluation import score
from masklet.rendering.overlay import draw
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.structures.tracks import NO_CLASS, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.trackers.hevis import HevisTracker
from masklet.trackers.protocol import finished
from masklet.training.data.frame_cache import CachedVideo

MAX_VIDEOS = 6
_FRAMES_PER_VIDEO = 13
_TIME_LIMIT_SECONDS = 30


def validate(tracker: HevisTracker, videos: Sequence[CachedVideo]) -> tuple[float, list[RgbImage]]:
    """Return J&F, and for each video that was scored an image of the ground truth beside the prediction.

    No video is begun after `_TIME_LIMIT_SECONDS`, so a large network on a CPU gets through only the first.
    """
    pairs, images = [], []
    deadline = time.monotonic() + _TIME_LIMIT_SECONDS
    for index, video in enumerate(videos):
        if time.monotonic() >= deadline:
            break
        frames, id_maps = zip(*map(video.read, _clip_around_first_object(video)), strict=True)
        height, width = id_maps[0].shape
        info = VideoInfo(str(index), height, width, default_timestamps(len(frames)))
        decoded = [DecodedFrame(frame, info.times[frame], image) for frame, image in enumerate(frames)]
        pair = _ground_truth(info, id_maps), _predict(tracker, info, decoded)
        pairs.append(pair)
        middle = len(frames) // 2
        blank = np.zeros_like(frames[middle])  # the logs lie in the model's folder, which may be passed on
        images.append(np.hstack([draw(blank, next(tracks.frames(middle))) for tracks in pair]))
    return score(pairs, ["jf"]).overall.get("J&F_in_view", 0.0), images


def _clip_around_first_object(video: CachedVideo) -> range:
    centre = sum(video.extents[0]) // 2
    start = max(min(centre - _FRAMES_PER_VIDEO // 2, video.num_frames - _FRAMES_PER_VIDEO), 0)
    return range(start, min(start + _FRAMES_PER_VIDEO, video.num_frames))


def _ground_truth(video: VideoInfo, id_maps: Sequence[np.ndarray]) -> Tracks:
    builders = {id: TrackBuilder(id, {NO_CLASS: 1.0}) for id in np.setdiff1d(id_maps, 0).tolist()}
    for frame, ids in enumerate(id_maps):
        for id in np.setdiff1d(ids, 0).tolist():
            builders[id].add(frame, Mask.from_array(ids == id).encode())
    ignored = builders.pop(-1).masks.items() if -1 in builders else ()
    return build_tracks(video, [NO_CLASS], builders.values(), ignored)


def _predict(tracker: HevisTracker, video: VideoInfo, frames: Sequence[DecodedFrame]) -> Tracks:
    builders = []
    tracklets, _ = tracker.track(Window(frames, 0, None), None, lambda: None)
    for id, observations in finished(tracklets).items():
        scores = [each.class_scores for each in observations if each.class_scores is not None]
        label = tracker.labels[np.sum(scores, 0).argmax()]
        builders.append(TrackBuilder(id + 1, {label: 1.0}, {s.frame: s.mask.encode() for s in observations}))
    return build_tracks(video, tracker.labels, builders)
