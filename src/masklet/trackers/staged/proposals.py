"""One frame's proposals: from the detector's boxes to masks, and through mask NMS to one for each object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from masklet.errors import MaskletError
from masklet.models import ImageEmbedding, MaskCandidate
from masklet.models.candidates import MIN_AREA, mask_boxes, score_candidates
from masklet.settings import MAX_IN_FRAME
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_ious, repeated_boxes
from masklet.structures.detections import STRONG, Detections
from masklet.structures.masks import Mask

SURE = 0.8
"""A detection this confident is worth more keyframes."""
WEAK = 0.06
"""One this confident may only continue a tracklet."""


@dataclass(frozen=True)
class Proposal:
    mask: Mask
    confidence: float
    class_scores: FloatArray


def same_kind(scores: FloatArray, others: FloatArray) -> bool:
    """Whether the detector takes two things for the same class, more or less."""
    return bool(np.minimum(scores / scores.sum(), others / others.sum()).sum() > 0.25)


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
    repeats = repeated_boxes(found.boxes, 0.85)
    if (count := np.count_nonzero(~repeats)) > MAX_IN_FRAME:
        raise MaskletError(f"a frame shows {count} objects, above the limit of {MAX_IN_FRAME}")
    return found[np.flatnonzero(~repeats)]


def segment(embedding: ImageEmbedding, boxes: FloatArray, expected: Sequence[Mask]) -> list[Mask]:
    return [
        _best(candidates, box, expected)
        for box, candidates in zip(boxes, embedding.segment(boxes), strict=True)
    ]


def _best(candidates: Sequence[MaskCandidate], box: FloatArray, expected: Sequence[Mask]) -> Mask:
    """Of the segmenter's candidates of a box, the one that best fills it and agrees with the last frame.

    To lose a part of the object counts for more than to gain one.
    """
    masks, scores = [mask for mask, _ in candidates], score_candidates(candidates, box)
    overlaps = box_ious(mask_boxes(expected), box[None])[:, 0]
    if overlaps.max(initial=0) > 0.4:
        before = expected[int(overlaps.argmax())]
        scores += [0.5 * mask.iou(before) + 0.6 * mask.intersection(before) / before.area for mask in masks]
    return masks[scores.argmax()]


def propose(found: Detections, masks: Sequence[Mask], expected: Sequence[Mask]) -> list[Proposal]:
    """Make a frame's proposals. A mask that was expected has first claim on its pixels."""
    proposals = list(map(Proposal, masks, found.confidences.tolist(), found.class_scores))
    proposals.sort(key=lambda p: -p.confidence - 0.2 * max(map(p.mask.iou, expected), default=0))
    return mask_nms(proposals)


def mask_nms(proposals: Sequence[Proposal]) -> list[Proposal]:
    """Apply mask non-maximum suppression (NMS) to proposals that are sorted with the best first.

    The 2019 winner drops any mask with an IoU of 0.2, which takes a partly hidden neighbour too. Here a
    mask only gives up the pixels that it shares, and goes if little is left of it.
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
