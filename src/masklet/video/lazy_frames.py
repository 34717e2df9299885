"""What every kind of source gives: frames whose pictures are made only if they are wanted."""

from collections.abc import Callable
from typing import NamedTuple

from masklet.errors import MaskletError
from masklet.structures.images import RgbImage

MAX_SIDE, MAX_PIXELS = 16_384, 85_000_000  # 12K cinema has 80 million


class LazyFrame(NamedTuple):
    """The fields are those of `DecodedFrame`. `picture` must be called before the next entry is taken."""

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
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise MaskletError(
            f"{source} has frames of {width}×{height}, above the limit of "
            f"{MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} a side"
        )
