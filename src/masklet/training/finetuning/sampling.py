"""The annotated frames of several data sets, and how often each is drawn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from masklet.structures.arrays import FloatArray
from masklet.training.data.datasets import evenly
from masklet.training.data.frame_cache import CachedVideo, FrameCache

EXAMPLES_A_CLASS = 5000


class Sample(NamedTuple):
    """One frame that shows an object."""

    set: int
    cached_video: CachedVideo
    frame: int
    objects: NDArray[np.intp]
    """Their numbers in the reel, with −1 for a region to ignore."""
    boxes: FloatArray
    """(x0, y0, x1, y1) in [0, 1], whatever hides them in the reel's map of ids."""

    @property
    def classes(self) -> NDArray[np.intp]:
        return np.array(self.cached_video.classes, np.intp)[self.objects[self.objects > 0] - 1]


def samples_of(frame_caches: Sequence[FrameCache]) -> list[Sample]:
    every = (Sample(n, *facts) for n, frame_cache in enumerate(frame_caches) for facts in frame_cache.boxes())
    return [sample for sample in every if (sample.objects > 0).any()]


def spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    """At most so many of each set, evenly."""
    sets = [[sample for sample in samples if sample.set == n] for n in sorted({s.set for s in samples})]
    return [sample for own in sets for sample in evenly(own, most)]


class Balanced:
    """Each set gets its weight's share of the draws.

    Within a set, a frame is repeated until its rarest class would have `EXAMPLES_A_CLASS` in an epoch.
    """

    def __init__(self, samples: Sequence[Sample], weights: Sequence[float]) -> None:
        counts = np.bincount(np.concatenate([sample.classes + 1 for sample in samples]))
        repeats = np.array([max(EXAMPLES_A_CLASS / counts[s.classes + 1].min(), 1) for s in samples])
        sets = np.array([sample.set for sample in samples])
        self._samples = samples
        self._ends = (np.take(weights, sets) * repeats / np.bincount(sets, repeats)[sets]).cumsum()

    def draw(self, random: Generator) -> Sample:
        return self._samples[np.searchsorted(self._ends, random.uniform(0, self._ends[-1]), "right")]
