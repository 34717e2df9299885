"""The endless dataset of augmented clips that HEVis is trained on."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from masklet.training.data import augmentation
from masklet.training.data.frame_cache import CachedVideo
from masklet.training.hevis.recipes import Recipe

_UNANCHORED_SHARE = 0.25  # of the clips, which needn't show an object and so give examples of empty scenes


class Clip(NamedTuple):
    """One training example."""

    images: NDArray[np.uint8]
    """RGB of shape (T, H, W, 3)."""
    ids: NDArray[np.int16]
    """(T, H, W): 0 for the background, −1 for an ignore region, and n for the clip's nth object."""
    classes: NDArray[np.int64]
    """Each object's class index, or −1 if it is unknown."""


class Clips:
    """An endless dataset. A clip depends only on the seed and its index, in any process and at any time.

    Each dataset gets its weight's share of the clips, and its videos share that by their length.
    """

    def __init__(
        self, datasets: Sequence[Sequence[CachedVideo]], weights: Sequence[float], recipe: Recipe, seed: int
    ) -> None:
        self._videos = [video for videos in datasets for video in videos]
        lengths = [np.array([video.num_frames for video in videos]) for videos in datasets]
        shares = [weight * frames / frames.sum() for weight, frames in zip(weights, lengths, strict=True)]
        self._cumulative = np.concatenate(shares).cumsum()
        self._recipe = recipe
        self._seed = seed

    def __getitem__(self, index: int) -> Clip:
        random = np.random.default_rng([self._seed, index])
        recipe = self._recipe
        video = self._videos[
            np.searchsorted(self._cumulative, random.uniform(0, self._cumulative[-1]), "right")
        ]
        classes = list(video.classes)
        read = cache(video.read)
        frames = [read(frame) for frame in self._sample_frames(random, video)]
        if video.num_frames == 1:
            transforms = augmentation.random_motion(random, len(frames), video.shape)
        else:
            transforms = [augmentation.random_jitter(random, recipe.jitter)] * len(frames)
        frames = [
            transform.apply(frame, video.shape) for transform, frame in zip(transforms, frames, strict=True)
        ]
        visible = _visible_ids([ids for _, ids in frames])
        if video.num_frames > 1 and len(visible) == 1 and random.random() < recipe.paste:
            classes.append(classes[visible[0] - 1])
            frames = augmentation.copy_paste(random, frames, visible[0], len(classes))
            visible = np.append(visible, len(classes))
        images, ids = map(np.stack, zip(*frames, strict=True))
        if recipe.recolour and random.random() < recipe.recolour:
            images = augmentation.recoloured(random, images, ids, visible)
        renumbered = np.zeros(len(classes) + 2, np.int16)
        renumbered[visible] = np.arange(1, len(visible) + 1)
        renumbered[-1] = -1
        return Clip(images, renumbered[ids], np.array(classes, np.int64)[visible - 1])

    def _sample_frames(self, random: Generator, video: CachedVideo) -> list[int]:
        """Choose a clip's frames around a random object, so that brief objects are seen as often as any."""
        length = self._recipe.architecture.frames
        whole_video = 0, video.num_frames - 1
        first, last = video.extents[random.integers(len(video.extents))] if video.extents else whole_video
        if random.random() < _UNANCHORED_SHARE:
            first, last = whole_video
        span = min(int(random.integers(length, max(self._recipe.span, length) + 1)), video.num_frames)
        offsets = np.linspace(0, span - 1, length).round().astype(int)
        anchor = random.integers(first, last + 1)
        start = np.clip(anchor - random.choice(offsets), 0, video.num_frames - span)
        return (start + offsets).tolist()


def _visible_ids(id_maps: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    """Return the ids above 0 that occur in the maps, in order."""
    return np.flatnonzero(np.bincount(np.ravel(id_maps) + 1)[2:]) + 1
