"""Choosing among the candidate masks that a segmenter gives for a box."""

from collections.abc import Sequence

import numpy as np

from masklet.models.protocols import MaskCandidate, Segmenter
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_ious
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask

MIN_AREA = 16
"""The fewest pixels that a mask of an object has."""


def mask_boxes(masks: Sequence[Mask]) -> FloatArray:
    """Return the masks' boxes, of shape (n, 4)."""
    return np.array([mask.box for mask in masks], np.float32).reshape(-1, 4)


def best_masks(segmenter: Segmenter, image: RgbImage, boxes: FloatArray) -> list[Mask]:
    """Return a mask for each of (n, 4) boxes."""
    if not len(boxes):
        return []
    segmented = zip(segmenter.encode(image, boxes).segment(boxes), boxes, strict=True)
    return [candidates[best_candidate(candidates, box)].mask for candidates, box in segmented]


def best_candidate(candidates: Sequence[MaskCandidate], box: FloatArray) -> int:
    """Return the index of the candidate with the highest sum of predicted IoU and fit to the box."""
    fits = box_ious(mask_boxes([mask for mask, _ in candidates]), box[None])[:, 0]
    return int(np.argmax(fits + [iou for _, iou in candidates]))
