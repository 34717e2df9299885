"""Cropping one object out of an image, for the networks that look at one at a time."""

import numpy as np

from masklet.structures.images import RgbImage, crop, resize
from masklet.structures.masks import Mask

_GREY = 124  # close to ImageNet's mean colour, which normalizes to zero


def box_crop(image: RgbImage, mask: Mask, side: int) -> RgbImage:
    """Return a square of `side` pixels that shows a mask's box with a margin."""
    return _letterbox(crop(image, mask.loose_box), side)


def masked_crop(image: RgbImage, mask: Mask, side: int) -> RgbImage:
    """Return a square of `side` pixels that shows only the pixels under a mask, on grey."""
    return _letterbox(np.where(mask.patch[..., None], crop(image, mask.box), np.uint8(_GREY)), side)


def _letterbox(image: RgbImage, side: int) -> RgbImage:
    """Pad an image to a square with grey, so that shapes keep their proportions, and resize it."""
    padding = max(image.shape[:2]) - np.array(image.shape[:2])
    margins = [(pixels // 2, pixels - pixels // 2) for pixels in padding]
    return resize(np.pad(image, [*margins, (0, 0)], constant_values=_GREY), side, side)
