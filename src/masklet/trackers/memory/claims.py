"""The masks that tracks would take in one frame, and the rules by which they give way to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from masklet.models import MaskLogits, VideoEmbedding
from masklet.models.candidates import MIN_AREA, mask_boxes
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_centre, box_iou, box_ious, box_size
from masklet.structures.masks import Mask
from masklet.trackers.memory.active_track import ActiveTrack

_EXPECTED_BOX_WEIGHT = 0.3  # in a claim's score, beside 1 for a box that was detected
_FILL_WEIGHT = 0.8
_FIT_LOGITS = 10  # what a perfect fit to its box is worth to a claim, at a pixel that another claims too


@dataclass(frozen=True)
class Claim:
    """The mask that a track would take in a frame, if no other has a better right to it."""

    track: ActiveTrack
    window: VideoEmbedding
    logits: MaskLogits
    box: FloatArray
    """Where the object was expected."""
    is_prompted: bool = False
    """Whether the detector or the user gave that box, rather than the track's motion."""
    given_mask: Mask | None = None

    @cached_property
    def mask(self) -> Mask:
        return self.given_mask or self.logits.to_mask(self.track.mask.frame_shape)

    @cached_property
    def quality(self) -> float:
        """How sure the segmenter is of the mask, from 0 to 1."""
        return (min(max(self.logits.iou, 0), 1) + self.logits.stability) / 2

    @cached_property
    def fit(self) -> float:
        """The IoU of the mask's box with `box`."""
        return box_iou(self.logits.box, self.box)

    @property
    def continuity(self) -> float:
        """How well it continues the track in place and in area, from 0 to 1, however it has turned."""
        distance = (
            np.linalg.norm(box_centre(self.logits.box) - box_centre(self.box)) / box_size(self.box).max()
        )
        smaller, larger = sorted([self.logits.area, self.track.mask.area])
        return max(1 - float(distance), 0) * smaller / larger

    @property
    def score(self) -> float:
        """Ranks the candidates for one object. Of two good ones, the whole beats a part."""
        fill = min(self.logits.area / float(box_size(self.box).prod()), 1)
        fit_weight = 1 if self.is_prompted else _EXPECTED_BOX_WEIGHT
        # Later on, what would fill its box better is more often a neighbour than a part of its own.
        fill_weight = _FILL_WEIGHT / 2 if self.track.memories else _FILL_WEIGHT
        return self.quality + fit_weight * self.fit + fill_weight * fill

    def redrawn(self, mask: Mask) -> "Claim":
        """Return the claim with a mask that the detector gave in the place of the segmenter's."""
        return replace(self, logits=self.logits.redrawn(mask), is_prompted=True, given_mask=mask)


def without_duplicates(
    claims: Sequence[Claim], settled: Sequence[ActiveTrack], overlap: float
) -> list[Claim]:
    """Drop each claim on an object that a settled track or a better claim has.

    That is one with an IoU above `overlap` with another, or with that share covered by others of its kind. A
    new or returning object must have that share to itself.
    """
    kept: list[Claim] = []
    taken = [(track, track.mask) for track in settled]
    for claim in sorted(claims, key=_precedence, reverse=True):
        track, mask = claim.track, claim.mask
        covered = sum(mask.intersection(other) for owner, other in taken if track.is_kin(owner))
        limit = overlap if track.memories and not track.is_hidden else 1 - overlap
        is_repeat = any(mask.iou(other) > overlap for _, other in taken)
        if mask.area >= MIN_AREA and covered <= limit * mask.area and not is_repeat:
            kept.append(claim)
            taken.append((track, mask))
    return kept


def _precedence(claim: Claim) -> tuple[bool, bool, float]:
    track = claim.track
    return bool(track.memories), not track.is_hidden, claim.quality + claim.fit + track.confidence


def uncontested(
    claim: Claim, claims: Sequence[Claim], settled: Sequence[ActiveTrack]
) -> tuple[MaskLogits, Mask]:
    """Return what is left of a claim once each pixel has gone to the object that is surest of it.

    Things of different kinds may share pixels, as a rucksack and the person who wears it do.
    """
    rivals = [(other.logits, _FIT_LOGITS * (other.fit - claim.fit)) for other in _rivals(claim, claims)]
    logits = claim.logits.yielding_to(rivals)
    mask = claim.mask if logits is claim.logits else logits.to_mask(claim.mask.frame_shape)
    for track in filter(claim.track.is_kin, settled):
        mask = mask.without(track.mask)
    return logits, mask


def is_isolated(claim: Claim, claims: Sequence[Claim], settled: Sequence[ActiveTrack]) -> bool:
    """Return whether a claim's box touches no other of its kind, so that its mask is surely all its own."""
    others = [other.mask for other in _rivals(claim, claims)]
    others += [track.mask for track in filter(claim.track.is_kin, settled)]
    return not box_ious(mask_boxes([claim.mask]), mask_boxes(others)).any()


def _rivals(claim: Claim, claims: Sequence[Claim]) -> list[Claim]:
    return [other for other in claims if other is not claim and claim.track.is_kin(other.track)]
