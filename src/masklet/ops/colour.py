"""Colour histograms of masked objects: a cheap cue for re-identification and for detecting a lost track."""

import cv2
import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask

PARTS = 3
_BINS = (6, 7, 7)  # Lab's lightness and two chromas, with grey in the middle of a bin
_SAMPLED_ROWS = 60
_GREY_CHROMA_LEVELS = 8  # a codec's noise
_LAB_MINIMUM = np.array([0, 93, 93])
_LAB_BIN_WIDTH = np.array([256 / 6, 10, 10])


def _soft_bins(bins: int) -> FloatArray:
    """Return a matrix that leaks each bin into its neighbours, so that a colour on an edge isn't two."""
    return (0.8 * np.eye(bins) + 0.1 * np.eye(bins, k=1) + 0.1 * np.eye(bins, k=-1)).astype(np.float32)


_SMOOTHING = np.kron(_soft_bins(_BINS[0]), np.kron(_soft_bins(_BINS[1]), _soft_bins(_BINS[2])))


def colour_histograms(image: RgbImage, mask: Mask) -> FloatArray:
    """Return the Lab histograms of a mask's top, middle and bottom: (PARTS, bins), summing to 1 in all."""
    stride = int(np.sqrt(mask.area / 1000)) + 1
    rows, columns = (indices[:: stride**2] for indices in np.nonzero(mask.patch))
    lab = cv2.cvtColor(crop(image, mask.box)[rows, columns][None], cv2.COLOR_RGB2Lab)[0]
    bins = ((lab - _LAB_MINIMUM) // _LAB_BIN_WIDTH).astype(int).clip(0, np.array(_BINS) - 1)
    cells = np.ravel_multi_index((rows * PARTS // len(mask.patch), *bins.T), (PARTS, *_BINS))
    counts = np.bincount(cells, minlength=PARTS * len(_SMOOTHING)).reshape(PARTS, -1).astype(np.float32)
    smooth = np.einsum("pb,bc->pc", counts, _SMOOTHING)  # not BLAS, whose threads would fight the networks'
    return smooth / smooth.sum()


def is_grey(image: RgbImage) -> bool:
    """Return whether an image has no colour but a tint, as an infrared or a laboratory camera's has."""
    step = max(min(image.shape[:2]) // _SAMPLED_ROWS, 1)
    chroma = cv2.cvtColor(np.ascontiguousarray(image[::step, ::step]), cv2.COLOR_RGB2YCrCb)[..., 1:]
    low, high = np.percentile(chroma, [0.5, 99.5], axis=(0, 1))
    return bool((high - low <= _GREY_CHROMA_LEVELS).all())


def histogram_vector(counts: FloatArray) -> FloatArray:
    """Return a histogram as a flat float32 unit vector.

    The dot product of two is their Bhattacharyya coefficient, which is 1 for equal distributions.
    """
    return np.sqrt(counts / counts.sum()).ravel().astype(np.float32)
