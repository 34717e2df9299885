"""What a method sees and what it gives back: a window of frames in, pieces of tracklets out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from masklet.structures.images import RgbImage, resize, square_pixel_shape


@dataclass(frozen=True)
class DecodedFrame:
    """One decoded frame."""

    index: int
    time: float
    image: RgbImage
    name: str | None = None
    number: int | None = None
    """Its place in the source, which is past its index if frames were left out."""
    pixel_aspect: float = 1.0
    """The width of a pixel over its height."""
    latest: bool = False
    """It is the newest that a live source has, so that a window must not wait for more."""
    pts_seconds: float | None = None
    """Its time by a file's own clock, which may start late or start again. It is what a seek goes by."""

    def with_square_pixels(self) -> "DecodedFrame":
        """Stretched to its true proportions, as the networks are to see it."""
        if self.pixel_aspect == 1:
            return self
        shape = square_pixel_shape(self.image.shape, self.pixel_aspect)
        return replace(self, image=resize(self.image, *shape), pixel_aspect=1.0)


@dataclass(frozen=True)
class Window:
    """Consecutive frames of one shot. `before` is the frame ahead of them, unless the shot starts here."""

    frames: Sequence[DecodedFrame]
    shot: int
    before: DecodedFrame | None
