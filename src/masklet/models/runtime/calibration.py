"""The images on which int8 graphs are calibrated. They need no data set, and owe nothing to any video."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from masklet.models.runtime.graphs import Arrays
from masklet.models.runtime.precision import probe_images
from masklet.structures.images import RgbImage, resize


def calibration_images(shape: Sequence[int]) -> Iterator[Arrays]:
    """Yield inputs for a graph that takes uint8 RGB of shape (1, height, width, 3).

    They are a photograph, and synthetic images: sharp ones, and a dull blur such as an enlarged object is.
    """
    _, height, width, _ = shape
    yield [probe_images(height, width, "cat")]
    for seed in range(3):
        yield [_dead_leaves(height, width, seed)[None]]
    yield [resize(64 + _dead_leaves(height, width, 3)[: height // 4, : width // 4] // 2, height, width)[None]]


def _dead_leaves(height: int, width: int, seed: int) -> RgbImage:
    """Draw piled-up ellipses with a power law of sizes, which have a photograph's edges."""
    random = np.random.default_rng(seed)
    image = np.zeros((height, width, 3), np.uint8)
    for radius in np.sort(random.uniform(150**-1.5, 3**-1.5, 3000)) ** (-1 / 1.5):
        colour = np.clip(random.uniform(0, 255) + random.normal(0, 40, 3), 0, 255)
        centre = random.uniform(0, (width, height))
        axes = radius * random.uniform(1, 6, 2)
        ellipse = (centre.tolist(), axes.tolist(), random.uniform(0, 180))
        cv2.ellipse(image, ellipse, colour.tolist(), -1, cv2.LINE_AA)
    return image
