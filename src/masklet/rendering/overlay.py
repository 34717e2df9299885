"""The overlay: each mask tinted, outlined and labelled in its track's colour."""

import colorsys

import cv2
import numpy as np

from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask
from masklet.structures.tracks import Frame

Colour = tuple[int, int, int]
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN = 0.618034


def colour_of(id: int) -> Colour:
    """Always the same for an id, far in hue from its neighbours', and light enough for black text."""
    red, green, blue = colorsys.hsv_to_rgb(id * _GOLDEN % 1, (0.8, 0.62)[id % 2], 255)
    return round(red), round(green), round(blue)


def draw(image: RgbImage, frame: Frame) -> RgbImage:
    canvas = image.copy()
    scale = max(min(image.shape[:2]) / 540, 0.8)
    objects = [(track, mask.decode()) for track, mask in zip(frame.tracks, frame.masks, strict=True)]
    objects.sort(key=lambda pair: -pair[1].area)  # what is carried shows over who carries it
    for track, mask in objects:
        _tint(canvas, image, mask, colour_of(track.id), scale)
    for track, mask in reversed(objects):
        _tag(canvas, mask, f"{track.label} {track.id}", colour_of(track.id), scale)
    return canvas


def _tint(canvas: RgbImage, image: RgbImage, mask: Mask, colour: Colour, scale: float) -> None:
    blend = np.column_stack([0.55 * np.eye(3), 0.45 * np.array(colour)])
    tinted = cv2.transform(crop(image, mask.box), blend)
    np.copyto(crop(canvas, mask.box), tinted, where=mask.patch[..., None])
    pixels = mask.patch.view(np.uint8)
    outlines, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.x, mask.y))
    cv2.drawContours(canvas, outlines, -1, colour, round(scale), cv2.LINE_AA)


def _tag(canvas: RgbImage, mask: Mask, text: str, colour: Colour, scale: float) -> None:
    """Above the middle of the mask, which moves more calmly than its corners, and inside the frame."""
    (width, height), descent = cv2.getTextSize(text, _FONT, 0.45 * scale, 1)
    pad = round(2 * scale)
    width, height = width + 2 * pad, height + descent + pad
    x = max(min(round(mask.centroid[0] - width / 2), canvas.shape[1] - width), 0)
    y = max(mask.y - height - pad, 0)
    cv2.rectangle(canvas, (x, y), (x + width, y + height), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x + pad, y + height - descent), _FONT, 0.45 * scale, (0, 0, 0), 1, cv2.LINE_AA)
