"""The frames between two keyframes: masks are carried there, and segmented anew where that is in doubt."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from masklet.models import Segmenter, View
from masklet.settings import Preset
from masklet.structures.boxes import box_ious
from masklet.structures.masks import Mask
from masklet.trackers.staged.association import KeyframeAssociator
from masklet.trackers.staged.matching import SMALL, ActiveTrack
from masklet.trackers.staged.motion import WindowMotion
from masklet.trackers.staged.propagation import propagate_mask
from masklet.trackers.staged.proposals import SURE, main_boxes, remainder, segment

_HARMLESS = 0.1  # a disagreement between the two sides that carrying makes up for

_Ends = Mapping[int, tuple[ActiveTrack, ActiveTrack]]
"""By tracklet: the object in the first frame of a stretch, and in the last."""


class MaskInterpolator:
    def __init__(
        self, segmenter: Segmenter, motion: WindowMotion, associator: KeyframeAssociator, preset: Preset
    ) -> None:
        self._segmenter = segmenter
        self._motion = motion
        self._associator = associator
        self._preset = preset

    def fill(self, first: int, last: int) -> None:
        """Touches only the frames between the two, so that several stretches can be filled at once."""
        before, after = self._associator.present[first], self._associator.present[last]
        self._bridge(first, last, {id: (before[id], after[id]) for id in before if id in after})
        for id in sorted(before.keys() - after.keys()):
            self._spread(before[id], range(first, last))
        for id in sorted(after.keys() - before.keys()):
            self._spread(after[id], range(last, first, -1))

    def _bridge(self, first: int, last: int, ends: _Ends) -> None:
        """Carry from both sides. The objects that the sides disagree on share a look at the middle frame."""
        if last - first < 2:
            return
        frames = [self._motion.frames[index] for index in range(first, last + 1)]
        carried, needs = {}, {}
        for id, (early, late) in ends.items():
            if late.mask is early.mask and all(
                self._motion.is_still(first, s.index, early.mask) for s in frames
            ):
                carried[id], doubt = [early.mask] * (last - first - 1), 0.0
            else:
                carried[id], doubt = propagate_mask(frames, early.mask, late.mask, self._preset.carry_pixels)
            needs[id] = (doubt - _HARMLESS) * (last - first) * _importance(early, late)
        middle, offset = (first + last) // 2, (last - first) // 2 - 1
        doubted = []
        if max(needs.values(), default=0) > self._preset.patience:
            doubted = [id for id in ends if needs[id] > self._preset.patience / 2]
        for id in sorted(ends.keys() - doubted):
            for index, mask in enumerate(carried[id], first + 1):
                if mask.area:
                    self._associator.propagate(index, _at(*ends[id], mask))
        if not doubted:
            return

        # An object that both sides lose is looked for where it was.
        guesses = {
            id: carried[id][offset] if carried[id][offset].area else ends[id][0].mask for id in doubted
        }
        embedding = self._segmenter.look(
            self._motion.frames[middle].image, main_boxes(list(guesses.values()))
        )
        found = {id: _at(*ends[id], _redrawn(embedding, guess)) for id, guess in guesses.items()}
        for track in found.values():
            self._associator.propagate(middle, track)
        self._bridge(first, middle, {id: (ends[id][0], found[id]) for id in doubted})
        self._bridge(middle, last, {id: (found[id], ends[id][1]) for id in doubted})

    def _spread(self, track: ActiveTrack, frames: range) -> None:
        """Carry from one side, as long as the object keeps its colours and no other has its place."""
        if track.confidence < SURE:
            return
        least = 0.2 * track.mask.area
        for source, index in pairwise(frames):
            warped = self._motion.flow(source, index).warp(track.mask)
            mask = remainder(warped, track.class_scores, self._associator.proposals(index))
            if not mask or mask.area < least or not track.has_colours(self._motion.frames[index].image, mask):
                return
            self._associator.propagate(index, track := replace(track, mask=mask))


def _at(early: ActiveTrack, late: ActiveTrack, mask: Mask) -> ActiveTrack:
    return replace(early, mask=mask, confidence=(early.confidence + late.confidence) / 2)


def _importance(early: ActiveTrack, late: ActiveTrack) -> float:
    """1 for a sure object of some size. A speck's mask is as much in doubt after a look as before."""
    return min(max(early.side, late.side) / SMALL, 1) * max(early.confidence, late.confidence) ** 2


def _redrawn(embedding: View, guess: Mask) -> Mask:
    """The segmenter's mask from the guess's box, then from its own if that differs, unless it strays."""
    prompt = main_boxes([guess])
    (mask,) = segment(embedding, prompt, [guess])
    if mask.area and box_ious(prompt, own := main_boxes([mask]))[0, 0] < 0.9:
        (mask,) = segment(embedding, own, [guess])
    return mask if mask.iou(guess) > 0.3 else guess
