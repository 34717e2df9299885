"""Masks as annotation files have them: RLE as text or as a list, or polygons. Nothing in them is trusted.

pycocotools hangs or crashes on runs that don't add up, so every mask is checked here first.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from masklet.formats import polygons
from masklet.masks import Rle, run_lengths

log = logging.getLogger(__name__)


class BadMaskError(ValueError):
    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def read(values: Sequence[Any], height: int, width: int, place: str) -> list[Rle | None]:
    """One object's COCO segmentations, with None for an absent or empty one. `place` is for warnings."""
    masks: dict[int, Rle] = {}
    try:
        for frame, value in enumerate(values):
            try:
                if value and (mask := _read(value, height, width, place)):
                    masks[frame] = mask
            except (TypeError, ValueError, OverflowError) as error:
                raise BadMaskError(len(masks), str(error)) from error
        areas = checked_areas(list(masks.values()))
    except BadMaskError as error:
        frame = [*masks, frame][error.position]
        raise ValueError(f"frame {frame}: {error}" if len(values) > 1 else str(error)) from error
    masks = {frame: mask for (frame, mask), area in zip(masks.items(), areas, strict=True) if area}
    return [masks.get(frame) for frame in range(len(values))]


def _read(value: Any, height: int, width: int, place: str) -> Rle | None:
    if isinstance(value, list):
        parts = value if isinstance(value[0], list) else [value]
        usable = [part for part in parts if len(part) >= 6]
        if len(usable) < len(parts):
            log.warning("%s: dropped a polygon with fewer than three points", place)
        return polygons.rasterise(usable, height, width, place)
    if not isinstance(value, dict) or not {"size", "counts"} <= value.keys():
        raise ValueError("a segmentation must be polygons, or an RLE with size and counts")
    if list(value["size"]) != [height, width]:
        raise ValueError(f"the mask's size is {value['size']}, but the frame's is {[height, width]}")
    if isinstance(value["counts"], str):
        return Rle(value["counts"], height, width)
    runs = np.array(value["counts"], np.int64)
    if runs.ndim != 1 or not ((runs >= 0) & (runs <= height * width)).all() or runs.sum() != height * width:
        raise ValueError(f"the mask's run lengths don't add up to {width}×{height}")
    return Rle.from_runs(runs, height, width)


def checked_areas(masks: Sequence[Rle]) -> list[int]:
    """Each mask's area, all at once. Raises `BadMaskError` for the first whose counts are malformed."""
    if not masks:
        return []
    try:
        runs, starts, inside = run_lengths([mask.counts for mask in masks])
    except ValueError as error:
        if len(masks) == 1:
            raise BadMaskError(0, "the mask's counts are not COCO's compressed RLE") from error
        for position, mask in enumerate(masks):
            try:
                checked_areas([mask])
            except BadMaskError as cause:
                raise BadMaskError(position, str(cause)) from error
        raise
    totals = np.array([mask.height * mask.width for mask in masks])
    wrong = (np.add.reduceat(runs, starts) != totals) | (np.minimum.reduceat(runs, starts) < 0)
    if wrong.any():
        mask = masks[wrong.argmax()]
        raise BadMaskError(
            int(wrong.argmax()), f"the mask's run lengths don't add up to {mask.width}×{mask.height}"
        )
    return np.add.reduceat(runs * inside, starts).tolist()
