"""One frame's proposals: from the detector's boxes to masks, one for each object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from masklet.errors import MaskletError
from masklet.models import Detections, View
from masklet.settings import MAX_IN_FRAME
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_ious
from masklet.structures.masks import Mask

SURE = 0.8
"""A detection this confident is worth more keyframes."""
STRONG = 0.5
"""A detection this confident may start a tracklet."""
WEAK = 0.06
"""One this confident may only continue a tracklet."""
MIN_AREA = 16


@dataclass(frozen=True)
class Proposal:
    mask: Mask
    confidence: float
    class_scores: FloatArray


def same_kind(scores: FloatArray, others: FloatArray) -> bool:
    """Whether the detector takes two things for the same class, more or less."""
    return bool(np.minimum(scores / scores.sum(), others / others.sum()).sum() > 0.25)


def mask_boxes(masks: Sequence[Mask]) -> FloatArray:
    return np.array([mask.box for mask in masks], np.float32).reshape(-1, 4)


def main_boxes(masks: Sequence[Mask]) -> FloatArray:
    """Without the strays that flow leaves behind, which would stretch a box over another object."""
    return np.array([mask.main_box() for mask in masks], np.float32).reshape(-1, 4)


def choose_boxes(found: Detections, expected: Sequence[Mask]) -> Detections:
    """The boxes worth segmenting: the strong ones, and a weak one for each expected object with none."""
    found = found[found.confidences >= WEAK]
    strong = found.confidences >= STRONG
    chosen = strong.copy()
    for overlaps in box_ious(mask_boxes(expected), found.boxes):
        if overlaps.max(initial=0) > 0.5 and overlaps[strong].max(initial=0) <= 0.5:
            chosen[overlaps.argmax()] = True
    found = found[chosen]
    repeats = np.tril(box_ious(found.boxes, found.boxes) > 0.85, -1).any(1)
    if (count := np.count_nonzero(~repeats)) > MAX_IN_FRAME:
        raise MaskletError(f"a frame shows {count} objects, above the limit of {MAX_IN_FRAME}")
    return found[np.flatnonzero(~repeats)]


def segment(embedding: View, boxes: FloatArray, expected: Sequence[Mask]) -> list[Mask]:
    return [
        _best(readings, box, expected) for box, readings in zip(boxes, embedding.masks(boxes), strict=True)
    ]


def merits(readings: Sequence[tuple[Mask, float]], box: FloatArray) -> FloatArray:
    """How good the segmenter takes each reading of a box to be, and how well it fills the box."""
    fits = box_ious(mask_boxes([mask for mask, _ in readings]), box[None])[:, 0]
    return fits + [iou for _, iou in readings] + 0.1 * (np.arange(len(fits)) == 0)


def _best(readings: Sequence[tuple[Mask, float]], box: FloatArray, expected: Sequence[Mask]) -> Mask:
    """Of the segmenter's readings of a box, the one that best fills it and agrees with the last frame.

    To lose a part of the object counts for more than to gain one.
    """
    masks, merit = [mask for mask, _ in readings], merits(readings, box)
    overlaps = box_ious(mask_boxes(expected), box[None])[:, 0]
    if overlaps.max(initial=0) > 0.4:
        before = expected[int(overlaps.argmax())]
        merit += [0.5 * mask.iou(before) + 0.6 * mask.intersection(before) / before.area for mask in masks]
    return masks[merit.argmax()]


def propose(found: Detections, masks: Sequence[Mask], expected: Sequence[Mask]) -> list[Proposal]:
    """A mask that was expected has first claim on its pixels, ahead of one that has spilled over it."""
    proposals = list(map(Proposal, masks, found.confidences.tolist(), found.scores))
    proposals.sort(key=lambda p: -p.confidence - 0.2 * max(map(p.mask.iou, expected), default=0))
    return mask_nms(proposals)


def mask_nms(proposals: Sequence[Proposal]) -> list[Proposal]:
    """Drop second masks of an object, given the best first.

    The paper drops any mask with an IoU of 0.2, which takes a partly hidden neighbour too. Here a mask
    only gives up the pixels that it shares, and goes if little is left of it.
    """
    kept: list[Proposal] = []
    for proposal in proposals:
        if rest := remainder(proposal.mask, proposal.class_scores, kept):
            kept.append(replace(proposal, mask=rest))
    return kept


def remainder(mask: Mask, class_scores: FloatArray, others: Sequence[Proposal]) -> Mask | None:
    """What the others leave of a mask, unless it repeats them, is a part of one, or is a group of them.

    Things of different kinds may share pixels, as a rucksack and the person who wears it do.
    """
    rest = mask
    for other in others:
        if overlap := mask.iou(other.mask):
            if overlap > 0.6:
                return None
            if same_kind(class_scores, other.class_scores):
                rest = rest.without(other.mask)
    return rest if rest.area >= max(0.45 * mask.area, MIN_AREA) else None
