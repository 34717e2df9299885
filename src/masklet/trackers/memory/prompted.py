"""Following the objects that the user drew boxes around, by the memory tracker's engine and no detector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from masklet.config import TrackingConfig
from masklet.errors import MaskletError
from masklet.models import VideoSegmenter
from masklet.settings import BoxPrompt
from masklet.structures.boxes import box_size
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation, TrackerState, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.memory.active_track import ActiveTrack
from masklet.trackers.memory.claims import Claim
from masklet.trackers.memory.engine import FrameEngine

_OVERLAP_PENALTY = 3  # the user meant another object with each box, so a mask should differ from the rest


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
            for id, mask in sorted(_smaller_on_top(shown).items()):
                observation = Observation(frame.index, mask, shown[id].quality, Origin.FOLLOWED)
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
        kinds = np.eye(1 + len(self._prompts), dtype=np.float32)  # objects of one kind are rivals
        new = [ActiveTrack.expected_in(frame, id, box, kinds[0]) for id, box in boxes.items()]
        claims = engine.recall(tracks)
        choices = engine.candidates(new, np.array(list(boxes.values())))
        for candidates in sorted(choices, key=lambda candidates: -box_size(candidates[0].box).prod()):
            claim = max(candidates, key=lambda each: each.score - _OVERLAP_PENALTY * _taken(each, claims))
            if any(_is_nested(claim.mask, other.mask) for other in claims):
                claim = replace(claim, track=replace(claim.track, class_scores=kinds[1 + claim.track.id]))
            claims.append(claim)
        shown = {track.id: track for track in engine.commit(claims)}
        for id in boxes.keys() - shown.keys():
            raise MaskletError(f"the segmenter finds no object in the box {self._prompts[id]}")
        return shown


def _taken(claim: Claim, others: Sequence[Claim]) -> float:
    """Return the largest IoU of a claim with another."""
    return max((claim.mask.iou(other.mask) for other in others), default=0)


def _smaller_on_top(tracks: Mapping[int, ActiveTrack]) -> dict[int, Mask]:
    """Return the tracks' masks by id, with each shared pixel left to the smaller object."""
    masks: dict[int, Mask] = {}
    for id, track in sorted(tracks.items(), key=lambda item: item[1].mask.area):
        if (mask := reduce(Mask.without, masks.values(), track.mask)).area:
            masks[id] = mask
    return masks


def _is_nested(mask: Mask, other: Mask) -> bool:
    """Return whether most of one mask lies in the other, as a rucksack's does in its wearer's."""
    return 2 * mask.intersection(other) > min(mask.area, other.area)
