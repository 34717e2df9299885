"""Synthetic footage of coloured blocks on a grey texture, which the models in `toys` understand."""

import cv2
import numpy as np

from masklet.video import write_video

HEIGHT, WIDTH = 120, 200
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "yellow": (220, 220, 30)}


def scene(*blocks, shot=0, blind=False):
    """Each block is (colour, x, y), and the last is in front. A blind frame gets no detections."""
    noise = np.random.default_rng(shot).uniform(20, 235, (HEIGHT // 8, WIDTH // 8))
    image = np.repeat(cv2.resize(noise, (WIDTH, HEIGHT))[..., None], 3, 2).astype(np.uint8)
    stripes = np.random.default_rng(0).integers(-25, 25, (8, 6, 1)).repeat(5, 0).repeat(5, 1)
    for colour, x, y in blocks:
        left, right = max(x, 0), min(x + 30, WIDTH)
        if left < right:
            image[y : y + 40, left:right] = (COLOURS[colour] + stripes)[:, left - x : right - x]
    image[:4, :4] = 0 if blind else 255
    return image


def walk(colour, xs, y=40, **options):
    return [scene((colour, x, y), **options) for x in xs]


def save(path, frames, fps=24):
    write_video(path, ((index / fps, frame) for index, frame in enumerate(frames)), fps)
    return path


def pixels_of(image, colour):
    near = np.abs(image.astype(int) - COLOURS[colour]).max(2) < 60
    return cv2.morphologyEx(near.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0
