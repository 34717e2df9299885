"""The empty scene in front of a fixed camera, and how far a frame differs from it."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import expand_box
from masklet.structures.images import crop
from masklet.structures.masks import Mask
from masklet.trackers.motion.samples import Pixels

_NEIGHBOURS = np.ones((3, 3), np.uint8)
_LIGHT_CELLS, _LIGHT_REACH = 24, 13  # the light is measured on this grid, and smoothed over this many cells
_MEDIAN_BYTES = 2**20  # of all samples' rows together, which are to stay in the processor's cache
_CLEAR_EDGE_RATIO = 3


class Background:
    """The scene without its animals, in one light. Frames are brought into that light to be compared."""

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self._light = _light(pixels)
        # A pixel may take any value of its neighbours', so that a camera's tremor makes no edges.
        self._low, self._high = cv2.erode(pixels, _NEIGHBOURS), cv2.dilate(pixels, _NEIGHBOURS)

    @classmethod
    def median_of(cls, samples: Sequence[Pixels]) -> "Background":
        """Take each pixel's median, which holds a ghost of any animal that sat still for half of the time."""
        middle = cls(samples[len(samples) // 2])
        stack = np.empty((len(samples), *samples[0].shape), np.uint8)
        for index, sample in enumerate(samples):
            stack[index] = middle.relit(sample)
        rows = _MEDIAN_BYTES // stack[:, 0].size + 1
        return cls(np.concatenate([_median(stack[:, y : y + rows]) for y in range(0, stack.shape[1], rows)]))

    def without_ghosts(self, samples: Sequence[Pixels], level: float) -> "Background":
        """Mend each place that differs from a sample by `level`, if the sample is what blends in there."""
        pixels = self.pixels.copy()
        for sample in map(self.relit, samples):
            for choose, pair in ((np.maximum, (sample, pixels)), (np.minimum, (pixels, sample))):
                for part in parts_above(_strongest(cv2.subtract(*pair)), level):
                    if _is_ghost(part, pixels, sample):
                        rim = part.dilated(2 + 0.1 * part.area**0.5)
                        own = crop(pixels, rim.box)
                        own[rim.patch] = choose(own, crop(sample, rim.box))[rim.patch]
        return Background(pixels)

    def relit(self, pixels: Pixels) -> Pixels:
        """Undo a change of light that varies only gently across the picture."""
        ratios = self._light / _light(pixels)
        overall = float(np.median(ratios))
        gains = cv2.medianBlur(np.rint(128 * ratios / overall).clip(1, 255).astype(np.uint8), _LIGHT_REACH)
        return cv2.multiply(pixels, cv2.resize(gains, pixels.shape[1::-1]), scale=overall / 128)

    def difference(self, pixels: Pixels) -> Pixels:
        """Return by how many levels each pixel differs from the background, as (height, width)."""
        pixels = self.relit(pixels)
        return _strongest(cv2.max(cv2.subtract(pixels, self._high), cv2.subtract(self._low, pixels)))


def parts_above(levels: Pixels, level: float) -> Iterator[Mask]:
    """Yield the connected parts of a map that lie above a level, with their holes filled, but no specks."""
    _, above = cv2.threshold(levels, level, 1, cv2.THRESH_BINARY)
    for contour in cv2.findContours(above, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        if min(width, height) > 2:
            patch = np.zeros((height, width), np.uint8)
            cv2.drawContours(patch, [contour], 0, (1,), cv2.FILLED, offset=(-x, -y))
            yield Mask(patch.view(bool), x, y, levels.shape[:2])


def _light(pixels: Pixels) -> FloatArray:
    """Return the mean level in each cell of a coarse grid, and never 0."""
    step = min(pixels.shape[:2]) // (8 * _LIGHT_CELLS) + 1
    sparse = pixels[::step, ::step].astype(np.float32) + 2
    return np.asarray(
        cv2.resize(sparse, (_LIGHT_CELLS, _LIGHT_CELLS), interpolation=cv2.INTER_AREA), np.float32
    )


def _median(stack: Pixels) -> Pixels:
    """Find the median along the first axis bit by bit, which is ten times quicker than sorting."""
    median = np.zeros_like(stack[0])
    for bit in 1 << np.arange(7, -1, -1, dtype=np.uint8):
        median |= bit * (2 * (stack >= (median | bit)).sum(axis=0, dtype=np.uint8) > len(stack))
    return median


def _strongest(differences: Pixels) -> Pixels:
    """Return each pixel's largest difference in any channel, with noise smoothed away."""
    if differences.ndim == 3:
        red, green, blue = cv2.split(differences)
        differences = cv2.max(cv2.max(red, green), blue)
    return cv2.blur(differences, (3, 3))


def _is_ghost(part: Mask, background: Pixels, sample: Pixels) -> bool:
    """Return whether it is the background that shows an animal where it differs from a sample.

    As a rule, only the image with the animal has an edge around the part. If the animal has barely moved,
    both have, and the one that is like the wider surroundings shows the floor.
    """
    band = part.dilated(4).without(part.dilated(1))
    old, new = (_mean(image, part) for image in (background, sample))
    old_edge, new_edge = abs(old - _mean(background, band)).max(), abs(new - _mean(sample, band)).max()
    if max(old_edge, new_edge) > _CLEAR_EDGE_RATIO * min(old_edge, new_edge):
        return bool(old_edge > new_edge)
    side = max(part.patch.shape)
    around = np.atleast_3d(crop(background, expand_box(part.box, side, side, *part.frame_shape)))
    floor = np.median(around[:: side // 16 + 1, :: side // 16 + 1], axis=(0, 1))
    return bool(abs(new - floor).max() < abs(old - floor).max() / 2)


def _mean(pixels: Pixels, mask: Mask) -> FloatArray:
    """Return the mean of each channel under a mask."""
    return np.atleast_3d(crop(pixels, mask.box))[mask.patch].sum(axis=0) / max(mask.area, 1)
