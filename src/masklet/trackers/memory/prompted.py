"""Following the objects that the user drew boxes around, by the memory tracker's engine and no detector."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from masklet.config import TrackingConfig
from masklet.errors import MaskletError
from masklet.models import VideoSegmenter
from masklet.settings import BoxPrompt
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.memory.active_track import ActiveTrack
from masklet.trackers.memory.engine import FrameEngine

_ONE_KIND = np.ones(1, np.float32)  # so that no two objects share a pixel


class PromptedTracker:
    """A `Tracker` in which the nth prompt's object is tracklet n, from the prompt's frame on.

    Every frame is a keyframe, and no object is ever given up. Its windows may also run backwards in time.
    """

    def __init__(
        self, segmenter: VideoSegmenter, prompts: Sequence[BoxPrompt], config: TrackingConfig
    ) -> None:
        self._segmenter = segmenter
        self._prompts = prompts
        self._config = config
        self.labels = list(dict.fromkeys(prompt.label for prompt in prompts))
        self.identity = f"{segmenter.identity}, {config}, {', '.join(map(str, prompts))}"

    def track(
        self, window: Window, state: TrackerState | None, advance: Callable[[], None]
    ) -> tuple[Tracklets, TrackerState]:
        tracks = list(map(ActiveTrack.from_json, state["tracks"])) if state else []
        tracklets: Tracklets = {}
        for frame in window.frames:
            shown = self._step(frame, tracks)
            for id, track in sorted(shown.items()):
                observation = Observation(frame.index, track.mask, track.quality, Origin.FOLLOWED)
                tracklets.setdefault(id, []).append(observation)
            hidden = [replace(track, is_hidden=True) for track in tracks if track.id not in shown]
            tracks = sorted([*shown.values(), *hidden], key=lambda track: track.id)
            advance()
        return tracklets, {"tracks": [track.to_json() for track in tracks]}

    def _step(self, frame: DecodedFrame, tracks: Sequence[ActiveTrack]) -> dict[int, ActiveTrack]:
        """Return the objects that show in a frame, by id: those that are recalled, and those boxed on it."""
        engine = FrameEngine(self._segmenter, frame, self._config)
        boxes = {
            id: np.tile(frame.stretch, 2) * prompt.box
            for id, prompt in enumerate(self._prompts)
            if prompt.frame == frame.number
        }
        new = [ActiveTrack.expected_in(frame, id, box, _ONE_KIND) for id, box in boxes.items()]
        claims = engine.recall(tracks)
        claims += engine.prompt(new, np.array(list(boxes.values())))
        shown = {track.id: track for track in engine.commit(claims)}
        for id in boxes.keys() - shown.keys():
            raise MaskletError(f"the segmenter finds no object of its own in the box {self._prompts[id]}")
        return shown
