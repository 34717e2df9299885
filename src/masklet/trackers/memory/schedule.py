"""Choosing a window's keyframes, and those of them that the detector sees."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from masklet.config import TrackingConfig
from masklet.models.protocols import SavedDetections
from masklet.structures.boxes import box_ious
from masklet.structures.frames import Window
from masklet.trackers.changes import ChangeDetector
from masklet.trackers.memory.active_track import ActiveTrack


def plan_keyframes(window: Window, changes: ChangeDetector, config: TrackingConfig) -> dict[int, bool]:
    """Return whether the detector is due on each keyframe, by index.

    It sees a shot's first frame and every window's last, and is evenly spaced between them. Where a gap is
    allowed between keyframes, the frames in which nothing changes are passed over.
    """
    frames, end = changes.frames, window.frames[-1].index
    here = min(frames)
    plan = {} if window.before else {here: True}
    while here < end:
        frame_rate = (end - here) / max(frames[end].time - frames[here].time, 1e-9)
        keyframe_gap, detection_gap = _gaps(frame_rate, config)
        calm = changes.calm_until(here) if config.keyframe_gap_seconds else here
        if calm - here >= detection_gap:
            plan[here := calm] = calm == end
            continue
        length = math.ceil((end - here) / math.ceil((end - here) / detection_gap))
        steps = np.linspace(here, here := here + length, math.ceil(length / keyframe_gap) + 1)
        plan |= {index: index == here for index in np.rint(steps[1:]).astype(int).tolist()}
    return plan


def plan_around_entries(window: Window, saved: SavedDetections, config: TrackingConfig) -> dict[int, bool]:
    """Return the same for detections that were made beforehand, perhaps of only some frames.

    The first and the last frame that have an entry are due, and others between them a gap apart. Longer
    stretches are bridged by keyframes that are not due.
    """
    frames, before = window.frames, window.frames[0].index - 1
    start = window.before or frames[0]
    frame_rate = (frames[-1].index - start.index) / max(frames[-1].time - start.time, 1e-9)
    keyframe_gap, detection_gap = _gaps(frame_rate, config)
    entries = [frame.index for frame in frames if saved.has_entry(frame)]
    due = [before]
    for index in entries:
        continues = window.before and saved.has_entry(window.before)
        if index - due[-1] >= detection_gap or index == entries[-1] or (due == [before] and not continues):
            due.append(index)
    plan: dict[int, bool] = {}
    for first, last in pairwise(sorted({*due, frames[-1].index})):
        steps = np.linspace(first, last, max(round((last - first) / keyframe_gap), 1) + 1)
        plan |= {index: index in due for index in np.rint(steps[1:]).astype(int).tolist()}
    return plan


def _gaps(frame_rate: float, config: TrackingConfig) -> tuple[int, int]:
    """Return the frames between two keyframes, and between two passes of the detector."""
    seconds = config.keyframe_gap_seconds, config.detection_gap_seconds
    return max(round(seconds[0] * frame_rate), 1), max(round(seconds[1] * frame_rate), 1)


def can_coast(tracks: Sequence[ActiveTrack], time: float, config: TrackingConfig) -> set[int]:
    """Return the ids of the tracks that need no keyframe between two passes of the detector.

    Such a track moves as predicted, and no other could take its place meanwhile: none of its kind is in its
    search region, and no other has about its box.
    """
    regions = np.reshape([track.search_region(time, config) for track in tracks], (-1, 4))
    boxes = np.reshape([track.motion.predict(time) for track in tracks], (-1, 4))
    is_rival = box_ious(boxes, boxes) > config.match_iou
    for i, j in np.argwhere(box_ious(regions, boxes) > 0):
        is_rival[i, j] |= tracks[i].is_kin(tracks[j])
    return {
        track.id
        for track, rivals in zip(tracks, is_rival.sum(axis=1) - 1, strict=True)
        if not rivals
        and not track.is_hidden
        and track.motion.is_measured
        and track.motion.fit > config.min_coasting_iou
    }
