"""Random changes to frames: those that make a clip of a picture (§3.4), and those that vary a real clip."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.training.data.frame_cache import Ids

Annotated = tuple[RgbImage, Ids]
_GREY = 124, 116, 104  # what the network takes for 0


@dataclass(frozen=True)
class Transform:
    """An affine warp, in coordinates that run from −½ to ½ across the frame, and a change of colour."""

    warp: FloatArray
    gain: FloatArray | float = 1.0
    brightness: float = 0.0
    blur: tuple[float, float] = (0, 0)
    """The length of a streak, as a share of the frame's short side, and its angle."""

    def apply(self, frame: Annotated, shape: tuple[int, int]) -> Annotated:
        image, ids = frame
        matrix = _to_pixels(shape) @ self.warp @ np.linalg.inv(_to_pixels(ids.shape))
        coloured = cv2.transform(image, np.column_stack([np.eye(3) * self.gain, [self.brightness] * 3]))
        warped = cv2.warpAffine(coloured, matrix[:2], shape[::-1], borderValue=_GREY)
        if length := round(self.blur[0] * min(shape)):
            warped = cv2.filter2D(warped, -1, _streak(length | 1, self.blur[1]))
        moved = cv2.warpAffine(ids, matrix[:2], shape[::-1], flags=cv2.INTER_NEAREST)
        return np.asarray(warped, np.uint8), np.asarray(moved, np.int16)

    def move(self, boxes: FloatArray) -> FloatArray:
        """(n, 4) boxes in [0, 1], under a change that doesn't turn them."""
        corners = (boxes.reshape(-1, 2, 2) - 0.5) @ self.warp[:2, :2].T + self.warp[:2, 2] + 0.5
        return np.sort(corners, 1).reshape(-1, 4)


UNCHANGED = Transform(np.eye(3))


def animating(random: Generator, count: int, shape: tuple[int, int]) -> list[Transform]:
    """A picture as it is and under independent changes, in random order. Half the time all are mirrored."""
    mirror = np.diag([random.choice([-1, 1]), 1, 1])
    square = np.diag([shape[1] / shape[0], 1, 1])
    changes = [Transform(mirror)]
    for _ in range(count - 1):
        turn = np.vstack([cv2.getRotationMatrix2D((0, 0), random.uniform(-12, 12), 1), (0, 0, 1)])
        warp = np.linalg.inv(square) @ turn @ square
        warp[:2, :2] += random.normal(0, 0.04, (2, 2))
        warp[:2, 2] = random.uniform(-0.1, 0.1, 2)
        blur = (random.uniform(0.025, 0.03) * (random.random() < 0.25), random.uniform(0, np.pi))
        changes.append(Transform(warp @ mirror, random.uniform(0.96, 1.04, 3), random.uniform(-40, 40), blur))
    return [changes[index] for index in random.permutation(count)]


def jittering(random: Generator, share: float) -> Transform:
    """One change for all frames of a clip."""
    if not share:
        return UNCHANGED
    warp = np.diag([random.choice([-1, 1]), 1, 1]) * np.append(np.exp([random.uniform(-share, share)] * 2), 1)
    warp[:2, 2] = random.uniform(-share, share, 2) / 2
    gain = np.exp(random.uniform(-share, share) + random.uniform(-share, share, 3) / 2)
    return Transform(warp, gain, 128 * random.uniform(-share, share))


def with_gamma(random: Generator, image: RgbImage) -> RgbImage:
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(random.uniform(-0.25, 0.25))
    return curve.round().astype(np.uint8)[image]


def recoloured(random: Generator, images: RgbImage, ids: Ids, objects: Iterable[int]) -> RgbImage:
    """A clip whose objects each have a new colour above and another below, with their own shading."""
    changed = images.copy()
    for number in objects:
        inside = ids == number
        pixels, rows = images[inside].astype(np.float32), np.nonzero(inside)[1]
        below = (rows > np.quantile(rows, random.uniform(0.2, 0.8))).astype(np.intp)
        colours = random.uniform(10, 210, (2, 1)) + random.normal(0, random.uniform(5, 50), (2, 3))
        shift = random.uniform(0.3, 1, (2, 1)) * (colours - pixels.mean(0))
        shading = (pixels - pixels.mean(0)) * random.uniform(0.5, 1.3)
        changed[inside] = (pixels.mean(0) + shift[below] + shading).clip(0, 255)
    return changed


def with_copy(random: Generator, frames: list[Annotated], id: int, new_id: int) -> list[Annotated]:
    """The frames with a copy of an object pasted beside it, on the side that has more room."""
    x0, y0, x1, y1 = max((Mask.from_array(ids == id) for _, ids in frames), key=lambda mask: mask.area).box
    height, width = frames[0][1].shape
    side = 1 if x0 + x1 < width else -1
    shift = np.rint([side * random.uniform(0.75, 1) * (x1 - x0), random.uniform(-0.25, 0.25) * (y1 - y0)])
    matrix = np.column_stack([np.eye(2), shift])
    pasted = []
    for image, ids in frames:
        copy = cv2.warpAffine(ids, matrix, (width, height), flags=cv2.INTER_NEAREST) == id
        moved = cv2.warpAffine(image, matrix, (width, height))
        pasted.append((np.where(copy[..., None], moved, image), np.where(copy, np.int16(new_id), ids)))
    return pasted


def _to_pixels(shape: tuple[int, ...]) -> FloatArray:
    height, width = shape
    return np.array([[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2], [0, 0, 1]])


def _streak(length: int, angle: float) -> FloatArray:
    kernel, middle = np.zeros((length, length), np.float32), length // 2
    x, y = round(middle * np.cos(angle)), round(middle * np.sin(angle))
    cv2.line(kernel, (middle - x, middle - y), (middle + x, middle + y), (1,))
    return kernel / kernel.sum()
