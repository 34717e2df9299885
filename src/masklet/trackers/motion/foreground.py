"""What differs from the background of a video, as blobs that each hold one or more animals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
_NOISE_FACTOR = 4  # an outline lies this far above the level that a tenth of the pixels reach
_MIN_SIZE, _MIN_CORE_SIZE = 0.15, 0.3  # of a blob and of a core that is an animal, in usual bodies
_MAX_FOREGROUND_SHARE = 0.4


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
    body_area: float = 1.0
    """The area of a usual animal's core, in pixels."""
    count: int = 0
    """How many animals are usually in view."""

    @classmethod
    def of(cls, video: Video, region: Region | None, progress: Progress | None) -> "Foreground":
        """Read a whole video to find its background. If its camera moves, raise `MaskletError`."""
        view, samples = sample_video(video, region, progress)
        found = cls(view, Background.median_of(samples), 0, 0)._with_levels(samples)
        background = found.background.without_ghosts(samples, found._outline_level)
        found = replace(found, background=background)._with_levels(samples)
        differences = list(map(found._difference, samples))
        shares = [np.count_nonzero(each > _MIN_CONTRAST) / view.area.area for each in differences]
        if np.median(shares) > _MAX_FOREGROUND_SHARE:
            raise moving_camera_error(video.name)
        areas = [[core.area for core in parts_above(each, found._core_level)] for each in differences]
        body_area = _usual_area([area for own in areas for area in own])
        counts = [sum(area >= _MIN_CORE_SIZE * body_area for area in own) for own in areas]
        return replace(found, body_area=body_area, count=int(np.percentile(counts, 80, method="lower")))

    def blobs(self, image: RgbImage) -> list[Blob]:
        """Return a frame's blobs, the largest first."""
        difference, area = self._difference(self.view.pixels(image)), self.view.area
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

    def _difference(self, pixels: Pixels) -> Pixels:
        difference, area = self.background.difference(pixels), self.view.area
        return difference if area.area == area.patch.size else difference * area.patch

    def _with_levels(self, samples: Sequence[Pixels]) -> "Foreground":
        """Measure the noise, and the contrast in those samples that show more than noise."""
        peaks, noises = [], []
        for difference in map(self._difference, samples):
            peaks.append(cv2.blur(difference, (3, 3)).max())
            noises.append(np.percentile(difference[::7, ::7], 90))
        noise = _NOISE_FACTOR * float(np.median(noises))
        floor = _MIN_CONTRAST + min(noise, _MIN_CONTRAST)
        return replace(
            self, contrast=float(np.median([peak for peak in peaks if peak > floor] or 255)), noise=noise
        )


def _usual_area(areas: Sequence[int]) -> float:
    """Return the median area, without the specks: they are many, but hold few of the pixels."""
    if not areas:
        return 1.0
    ranked = np.sort(areas)
    by_pixels = ranked[np.searchsorted(ranked.cumsum(), ranked.sum() / 2)]
    return float(np.median(ranked[ranked >= _MIN_SIZE * by_pixels]))
