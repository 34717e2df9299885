"""Frames from all through a video, of which its background is made."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from masklet.errors import MaskletError
from masklet.ops.camera import has_shifted
from masklet.ops.colour import is_grey
from masklet.ops.optical_flow import thumbnail
from masklet.structures.frames import DecodedFrame
from masklet.structures.images import RgbImage, crop
from masklet.structures.masks import Mask
from masklet.structures.region import Region
from masklet.utils.progress import Progress
from masklet.video import Video

Pixels = NDArray[Any]
"""uint8 of shape (height, width) for grey footage, and otherwise (height, width, 3)."""

_MAX_SAMPLES = 64
_MIN_SAMPLES = 8
_MAX_BYTES = 2**28
_THUMBNAIL_PIXELS = 240 * 320
_MAX_SHIFTED_SHARE = 0.15  # of the samples, as when the camera is knocked and comes back


@dataclass(frozen=True)
class View:
    """The part of each frame that is searched, and whether its colours say anything."""

    area: Mask
    is_grey: bool

    @classmethod
    def of(cls, frame: DecodedFrame, region: Region | None) -> "View":
        area = region.mask(frame) if region else Mask.from_array(np.ones(frame.image.shape[:2], bool))
        return cls(area, is_grey(frame.image))

    def pixels(self, image: RgbImage) -> Pixels:
        part = crop(image, self.area.box)
        return cv2.cvtColor(part, cv2.COLOR_RGB2GRAY) if self.is_grey else part.copy()


class _EveryNth:
    """The indices that a stride divides. It grows if a video turns out longer than its header says."""

    def __init__(self) -> None:
        self.stride = 1

    def __contains__(self, index: Any) -> bool:
        return bool(index % self.stride == 0)


def sample_video(video: Video, region: Region | None, progress: Progress | None) -> tuple[View, list[Pixels]]:
    """Read a whole video, and return evenly spaced frames of it. Refuse one whose camera moves."""
    if not video.repeatable:
        raise MaskletError("`detector` motion needs a recorded video, since it reads all of it beforehand")
    frames = map(DecodedFrame.with_square_pixels, video.frames(lambda _: None, chosen := _EveryNth()))
    view = View.of(first := next(frames), region)
    samples = {first.time: (pixels := view.pixels(first.image))}
    limit = int(np.clip(_MAX_BYTES // pixels.nbytes, _MIN_SAMPLES, _MAX_SAMPLES))
    chosen.stride = (video.num_frames_hint or 0) // limit + 1
    for frame in frames:
        samples[frame.time] = view.pixels(frame.image)
        if len(samples) > limit:
            samples, chosen.stride = dict(list(samples.items())[::2]), 2 * chosen.stride
        if progress:
            progress("finding the background", frame.index + 1, video.num_frames_hint)
    _check_camera(samples, video.name)
    return view, list(samples.values())


def moving_camera_error(name: str, when: str = "") -> MaskletError:
    return MaskletError(
        f"the camera moves in {name}{when}, and `detector` motion needs a fixed one: "
        "choose a steady part with `start` and `end`, or give `boxes`"
    )


def _check_camera(samples: dict[float, Pixels], name: str) -> None:
    """Refuse samples that have often shifted, from the first one or from the one before."""
    thumbnails = [np.atleast_3d(thumbnail(each, _THUMBNAIL_PIXELS)).mean(axis=2) for each in samples.values()]
    times = [
        time
        for time, previous, own in zip(list(samples)[1:], thumbnails, thumbnails[1:], strict=False)
        if has_shifted(thumbnails[0], own) or has_shifted(previous, own)
    ]
    if len(times) > _MAX_SHIFTED_SHARE * len(samples):
        raise moving_camera_error(name, f" by {times[0]:.1f} s")
