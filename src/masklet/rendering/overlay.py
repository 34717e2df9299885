"""The overlay: each mask tinted, outlined and labelled in its track's colour."""

import colorsys

import cv2
import numpy as np

from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask
from masklet.structures.tracks import Frame

Colour = tuple[int, int, int]
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_HUE_STEP = 0.618034  # the golden ratio's fraction, which spreads hues evenly


def colour_of(id: int) -> Colour:
    """Return a track's RGB colour: far in hue from its neighbours', and light enough for black text."""
    saturation = 0.62 if id % 2 else 0.8
    red, green, blue = colorsys.hsv_to_rgb(id * _HUE_STEP % 1, saturation, 255)
    return round(red), round(green), round(blue)


def draw(image: RgbImage, frame: Frame) -> RgbImage:
    """Return a copy of an image with the frame's masks and labels drawn on it."""
    canvas = image.copy()
    scale = max(min(image.shape[:2]) / 540, 0.8)
    objects = [(track, mask.decode()) for track, mask in zip(frame.tracks, frame.masks, strict=True)]
    objects.sort(key=lambda pair: -pair[1].area)  # small objects on top, such as a bag on a person
    for track, mask in objects:
        _draw_mask(canvas, image, mask, colour_of(track.id), scale)
    for track, mask in reversed(objects):
        _draw_label(canvas, mask, f"{track.label} {track.id}", colour_of(track.id), scale)
    return canvas


def _draw_mask(canvas: RgbImage, image: RgbImage, mask: Mask, colour: Colour, scale: float) -> None:
    blend = np.column_stack([0.55 * np.eye(3), 0.45 * np.array(colour)])
    tinted = cv2.transform(crop(image, mask.box), blend)
    np.copyto(crop(canvas, mask.box), tinted, where=mask.patch[..., None])
    pixels = mask.patch.view(np.uint8)
    outlines, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.x, mask.y))
    cv2.drawContours(canvas, outlines, -1, colour, round(scale), cv2.LINE_AA)


def _draw_label(canvas: RgbImage, mask: Mask, text: str, colour: Colour, scale: float) -> None:
    """Draw a label inside the frame and above the mask's centroid, which jitters less than its corners."""
    (width, height), descent = cv2.getTextSize(text, _FONT, 0.45 * scale, 1)
    pad = round(2 * scale)
    width, height = width + 2 * pad, height + descent + pad
    x = max(min(round(mask.centroid[0] - width / 2), canvas.shape[1] - width), 0)
    y = max(mask.y - height - pad, 0)
    cv2.rectangle(canvas, (x, y), (x + width, y + height), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x + pad, y + height - descent), _FONT, 0.45 * scale, (0, 0, 0), 1, cv2.LINE_AA)
