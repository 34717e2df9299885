"""Decoded frames, and the windows of them that a tracker works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from masklet.structures.images import RgbImage, resize, square_pixel_shape

_USUAL_RATE = 27  # frames a second
_MAX_STRIDE = 8


@dataclass(frozen=True)
class DecodedFrame:
    """One frame of a video, with its place in time."""

    index: int
    """Its place among the frames that are tracked, from 0."""
    time: float
    """Seconds since the source's first frame."""
    image: RgbImage
    """Upright uint8 RGB of shape (height, width, 3)."""
    name: str | None = None
    """Its file's name, if the video is a folder of images."""
    number: int | None = None
    """Its place in the source, which is past its index if frames were left out."""
    pixel_aspect: float = 1.0
    """The width of a pixel over its height."""
    latest: bool = False
    """Whether it is the newest frame of a live source, so that a window must not wait for more."""
    pts_seconds: float | None = None
    """Its presentation time by the file's own clock, which may start late or start again."""
    stretch: tuple[float, float] = (1.0, 1.0)
    """The factors in x and y from the source's pixels to those of `image`."""

    def with_square_pixels(self) -> "DecodedFrame":
        """Return the frame stretched to its true proportions, as the networks are to see it."""
        if self.pixel_aspect == 1:
            return self
        height, width = square_pixel_shape(self.image.shape, self.pixel_aspect)
        stretch = width / self.image.shape[1], height / self.image.shape[0]
        return replace(self, image=resize(self.image, height, width), pixel_aspect=1.0, stretch=stretch)


@dataclass(frozen=True)
class Window:
    """A bounded run of consecutive frames, which never spans a hard cut."""

    frames: Sequence[DecodedFrame]
    shot: int
    """The number of hard cuts before it."""
    before: DecodedFrame | None
    """The previous window's last frame, or None if a shot starts here."""


def frame_stride(frames: Sequence[DecodedFrame]) -> int:
    """Return how many of some consecutive frames span the time of one at the usual rates: 2 at 50 or 60."""
    seconds = abs(frames[-1].time - frames[0].time)
    rate = (len(frames) - 1) / seconds if seconds else 0
    return min(max(round(rate / _USUAL_RATE), 1), _MAX_STRIDE)
