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
_CLEAR_EDGE_SHARE = 0.8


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

    def without_ghosts(
        self, samples: Sequence[Pixels], levels: Sequence[float], min_area: float
    ) -> "Background":
        """Mend each place that differs from a sample by each level in turn, if the sample blends in there.

        A ghost that its animal still overlaps is mended bit by bit, by the sign of the difference.
        """
        pixels = self.pixels.copy()
        for level, sample in ((level, self.relit(each)) for level in levels for each in samples):
            for part in parts_above(_strongest(cv2.absdiff(sample, pixels)), level):
                if part.area < min_area:
                    continue
                box = expand_box(part.box, side := max(part.patch.shape), side, *part.frame_shape)
                background, own = crop(pixels, box), crop(sample, box)
                part = Mask(part.patch, part.x - box[0], part.y - box[1], own.shape[:2])
                if _edge_share(part, background, own) > _CLEAR_EDGE_SHARE:
                    _paste(part, own, background)
                else:
                    _mend_by_sign(part, background, own, level)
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


def _edge_share(part: Mask, background: Pixels, sample: Pixels) -> float:
    """Return how much of the edges along a part's outline are the background's alone, and not the sample's.

    It is near 1 for a ghost, and near 0 for an animal.
    """
    box, square = expand_box(part.box, 6, 6, *part.frame_shape), np.ones((5, 5), np.uint8)
    outline = cv2.morphologyEx(part.crop_to(box).view(np.uint8), cv2.MORPH_GRADIENT, _NEIGHBOURS) > 0
    old, new = (
        _strongest(cv2.morphologyEx(crop(image, box), cv2.MORPH_GRADIENT, square))[outline].astype(float)
        for image in (background, sample)
    )
    return float(((old - new).clip(0).sum() + 1) / (abs(old - new).sum() + 2))


def _mend_by_sign(part: Mask, background: Pixels, sample: Pixels, level: float) -> None:
    """Mend those of a part's darker and brighter pieces that are a ghost's.

    Where an animal has barely moved, both images have edges. Then the one that is like the wider surroundings
    shows the floor.
    """
    step = len(background) // 48 + 1
    floor = np.median(np.atleast_3d(background)[::step, ::step], axis=(0, 1))
    for choose, pair in ((np.maximum, (sample, background)), (np.minimum, (background, sample))):
        for piece in parts_above(_strongest(cv2.subtract(*pair)) * part.to_array(), level):
            old, new = (abs(_mean(image, piece) - floor).max() for image in (background, sample))
            needed = 1 - _CLEAR_EDGE_SHARE if new < old / 2 else _CLEAR_EDGE_SHARE
            if _edge_share(piece, background, sample) > needed:
                _paste(piece, choose(background, sample), background)


def _paste(part: Mask, source: Pixels, target: Pixels) -> None:
    """Copy a part, with the faint rim around it."""
    rim = part.dilated(2 + 0.1 * part.area**0.5)
    crop(target, rim.box)[rim.patch] = crop(source, rim.box)[rim.patch]


def _mean(pixels: Pixels, mask: Mask) -> FloatArray:
    """Return the mean of each channel under a mask."""
    return np.atleast_3d(crop(pixels, mask.box))[mask.patch].sum(axis=0) / max(mask.area, 1)
