"""Propagating an object's mask from two keyframes into the frames between them, with no network.

Each pixel hears from both keyframes along the flow, from each as far as its colour there still
matches. Where neither is sure, the colours that lay inside and outside the mask nearby decide.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.config import TrackingConfig
from masklet.ops.optical_flow import Flow, photometric_error
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import expand_box
from masklet.structures.frames import DecodedFrame, frame_stride
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask
from masklet.trackers.changes import ChangeDetector

_DEPTH = 6  # how many pixels from its edge a keyframe's mask is as sure as it gets
_NOISE = 10  # the difference in colour at which a keyframe's word counts half
_PRIOR_WEIGHT = 0.15  # the weight of having no opinion, beside the keyframes' weights that sum to 1 at best
_CELLS, _LEVELS, _CHROMA_STEP = 6, 12, 8  # the colour model's grid: in space, and in each of Y, Cr and Cb
_SURROUND = 20


def masks_between(
    changes: ChangeDetector, first: int, last: int, ends: tuple[Mask, Mask], config: TrackingConfig
) -> tuple[Iterable[Mask], float]:
    """Return what `propagate_mask` does, cleaned, for two frames by index. Still pixels need no flow."""
    between = range(first + 1, last)
    if all(changes.is_still(first, index, ends[0]) for index in (last, *between)):
        return [ends[0]] * len(between), 0.0
    frames = [changes.frames[index] for index in range(first, last + 1)]
    masks, disagreement = propagate_mask(frames, *ends, config.propagation_pixels)
    return (mask.cleaned(config.speck_share) for mask in masks), disagreement


def propagate_mask(
    frames: Sequence[DecodedFrame], first: Mask, last: Mask, pixels: int
) -> tuple[Iterator[Mask], float]:
    """Return the masks in all frames but the outer two, and how far the two sides disagree, from 0 to 1.

    The work is done on crops of about `pixels` that travel with the object, so a small one gets
    flow of its own and a large one costs no more. At high frame rates only some frames get flow, and the
    crops between them are blended. The masks are drawn as they are taken, since disputed ones may never be.
    """
    times = np.array([frame.time for frame in frames])
    progress = (times - times[0]) / (times[-1] - times[0])
    crops = _Crops(first, last, progress, pixels)
    samples = np.linspace(0, len(frames) - 1, math.ceil((len(frames) - 1) / frame_stride(frames)) + 1)
    sampled = np.rint(samples).astype(int).tolist()
    images = [crops.image(index, frames[index].image) for index in sampled]
    depths = _depth(crops.mask(0, first)), _depth(crops.mask(-1, last))
    steps = [Flow.between(source, target, refine=False) for source, target in pairwise(images)]
    forwards = list(_opinions(images, steps, depths[0]))
    backwards = list(_opinions(images[::-1], map(Flow.inverse, steps[::-1]), depths[1]))[::-1]
    disagreements = (
        np.count_nonzero(early * late < -2) / (1 + np.count_nonzero((early > 0) | (late > 0)))  # -2: jitter
        for (early, _), (late, _) in zip(forwards, backwards, strict=True)
    )

    def masks() -> Iterator[Mask]:
        odds = _colour_odds((images[0], images[-1]), depths)
        maps = [depths[0].clip(-_DEPTH, _DEPTH)]
        for index, image, (early, early_trust), (late, late_trust) in zip(
            sampled[1:-1], images[1:-1], forwards, backwards, strict=True
        ):
            share = float(progress[index])
            weights = (1 - share) * early_trust, share * late_trust
            depth = (weights[0] * early + weights[1] * late) / (weights[0] + weights[1] + _PRIOR_WEIGHT)
            maps.append(depth + cv2.GaussianBlur(odds[_bins(image)], (3, 3), 0.6))
        maps.append(depths[1].clip(-_DEPTH, _DEPTH))
        for index in range(1, len(frames) - 1):
            earlier, share = divmod(float(np.interp(index, sampled, range(len(sampled)))), 1)
            depth, later = maps[int(earlier) : int(earlier) + 2]
            yield crops.paste(index, depth + share * (later - depth) if share else depth)

    return masks(), float(max(disagreements, default=0))


class _Crops:
    """Crops of one size, whose centres go in a straight line from the first mask's to the last's."""

    def __init__(self, first: Mask, last: Mask, progress: FloatArray, pixels: int) -> None:
        boxes = np.array([first.box, last.box])
        size = (boxes[:, 2:] - boxes[:, :2]).max(0)
        extent = size + 0.4 * size.max() + 16
        self._scale = min((pixels / extent.prod()) ** 0.5, 1.5)
        self._size = np.maximum(extent * self._scale, 48).astype(int)  # DIS needs this much
        start, stop = (boxes[:, :2] + boxes[:, 2:] - self._size / self._scale) / 2
        self._corners = start + progress[:, None] * (stop - start)
        self._frame_shape = first.frame_shape

    def image(self, index: int, image: RgbImage) -> RgbImage:
        matrix, size = self._matrix(index, 0, 0), self._size.tolist()
        return np.asarray(cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE), np.uint8)

    def mask(self, index: int, mask: Mask) -> NDArray[np.bool_]:
        """A mask that the frame cuts goes on beyond it, as the image does."""
        box = expand_box(mask.box, 1, 1, *self._frame_shape)
        pixels, matrix = mask.crop_to(box).view(np.uint8) * np.uint8(255), self._matrix(index, *box[:2])
        return cv2.warpAffine(pixels, matrix, self._size.tolist(), borderMode=cv2.BORDER_REPLICATE) > 127

    def paste(self, index: int, depth: FloatArray) -> Mask:
        """The part of a crop where `depth` is above 0, at the frame's own resolution."""
        inner = np.reshape(Mask.from_array(depth > 0).main_box(0.03), (2, 2)) + np.array([[-1], [1]])
        box = np.rint(self._corners[index] + inner / self._scale).clip(0, self._frame_shape[::-1])
        x0, y0, x1, y1 = box.astype(int).ravel().tolist()
        size, flags = (max(x1 - x0, 1), max(y1 - y0, 1)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        patch = cv2.warpAffine(depth, self._matrix(index, x0, y0), size, flags=flags, borderValue=(-1,)) > 0
        return Mask.from_patch(crop(patch, (0, 0, x1 - x0, y1 - y0)), x0, y0, self._frame_shape)

    def _matrix(self, index: int, x: int, y: int) -> FloatArray:
        """From an array whose corner is at (x, y) in the frame, to the crop."""
        shift = (np.array([x, y]) + 0.5 - self._corners[index]) * self._scale - 0.5
        return np.column_stack([self._scale * np.eye(2), shift])


def _depth(mask: NDArray[np.bool_]) -> FloatArray:
    """How far inside the mask each pixel is, negative outside."""
    inside, outside = (cv2.distanceTransform(m.view(np.uint8), cv2.DIST_L2, 3) for m in (mask, ~mask))
    return np.where(mask, inside - 0.5, 0.5 - outside).clip(-_SURROUND, _SURROUND)


def _opinions(
    images: Sequence[RgbImage], steps: Iterable[Flow], depth: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """For each image but the outer two: the first one's depth carried there, and the trust in it."""
    depth = depth.clip(-_DEPTH, _DEPTH)
    for image, flow in zip(images[1:-1], accumulate(steps, Flow.then), strict=False):
        surprise = photometric_error(flow.warp_thumbnail(images[0]), image) / _NOISE
        yield flow.warp_thumbnail(depth), 1 / (1 + surprise**2)


def _colour_odds(images: Sequence[RgbImage], depths: Sequence[FloatArray]) -> FloatArray:
    """By bin, the log odds of lying inside the masks rather than just outside them."""
    bins, depth = np.stack([_bins(image) for image in images]), np.stack(depths)
    shares = []
    for chosen in (bins[depth > 0], bins[(depth < 0) & (depth > -_SURROUND)]):
        counts = np.bincount(chosen, minlength=_CELLS**2 * _LEVELS**3).astype(np.float32)
        for rows in (1, _CELLS):  # each cell shares with its neighbours, along one axis and then the other
            grid = counts.reshape(rows, _CELLS, -1)
            counts = np.stack([cv2.GaussianBlur(row, (1, 3), 0) for row in grid], dtype=np.float32).ravel()
        shares.append(counts * np.float32(_CELLS / max(len(chosen), 1)) + np.float32(1e-4))
    return np.log(shares[0] / shares[1]).clip(-3, 3)


def _bins(image: RgbImage) -> NDArray[np.intp]:
    """Each pixel's place in a coarse grid over position and colour."""
    levels = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb), _LEVEL_TABLE).astype(np.intp)
    rows, columns = (np.arange(side) * _CELLS // side for side in image.shape[:2])
    cells = rows[:, None] * _CELLS + columns
    return ((cells * _LEVELS + levels[..., 0]) * _LEVELS + levels[..., 1]) * _LEVELS + levels[..., 2]


_CHROMA_LEVELS = ((np.arange(256) - 128) // _CHROMA_STEP + _LEVELS // 2).clip(0, _LEVELS - 1)
_LEVEL_TABLE = np.dstack([np.arange(256) * _LEVELS // 256, _CHROMA_LEVELS, _CHROMA_LEVELS]).astype(np.uint8)
