"""The endless stream of clips that HEVis learns from."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from masklet.training import augmenting
from masklet.training.corpus import Reel
from masklet.training.recipes import Recipe

_ANYWHERE = 0.25  # the share of clips that needn't show an object, which teach what an empty scene is


class Clip(NamedTuple):
    pictures: NDArray[np.uint8]
    """(T, H, W, 3)."""
    ids: NDArray[np.int16]
    """(T, H, W), with its objects numbered from 1."""
    classes: NDArray[np.int64]


class Clips:
    """A clip depends on the seed and its number alone, whichever process asks for it and whenever."""

    def __init__(
        self, sets: Sequence[Sequence[Reel]], weights: Sequence[float], recipe: Recipe, seed: int
    ) -> None:
        self._reels = [reel for reels in sets for reel in reels]
        frames = [np.array([reel.num_frames for reel in reels]) for reels in sets]
        self._ends = np.concatenate([w * f / f.sum() for w, f in zip(weights, frames, strict=True)]).cumsum()
        self._recipe = recipe
        self._seed = seed

    def __getitem__(self, number: int) -> Clip:
        random, recipe = np.random.default_rng([self._seed, number]), self._recipe
        reel = self._reels[np.searchsorted(self._ends, random.uniform(0, self._ends[-1]), "right")]
        length, classes, read = recipe.architecture.frames, list(reel.classes), cache(reel.read)
        frames = [read(index) for index in self._frames(random, reel)]
        if reel.num_frames == 1:
            changes = augmenting.animating(random, length, reel.shape)
        else:
            changes = [augmenting.jittering(random, recipe.jitter)] * length
        frames = [change.apply(frame, reel.shape) for change, frame in zip(changes, frames, strict=True)]
        shown = _objects([ids for _, ids in frames])
        if reel.num_frames > 1 and len(shown) == 1 and random.random() < recipe.paste:
            classes.append(classes[shown[0] - 1])
            frames = augmenting.with_copy(random, frames, shown[0], len(classes))
            shown = np.append(shown, len(classes))
        pictures, ids = map(np.stack, zip(*frames, strict=True))
        if recipe.recolour and random.random() < recipe.recolour:
            pictures = augmenting.recoloured(random, pictures, ids, shown)
        renumbered = np.zeros(len(classes) + 2, np.int16)
        renumbered[shown], renumbered[-1] = np.arange(1, len(shown) + 1), -1
        return Clip(pictures, renumbered[ids], np.array(classes, np.int64)[shown - 1])

    def _frames(self, random: Generator, reel: Reel) -> list[int]:
        """Around a frame of some object, so that one that shows briefly is learned as well as the others."""
        length = self._recipe.architecture.frames
        whole = 0, reel.num_frames - 1
        first, last = reel.extents[random.integers(len(reel.extents))] if reel.extents else whole
        if random.random() < _ANYWHERE:
            first, last = whole
        span = min(int(random.integers(length, max(self._recipe.span, length) + 1)), reel.num_frames)
        offsets = np.linspace(0, span - 1, length).round().astype(int)
        start = np.clip(random.integers(first, last + 1) - random.choice(offsets), 0, reel.num_frames - span)
        return (start + offsets).tolist()


def _objects(ids: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    return np.flatnonzero(np.bincount(np.ravel(ids) + 1)[2:]) + 1
