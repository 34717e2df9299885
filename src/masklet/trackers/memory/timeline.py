"""The tracks of a window frame by frame, and filling in the frames that the forward pass left open."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from masklet.config import TrackingConfig
from masklet.models import VideoSegmenter
from masklet.models.candidates import MIN_AREA
from masklet.structures.frames import frame_stride
from masklet.trackers.changes import ChangeDetector
from masklet.trackers.memory.active_track import ActiveTrack
from masklet.trackers.memory.engine import FrameEngine
from masklet.trackers.propagation import masks_between

_SETTLED_IOU = 0.8  # a mask that has just changed more than this may not be done changing


class Stretch(NamedTuple):
    """The frames between two others, in which some tracks have not been looked for."""

    first: int
    last: int
    ids: Set[int]


class Timeline:
    """`present` holds the tracks that show in each frame, by the frame's index and then by id."""

    def __init__(self, segmenter: VideoSegmenter, changes: ChangeDetector, config: TrackingConfig) -> None:
        self.present: dict[int, dict[int, ActiveTrack]] = defaultdict(dict)
        self._segmenter = segmenter
        self._changes = changes
        self._config = config
        self._stride = frame_stride(list(changes.frames.values()))
        self._tried: set[tuple[int, int, int]] = set()  # an id, its last frame, and where it was sought

    def add(self, index: int, tracks: Iterable[ActiveTrack]) -> None:
        self.present[index] |= {track.id: track for track in tracks}

    def remove(self, ids: Set[int]) -> None:
        for index, tracks in self.present.items():
            self.present[index] = {id: track for id, track in tracks.items() if id not in ids}

    def split_by_stillness(
        self, tracks: Sequence[ActiveTrack], index: int
    ) -> tuple[list[ActiveTrack], list[ActiveTrack]]:
        """Return the tracks whose pixels are in a frame as they were, as they are there, and the others."""
        still, moved, time = [], [], self._changes.frames[index].time
        for track in tracks:
            is_settled = not track.is_hidden and track.motion.fit >= _SETTLED_IOU
            if is_settled and self._changes.is_still(track.frame, index, track.mask):
                still.append(replace(track, motion=replace(track.motion, time=time, velocity=np.zeros(2))))
            else:
                moved.append(track)
        return still, moved

    def engine(self, index: int, still: Sequence[ActiveTrack]) -> FrameEngine:
        """Return an engine for a frame, in which the masks so far and those of `still` tracks are settled."""
        settled = [*self.present[index].values(), *still]
        return FrameEngine(self._segmenter, self._changes.frames[index], self._config, settled)

    def trace(self, tracks: Sequence[ActiveTrack], index: int) -> list[ActiveTrack]:
        """Look for tracks in an earlier or a later frame, and add and return those that are found.

        A doubtful one is not worth the work.
        """
        likely = [track for track in tracks if track.score >= self._config.min_traced_score]
        still, moved = self.split_by_stillness(likely, index)
        engine = self.engine(index, still)
        self.add(index, found := still + engine.commit(engine.recall(moved)))
        self._tried |= {(track.id, track.frame, index) for track in moved}
        return found

    def extend(self, indices: Iterable[int], ignored: Set[int]) -> None:
        """Follow each track on through consecutive frames from where it breaks off, until it is lost.

        An object that outran its prediction over several frames can often be followed one frame at a time.
        """
        for source, target in pairwise(indices):
            ends = [
                track
                for id, track in self.present[source].items()
                if id not in self.present[target] and id not in ignored
                if track.frame == source and (id, source, target) not in self._tried
            ]
            self.trace(ends, target)

    def fill(self, stretches: Sequence[Stretch]) -> None:
        """Fill some stretches in turn. Other threads may fill other frames meanwhile."""
        for stretch in stretches:
            self._fill(*stretch)

    def _fill(self, first: int, last: int, ids: Set[int]) -> None:
        """Fill the frames between two others.

        Masks are propagated from both sides. An object that the sides disagree on, or that only one of them
        has, is recalled in the middle frame, and then each half is filled.
        """
        if last - first < 2:
            return
        before, after = self.present[first], self.present[last]
        middle = (first + last) // 2
        propagated, sought = {}, []
        for id in sorted(ids):
            if id in before and id in after:
                ends = before[id].mask, after[id].mask
                propagated[id], disagreement = masks_between(self._changes, first, last, ends, self._config)
                importance = before[id].score * after[id].score
                if (
                    importance * disagreement * (last - first) / self._stride
                    > self._config.max_disagreement_frames
                ):
                    sought.append(_between(before[id], after[id]))
            elif track := before.get(id) or after.get(id):
                sought.append(track)
        found = {track.id for track in self.trace(sought, middle)}
        for id in propagated.keys() - found:
            quality = min(before[id].quality, after[id].quality)
            for index, mask in enumerate(propagated[id], first + 1):
                if mask.area >= MIN_AREA:
                    self.add(index, [replace(before[id], mask=mask, quality=quality)])
        if unfilled := (ids - propagated.keys()) | found:
            self._fill(first, middle, unfilled)
            self._fill(middle, last, unfilled)


def _between(early: ActiveTrack, late: ActiveTrack) -> ActiveTrack:
    """Return a track with the memories of both ends of a stretch, on its way from one to the other."""
    velocity = (late.motion.centre - early.motion.centre) / ((late.motion.time - early.motion.time) or 1)
    motion = replace(early.motion, size=(early.motion.size + late.motion.size) / 2, velocity=velocity)
    return replace(
        early, is_anchored=False, motion=motion, memories=(late.latest_memory, early.latest_memory)
    )
