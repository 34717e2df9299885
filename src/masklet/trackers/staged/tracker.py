"""The staged method on one window: forwards through its keyframes, back from each arrival, then between."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from masklet.models import Detector, Segmenter
from masklet.settings import PRESETS, Preset, Settings
from masklet.structures.frames import Window
from masklet.structures.tracklets import TrackerState, Tracklets
from masklet.trackers.staged.association import KeyframeAssociator
from masklet.trackers.staged.interpolation import MaskInterpolator
from masklet.trackers.staged.keyframes import KeyframeScheduler
from masklet.trackers.staged.matching import ActiveTrack
from masklet.trackers.staged.motion import WindowMotion


class StagedTracker:
    """Runs the detector and the segmenter on keyframes, which `preset` says how to choose."""

    def __init__(
        self, detector: Detector, segmenter: Segmenter, preset: Preset = PRESETS[Settings.preset]
    ) -> None:
        self._detector = detector
        self._segmenter = segmenter
        self._preset = preset
        self.identity = f"{detector.identity}, {segmenter.identity}, {preset}"

    @property
    def labels(self) -> Sequence[str]:
        return self._detector.labels

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        """Track one window. A shot's first frame is a keyframe, and so is every window's last."""
        motion = WindowMotion(window, self._preset.flow_pixels)
        tracks = [ActiveTrack.from_json(f) for f in state["tracks"]] if state and window.before else []
        associator = KeyframeAssociator(
            self._segmenter, motion, window, tracks, state["next_tracklet"] if state else 0
        )
        with ThreadPoolExecutor(1) as ahead:  # the detector uses the cores that the steps leave idle
            self._forwards(
                associator, motion, KeyframeScheduler(self._detector, motion, self._preset, ahead), advance
            )
        associator.trace_back()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            fill = MaskInterpolator(self._segmenter, motion, associator, self._preset).fill
            list(pool.map(fill, associator.keyframes, associator.keyframes[1:]))
        state = {
            "next_tracklet": associator.next_tracklet,
            "tracks": [f.to_json() for f in associator.tracks],
        }
        return associator.tracklets(), state

    def _forwards(
        self,
        associator: KeyframeAssociator,
        motion: WindowMotion,
        scheduler: KeyframeScheduler,
        advance: Callable[[], None],
    ) -> None:
        """Aim for a distant keyframe, and halve the way there while something unexplained lies on it."""
        if not associator.keyframes:
            associator.step(start := min(motion.frames), scheduler.detections(start), [])
            advance()
        aims: list[int] = []
        while (here := associator.keyframes[-1]) < max(motion.frames):
            if not aims:
                calm = scheduler.calm_until(here, associator.tracks)
                aims.append(scheduler.furthest(calm))
            scheduler.prepare(aim := aims[-1])
            expected = [track.expected(motion.flow(here, aim)) for track in associator.tracks]
            if scheduler.unexplained(here, aim, associator.tracks, expected):
                aims.append((aim + (calm if here < calm < aim - 2 else here) + 1) // 2)
                continue
            aims.pop()
            if not aims and calm == here:  # in a moving scene, the next aim is known now
                scheduler.prepare(scheduler.furthest(aim))
            associator.step(aim, scheduler.detections(aim), expected)
            for _ in range(aim - here):
                advance()
