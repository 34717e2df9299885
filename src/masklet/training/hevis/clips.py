"""The endless stream of clips that HEVis learns from."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from masklet.training.data import augmentation
from masklet.training.data.frame_cache import CachedVideo
from masklet.training.hevis.recipes import Recipe

_ANYWHERE = 0.25  # the share of clips that needn't show an object, which teach what an empty scene is


class Clip(NamedTuple):
    images: NDArray[np.uint8]
    """(T, H, W, 3)."""
    ids: NDArray[np.int16]
    """(T, H, W), with its objects numbered from 1."""
    classes: NDArray[np.int64]


class Clips:
    """A clip depends on the seed and its number alone, whichever process asks for it and whenever."""

    def __init__(
        self, sets: Sequence[Sequence[CachedVideo]], weights: Sequence[float], recipe: Recipe, seed: int
    ) -> None:
        self._cached_videos = [cached_video for cached_videos in sets for cached_video in cached_videos]
        frames = [
            np.array([cached_video.num_frames for cached_video in cached_videos]) for cached_videos in sets
        ]
        self._ends = np.concatenate([w * f / f.sum() for w, f in zip(weights, frames, strict=True)]).cumsum()
        self._recipe = recipe
        self._seed = seed

    def __getitem__(self, number: int) -> Clip:
        random, recipe = np.random.default_rng([self._seed, number]), self._recipe
        cached_video = self._cached_videos[
            np.searchsorted(self._ends, random.uniform(0, self._ends[-1]), "right")
        ]
        length, classes, read = (
            recipe.architecture.frames,
            list(cached_video.classes),
            cache(cached_video.read),
        )
        frames = [read(index) for index in self._frames(random, cached_video)]
        if cached_video.num_frames == 1:
            changes = augmentation.animating(random, length, cached_video.shape)
        else:
            changes = [augmentation.jittering(random, recipe.jitter)] * length
        frames = [
            change.apply(frame, cached_video.shape) for change, frame in zip(changes, frames, strict=True)
        ]
        shown = _objects([ids for _, ids in frames])
        if cached_video.num_frames > 1 and len(shown) == 1 and random.random() < recipe.paste:
            classes.append(classes[shown[0] - 1])
            frames = augmentation.with_copy(random, frames, shown[0], len(classes))
            shown = np.append(shown, len(classes))
        images, ids = map(np.stack, zip(*frames, strict=True))
        if recipe.recolour and random.random() < recipe.recolour:
            images = augmentation.recoloured(random, images, ids, shown)
        renumbered = np.zeros(len(classes) + 2, np.int16)
        renumbered[shown], renumbered[-1] = np.arange(1, len(shown) + 1), -1
        return Clip(images, renumbered[ids], np.array(classes, np.int64)[shown - 1])

    def _frames(self, random: Generator, cached_video: CachedVideo) -> list[int]:
        """Around a frame of some object, so that one that shows briefly is learned as well as the others."""
        length = self._recipe.architecture.frames
        whole = 0, cached_video.num_frames - 1
        first, last = (
            cached_video.extents[random.integers(len(cached_video.extents))]
            if cached_video.extents
            else whole
        )
        if random.random() < _ANYWHERE:
            first, last = whole
        span = min(int(random.integers(length, max(self._recipe.span, length) + 1)), cached_video.num_frames)
        offsets = np.linspace(0, span - 1, length).round().astype(int)
        start = np.clip(
            random.integers(first, last + 1) - random.choice(offsets), 0, cached_video.num_frames - span
        )
        return (start + offsets).tolist()


def _objects(ids: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    return np.flatnonzero(np.bincount(np.ravel(ids) + 1)[2:]) + 1
