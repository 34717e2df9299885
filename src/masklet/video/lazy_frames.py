"""The frames that every source yields, which are converted to RGB only on demand."""

from collections.abc import Callable
from typing import NamedTuple

from masklet.errors import MaskletError
from masklet.structures.images import RgbImage

MAX_SIDE_PIXELS = 16_384  # pixels
MAX_PIXELS = 85_000_000  # 12K cinema has 80 million


class LazyFrame(NamedTuple):
    """A frame whose image is made on demand. Its fields are those of `DecodedFrame`.

    `image` must be called before the next frame is taken from the source.
    """

    number: int
    time: float
    image: Callable[[], RgbImage]
    name: str | None = None
    pixel_aspect: float = 1.0
    latest: bool = False
    pts_seconds: float | None = None


class DamagedVideoError(MaskletError):
    """A video stopped decoding part of the way through."""


def check_frame_size(height: int, width: int, source: object) -> None:
    """Raise `MaskletError` if frames of this size are above the limit."""
    if max(height, width) > MAX_SIDE_PIXELS or height * width > MAX_PIXELS:
        raise MaskletError(
            f"{source} has frames of {width}×{height}, above the limit of "
            f"{MAX_PIXELS // 10**6} megapixels and {MAX_SIDE_PIXELS:,} a side"
        )
