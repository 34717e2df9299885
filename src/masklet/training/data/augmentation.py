"""Random augmentations: those that turn an image into a clip (§3.4), and those that vary a real clip."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.training.data.frame_cache import IdMap

AnnotatedFrame = tuple[RgbImage, IdMap]
_PADDING_RGB = 124, 116, 104  # ImageNet's mean, which the network normalises to 0


@dataclass(frozen=True)
class Transform:
    """An affine warp, in coordinates that run from −½ to ½ across the frame, and a change of colour."""

    warp: FloatArray
    gain: FloatArray | float = 1.0
    brightness: float = 0.0
    blur: tuple[float, float] = (0, 0)
    """The length of the motion blur, as a share of the frame's short side, and its angle in radians."""

    def apply(self, frame: AnnotatedFrame, shape: tuple[int, int]) -> AnnotatedFrame:
        """Transform an image and its id map, and resize both to `shape`, a (height, width)."""
        image, ids = frame
        matrix = _to_pixels(shape) @ self.warp @ np.linalg.inv(_to_pixels(ids.shape))
        coloured = cv2.transform(image, np.column_stack([np.eye(3) * self.gain, [self.brightness] * 3]))
        warped = cv2.warpAffine(coloured, matrix[:2], shape[::-1], borderValue=_PADDING_RGB)
        blur_share, blur_angle = self.blur
        if length := round(blur_share * min(shape)):
            warped = cv2.filter2D(warped, -1, _motion_blur_kernel(length | 1, blur_angle))
        moved = cv2.warpAffine(ids, matrix[:2], shape[::-1], flags=cv2.INTER_NEAREST)
        return np.asarray(warped, np.uint8), np.asarray(moved, np.int16)

    def apply_to_boxes(self, boxes: FloatArray) -> FloatArray:
        """Transform (n, 4) boxes with coordinates in [0, 1]. The warp must not rotate."""
        corners = (boxes.reshape(-1, 2, 2) - 0.5) @ self.warp[:2, :2].T + self.warp[:2, 2] + 0.5
        return np.sort(corners, 1).reshape(-1, 4)


IDENTITY = Transform(np.eye(3))


def random_motion(random: Generator, count: int, shape: tuple[int, int]) -> list[Transform]:
    """Return `count` transforms that turn an image of the given (height, width) into a clip.

    One keeps the image as it is and the others are independent, in random order. All are mirrored half of
    the time.
    """
    mirror = np.diag([random.choice([-1, 1]), 1, 1])
    square = np.diag([shape[1] / shape[0], 1, 1])
    transforms = [Transform(mirror)]
    for _ in range(count - 1):
        rotation = np.vstack([cv2.getRotationMatrix2D((0, 0), random.uniform(-12, 12), 1), (0, 0, 1)])
        warp = np.linalg.inv(square) @ rotation @ square
        warp[:2, :2] += random.normal(0, 0.04, (2, 2))
        warp[:2, 2] = random.uniform(-0.1, 0.1, 2)
        blur_share = random.uniform(0.025, 0.03)
        is_blurred = random.random() < 0.25
        blur = (blur_share if is_blurred else 0.0, random.uniform(0, np.pi))
        transforms.append(
            Transform(warp @ mirror, random.uniform(0.96, 1.04, 3), random.uniform(-40, 40), blur)
        )
    return [transforms[index] for index in random.permutation(count)]


def random_jitter(random: Generator, strength: float) -> Transform:
    """Return a random flip, zoom, shift and colour change, to apply to all frames of a clip alike."""
    if not strength:
        return IDENTITY
    mirror = np.diag([random.choice([-1, 1]), 1, 1])
    zoom = np.exp([random.uniform(-strength, strength)] * 2)
    warp = mirror * np.append(zoom, 1)
    warp[:2, 2] = random.uniform(-strength, strength, 2) / 2
    gain = np.exp(random.uniform(-strength, strength) + random.uniform(-strength, strength, 3) / 2)
    return Transform(warp, gain, 128 * random.uniform(-strength, strength))


def random_gamma(random: Generator, image: RgbImage) -> RgbImage:
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(random.uniform(-0.25, 0.25))
    return curve.round().astype(np.uint8)[image]


def recoloured(random: Generator, images: RgbImage, ids: IdMap, objects: Iterable[int]) -> RgbImage:
    """Return a copy of a clip (T, H, W, 3) in which each of the objects has random colours.

    An object gets one colour for its upper part and another for its lower part, and keeps its shading.
    """
    changed = images.copy()
    for id in objects:
        inside = ids == id
        pixels = images[inside].astype(np.float32)
        rows = np.nonzero(inside)[1]
        below = (rows > np.quantile(rows, random.uniform(0.2, 0.8))).astype(np.intp)
        colours = random.uniform(10, 210, (2, 1)) + random.normal(0, random.uniform(5, 50), (2, 3))
        shift = random.uniform(0.3, 1, (2, 1)) * (colours - pixels.mean(0))
        shading = (pixels - pixels.mean(0)) * random.uniform(0.5, 1.3)
        changed[inside] = (pixels.mean(0) + shift[below] + shading).clip(0, 255)
    return changed


def copy_paste(random: Generator, frames: list[AnnotatedFrame], id: int, new_id: int) -> list[AnnotatedFrame]:
    """Return the frames with a copy of an object pasted beside it, on the side that has more room."""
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
    """Return the 3×3 matrix from coordinates in [−½, ½] to the pixels of a (height, width)."""
    height, width = shape
    return np.array([[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2], [0, 0, 1]])


def _motion_blur_kernel(length: int, angle: float) -> FloatArray:
    kernel = np.zeros((length, length), np.float32)
    middle = length // 2
    x, y = round(middle * np.cos(angle)), round(middle * np.sin(angle))
    cv2.line(kernel, (middle - x, middle - y), (middle + x, middle + y), (1,))
    return kernel / kernel.sum()
