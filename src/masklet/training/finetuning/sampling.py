"""The annotated frames of several datasets, and class-balanced sampling of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray
from masklet.training.data.datasets import subsample
from masklet.training.data.frame_cache import CachedVideo, FrameCache

EXAMPLES_PER_CLASS = 5000


class Sample(NamedTuple):
    """One frame that shows an object."""

    dataset: int
    """The index of its dataset."""
    cached_video: CachedVideo
    frame: int
    objects: NDArray[np.intp]
    """The objects' ids in the video's id maps, with −1 for an ignore region."""
    boxes: FloatArray
    """Their (n, 4) boxes as (x0, y0, x1, y1) in [0, 1], including parts that the id map shows as hidden."""

    @property
    def classes(self) -> NDArray[np.intp]:
        """The objects' class indices, without the ignore regions."""
        return np.array(self.cached_video.classes, np.intp)[self.objects[self.objects > 0] - 1]


def samples_of(caches: Sequence[FrameCache]) -> list[Sample]:
    """Return the frames that show an object, given one cache for each dataset."""
    samples = (Sample(dataset, *frame) for dataset, cache in enumerate(caches) for frame in cache.boxes())
    return [sample for sample in samples if (sample.objects > 0).any()]


def subsample_each_dataset(samples: Sequence[Sample], max_count: int) -> list[Sample]:
    """Return at most `max_count` samples of each dataset, evenly spaced."""
    datasets = [
        [sample for sample in samples if sample.dataset == n] for n in sorted({s.dataset for s in samples})
    ]
    return [sample for own in datasets for sample in subsample(own, max_count)]


class BalancedSampler:
    """Draws frames so that each dataset gets its weight's share, and rare classes are oversampled.

    Within a dataset, a frame is repeated until its rarest class would have `EXAMPLES_PER_CLASS` in an epoch.
    """

    def __init__(self, samples: Sequence[Sample], weights: Sequence[float]) -> None:
        counts = np.bincount(np.concatenate([sample.classes + 1 for sample in samples]))
        repeats = np.array([max(EXAMPLES_PER_CLASS / counts[s.classes + 1].min(), 1) for s in samples])
        datasets = np.array([sample.dataset for sample in samples])
        self._samples = samples
        shares = np.take(weights, datasets) * repeats / np.bincount(datasets, repeats)[datasets]
        self._cumulative = shares.cumsum()

    def draw(self, random: Generator) -> Sample:
        return self._samples[
            np.searchsorted(self._cumulative, random.uniform(0, self._cumulative[-1]), "right")
        ]
