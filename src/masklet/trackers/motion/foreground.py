"""What differs from the background of a video, as blobs that each hold one or more animals."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask
from masklet.structures.region import Region
from masklet.trackers.motion.background import Background, parts_above
from masklet.trackers.motion.samples import Pixels, View, moving_camera_error, sample_video
from masklet.utils.progress import Progress
from masklet.video import Video

# As shares of the animals' contrast: an outline takes in wings and tails, and a core only the body.
_OUTLINE, _CORE = 0.22, 0.5
_MIN_CONTRAST = 16  # grey levels
_NOISE_FACTOR = 6  # an outline lies this many times above the level that a quarter of the pixels reach
_MIN_SIZE, _MIN_CORE_SIZE = 0.15, 0.3  # of a blob and of a core that is an animal, in usual bodies
_STEADY_SHARE = 0.65  # below this share of its usual most, the foreground has lost animals
_MIN_GHOST_SIZE = 0.04
_MAX_NOISE = 150  # with more, most of the picture never holds still


@dataclass(frozen=True, eq=False)
class Blob:
    """A connected part of the foreground."""

    mask: Mask
    cores: Sequence[Mask]
    """Its parts of high contrast that are large enough to be an animal each."""
    size: float
    """The area of all its high contrast, in bodies of the video's usual animal."""

    @property
    def capacity(self) -> int:
        """How many animals it seems to hold."""
        return max(len(self.cores), int(self.size + 0.3), 1)

    def joined(self, other: "Blob") -> "Blob":
        return Blob(Mask.union([self.mask, other.mask]), self.cores or other.cores, self.size + other.size)


@dataclass(frozen=True)
class Foreground:
    """Finds the blobs in a video's frames. All that it goes by is measured on that video."""

    view: View
    background: Background
    contrast: float
    """By how many levels an animal differs from the background."""
    noise: float
    body_area: float
    """The area of a usual animal's core, in pixels."""
    count: int
    """How many animals there are if they stay in view, as in an arena, or 0 if they come and go."""

    @classmethod
    def of(cls, video: Video, region: Region | None, progress: Progress | None) -> "Foreground":
        """Read a whole video to find its background. If its camera moves, raise `MaskletError`."""
        view, samples = sample_video(video, region, progress)
        rough = cls._measured(view, Background.median_of(samples), samples)
        levels = rough._outline_level, max(rough._outline_level / 2, rough.noise, _MIN_CONTRAST / 2)
        background = rough.background.without_ghosts(samples, levels, _MIN_GHOST_SIZE * rough.body_area)
        found = cls._measured(view, background, samples)
        if found.noise > _MAX_NOISE:
            raise moving_camera_error(video.name)
        return found

    @classmethod
    def _measured(cls, view: View, background: Background, samples: Sequence[Pixels]) -> "Foreground":
        """Measure the noise, and then the animals in those samples that show more than noise."""
        differences = [_difference(view, background, sample) for sample in samples]
        is_inside = view.area.patch[::7, ::7]
        noise = _NOISE_FACTOR * float(
            np.median([np.percentile(d[::7, ::7][is_inside], 75) for d in differences])
        )
        peaks = np.array([cv2.blur(each, (3, 3)).max() for each in differences])
        peaks = peaks[peaks > _MIN_CONTRAST + min(noise, _MIN_CONTRAST)]
        contrast = float(np.median(peaks)) if len(peaks) else 255.0
        areas = [[core.area for core in parts_above(each, _CORE * contrast)] for each in differences]
        body_area = _usual_area([area for own in areas for area in own])
        counts = [sum(area >= _MIN_CORE_SIZE * body_area for area in own) for own in areas]
        low, high = np.percentile(list(map(sum, areas)), [10, 90])
        count = int(np.percentile(counts, 80, method="lower")) if low >= _STEADY_SHARE * high else 0
        return cls(view, background, contrast, noise, body_area, count)

    def blobs(self, image: RgbImage) -> list[Blob]:
        """Return a frame's blobs, the largest first."""
        difference, area = _difference(self.view, self.background, self.view.pixels(image)), self.view.area
        blobs = []
        for part in parts_above(difference, self._outline_level):
            if part.area < _MIN_SIZE * self.body_area:
                continue
            x, y = part.x + area.x, part.y + area.y
            cores = list(parts_above(crop(difference, part.box) * part.patch, self._core_level))
            if (size := sum(core.area for core in cores) / self.body_area) >= _MIN_SIZE:
                large = [
                    Mask(core.patch, x + core.x, y + core.y, area.frame_shape)
                    for core in cores
                    if core.area >= _MIN_CORE_SIZE * self.body_area
                ]
                blobs.append(Blob(Mask(part.patch, x, y, area.frame_shape), large, size))
        return sorted(blobs, key=lambda blob: -blob.size)

    @property
    def _outline_level(self) -> float:
        return min(max(_OUTLINE * self.contrast, self.noise), self._core_level)

    @property
    def _core_level(self) -> float:
        return _CORE * self.contrast


def _difference(view: View, background: Background, pixels: Pixels) -> Pixels:
    difference, area = background.difference(pixels), view.area
    return difference if area.area == area.patch.size else difference * area.patch


def _usual_area(areas: Sequence[int]) -> float:
    """Return the median area, without the specks: they are many, but hold few of the pixels."""
    if not areas:
        return 1.0
    ranked = np.sort(areas)
    by_pixels = ranked[np.searchsorted(ranked.cumsum(), ranked.sum() / 2)]
    return float(np.median(ranked[ranked >= _MIN_SIZE * by_pixels]))
