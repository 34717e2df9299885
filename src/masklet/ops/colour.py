"""What colours an object has: a cheap cue to who it is, and to whether it is still there."""

import cv2
import numpy as np

from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask

PARTS = 3
_BINS = (6, 7, 7)  # Lab's lightness and two chromas, with grey in the middle of a bin
_LOW, _STEP = np.array([0, 93, 93]), np.array([256 / 6, 10, 10])


def _soft_bins(bins: int) -> FloatArray:
    """Lets each bin leak into its neighbours, so that a colour on a bin's edge isn't two colours."""
    return (0.8 * np.eye(bins) + 0.1 * np.eye(bins, k=1) + 0.1 * np.eye(bins, k=-1)).astype(np.float32)


_SMOOTH = np.kron(_soft_bins(_BINS[0]), np.kron(_soft_bins(_BINS[1]), _soft_bins(_BINS[2])))


def colour_histograms(image: RgbImage, mask: Mask) -> FloatArray:
    """(PARTS, bins): the colours of the top, middle and bottom of a mask. All of it sums to 1."""
    stride = int(np.sqrt(mask.area / 1000)) + 1
    rows, columns = (indices[:: stride**2] for indices in np.nonzero(mask.patch))
    lab = cv2.cvtColor(crop(image, mask.box)[rows, columns][None], cv2.COLOR_RGB2Lab)[0]
    bins = ((lab - _LOW) // _STEP).astype(int).clip(0, np.array(_BINS) - 1)
    cells = np.ravel_multi_index((rows * PARTS // len(mask.patch), *bins.T), (PARTS, *_BINS))
    counts = np.bincount(cells, minlength=PARTS * len(_SMOOTH)).reshape(PARTS, -1).astype(np.float32)
    smooth = np.einsum("pb,bc->pc", counts, _SMOOTH)  # not BLAS, whose threads would fight the networks'
    return smooth / smooth.sum()


def histogram_vector(counts: FloatArray) -> FloatArray:
    """A unit vector. The product of two is their Bhattacharyya coefficient: 1 for the same colours."""
    return np.sqrt(counts / counts.sum()).ravel().astype(np.float32)
