"""Choosing among the candidate masks that a segmenter gives for a box."""

from collections.abc import Sequence

import numpy as np

from masklet.models.protocols import MaskCandidate
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_ious
from masklet.structures.masks import Mask

MIN_AREA = 16
"""The fewest pixels that a mask of an object has."""


def mask_boxes(masks: Sequence[Mask]) -> FloatArray:
    """Return the masks' boxes, of shape (n, 4)."""
    return np.array([mask.box for mask in masks], np.float32).reshape(-1, 4)


def score_candidates(candidates: Sequence[MaskCandidate], box: FloatArray) -> FloatArray:
    """Score each candidate by its predicted IoU, and by how well it fills the box."""
    fits = box_ious(mask_boxes([mask for mask, _ in candidates]), box[None])[:, 0]
    return fits + [iou for _, iou in candidates] + 0.1 * (np.arange(len(fits)) == 0)
