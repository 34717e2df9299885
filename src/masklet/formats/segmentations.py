"""Read and validate the masks in annotation files: RLE as text or as a list, or polygons.

pycocotools hangs or crashes on runs that don't add up, so every mask is checked here first.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from masklet.formats import polygons
from masklet.structures.masks import BadMaskError, Rle, checked_areas

log = logging.getLogger(__name__)


def read(values: Sequence[Any], height: int, width: int, place: str) -> list[Rle | None]:
    """Read one object's COCO segmentation in each frame, with None for an absent or empty one.

    `place` says in warnings where the segmentations are from.
    """
    masks: list[Rle | None] = []
    compressed: dict[int, Rle] = {}  # these are checked all at once, which is quicker
    try:
        for frame, value in enumerate(values):
            mask = _read_one(value, height, width, place) if value else None
            masks.append(mask)
            if mask and isinstance(value, dict) and isinstance(value["counts"], str):
                compressed[frame] = mask
        for frame, area in zip(compressed, checked_areas(list(compressed.values())), strict=True):
            masks[frame] = compressed[frame] if area else None
    except (TypeError, ValueError, OverflowError) as error:
        frame = list(compressed)[error.position] if isinstance(error, BadMaskError) else len(masks)
        raise ValueError(f"frame {frame}: {error}" if len(values) > 1 else str(error)) from error
    return masks


def _read_one(value: Any, height: int, width: int, place: str) -> Rle | None:
    """Read one segmentation. Compressed RLE is returned unchecked, for the caller to check in a batch."""
    if isinstance(value, list):
        parts = value if isinstance(value[0], list) else [value]
        usable = [part for part in parts if len(part) >= 6]
        if len(usable) < len(parts):
            log.warning("%s: dropped a polygon with fewer than three points", place)
        mask = polygons.rasterise(usable, height, width, place)
        return mask if mask and mask.area else None
    if not isinstance(value, dict) or not {"size", "counts"} <= value.keys():
        raise ValueError("a segmentation must be polygons, or an RLE with size and counts")
    if list(value["size"]) != [height, width]:
        raise ValueError(f"the mask's size is {value['size']}, but the frame's is {[height, width]}")
    if isinstance(value["counts"], str):
        return Rle(value["counts"], height, width)
    runs = np.asarray(value["counts"], np.uint32)  # refuses a negative or an enormous one
    if runs.ndim != 1 or runs.sum(dtype=np.int64) != height * width:
        raise ValueError(f"the mask's run lengths don't add up to {width}×{height}")
    return Rle.from_runs(runs, height, width) if np.count_nonzero(runs[1::2]) else None
