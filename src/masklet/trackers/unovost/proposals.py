"""One frame's proposals: from the detector's boxes to masks, and through mask NMS to one for each object."""

from collections.abc import Iterable

from masklet.models import Segmenter
from masklet.models.candidates import MIN_AREA, best_masks
from masklet.structures.detections import Detections
from masklet.structures.frames import DecodedFrame
from masklet.structures.tracklets import Observation

MIN_SCORE = 0.1
NMS_IOU = 0.2


def propose(frame: DecodedFrame, found: Detections, segmenter: Segmenter) -> list[Observation]:
    """Give each detection a mask, as the paper's Box2Seg does, and suppress those that overlap."""
    found = found[found.confidences >= MIN_SCORE]
    masks = found.masks or best_masks(segmenter, frame.image, found.boxes)
    return mask_nms(
        Observation(frame.index, mask, float(confidence), class_scores=class_scores)
        for mask, confidence, class_scores in zip(masks, found.confidences, found.class_scores, strict=True)
    )


def mask_nms(proposals: Iterable[Observation]) -> list[Observation]:
    """Apply mask non-maximum suppression (NMS), whatever the class, to proposals with the best first."""
    kept: list[Observation] = []
    for proposal in proposals:
        if proposal.mask.area >= MIN_AREA and all(proposal.mask.iou(each.mask) < NMS_IOU for each in kept):
            kept.append(proposal)
    return kept
