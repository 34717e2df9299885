"""The frames between two keyframes: masks are propagated there, and segmented anew where that fails."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from masklet.models import ImageEmbedding, Segmenter
from masklet.settings import Preset
from masklet.structures.boxes import box_ious
from masklet.structures.masks import Mask
from masklet.trackers.staged.association import KeyframeAssociator
from masklet.trackers.staged.matching import SMALL, ActiveTrack
from masklet.trackers.staged.motion import WindowMotion
from masklet.trackers.staged.propagation import propagate_mask
from masklet.trackers.staged.proposals import SURE, main_boxes, remainder, segment

_HARMLESS = 0.1  # a disagreement between the two sides that propagation makes up for

_Ends = Mapping[int, tuple[ActiveTrack, ActiveTrack]]
"""By tracklet: the object in the first frame of a stretch, and in the last."""


class MaskInterpolator:
    """Gives each tracklet its masks in the frames that are not keyframes."""

    def __init__(
        self, segmenter: Segmenter, motion: WindowMotion, associator: KeyframeAssociator, preset: Preset
    ) -> None:
        self._segmenter = segmenter
        self._motion = motion
        self._associator = associator
        self._preset = preset

    def fill(self, first: int, last: int) -> None:
        """Fill the frames between two keyframes. Several threads may each fill a stretch."""
        before, after = self._associator.present[first], self._associator.present[last]
        self._bridge(first, last, {id: (before[id], after[id]) for id in before if id in after})
        for id in sorted(before.keys() - after.keys()):
            self._spread(before[id], range(first, last))
        for id in sorted(after.keys() - before.keys()):
            self._spread(after[id], range(last, first, -1))

    def _bridge(self, first: int, last: int, ends: _Ends) -> None:
        """Propagate from both sides, and segment the objects that they disagree on in the middle frame."""
        if last - first < 2:
            return
        frames = [self._motion.frames[index] for index in range(first, last + 1)]
        propagated, needs = {}, {}
        for id, (early, late) in ends.items():
            if late.mask is early.mask and all(
                self._motion.is_still(first, s.index, early.mask) for s in frames
            ):
                propagated[id], disagreement = [early.mask] * (last - first - 1), 0.0
            else:
                propagated[id], disagreement = propagate_mask(
                    frames, early.mask, late.mask, self._preset.propagation_pixels
                )
            needs[id] = (disagreement - _HARMLESS) * (last - first) * _importance(early, late)
        middle, offset = (first + last) // 2, (last - first) // 2 - 1
        disputed = []
        if max(needs.values(), default=0) > self._preset.patience:
            disputed = [id for id in ends if needs[id] > self._preset.patience / 2]
        for id in sorted(ends.keys() - disputed):
            for index, mask in enumerate(propagated[id], first + 1):
                if mask.area:
                    self._associator.propagate(index, _at(*ends[id], mask))
        if not disputed:
            return

        # An object that both sides lose is looked for where it was.
        guesses = {
            id: propagated[id][offset] if propagated[id][offset].area else ends[id][0].mask for id in disputed
        }
        embedding = self._segmenter.encode(
            self._motion.frames[middle].image, main_boxes(list(guesses.values()))
        )
        found = {id: _at(*ends[id], _redrawn(embedding, guess)) for id, guess in guesses.items()}
        for track in found.values():
            self._associator.propagate(middle, track)
        self._bridge(first, middle, {id: (ends[id][0], found[id]) for id in disputed})
        self._bridge(middle, last, {id: (found[id], ends[id][1]) for id in disputed})

    def _spread(self, track: ActiveTrack, frames: range) -> None:
        """Propagate from one side, as long as the object keeps its colours and no other has its place."""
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
    """Return 1 for a sure object of some size, and less for a speck, which segmenting would not improve."""
    return min(max(early.side, late.side) / SMALL, 1) * max(early.confidence, late.confidence) ** 2


def _redrawn(embedding: ImageEmbedding, guess: Mask) -> Mask:
    """The segmenter's mask from the guess's box, then from its own if that differs, unless it strays."""
    prompt = main_boxes([guess])
    (mask,) = segment(embedding, prompt, [guess])
    if mask.area and box_ious(prompt, own := main_boxes([mask]))[0, 0] < 0.9:
        (mask,) = segment(embedding, own, [guess])
    return mask if mask.iou(guess) > 0.3 else guess
