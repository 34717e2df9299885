"""Reading a folder of pictures as the frames of a video."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from masklet.errors import MaskletError, first_line
from masklet.structures.images import RgbImage
from masklet.utils.listing import visible_entries
from masklet.video.lazy_frames import DamagedVideoError, check_frame_size

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def list_files(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    return [path for path in visible_entries(folder) if path.suffix.lower() in suffixes and path.is_file()]


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        kind = MaskletError if getattr(error, "errno", None) else DamagedVideoError  # a disk's fault may pass
        raise kind(f"cannot read {path} as a picture: {first_line(error)}") from error


def read_images(paths: Sequence[Path]) -> Iterator[RgbImage]:
    return map(image_reader(paths), paths)


def image_reader(paths: Sequence[Path]) -> Callable[[Path], RgbImage]:
    """Gives upright RGB. Frames deeper than 8 bits share one intensity range, taken from a sample of them."""
    limits = cache(lambda: _intensity_range(paths[:: max(len(paths) // 32, 1)]))

    def read(path: Path) -> RgbImage:
        if (image := _upright(path)).mode.startswith(("I", "F")):
            image = Image.fromarray(np.interp(np.asarray(image), limits(), (0, 255)).round().astype(np.uint8))
        return np.asarray(image.convert("RGB"))

    return read


def _upright(path: Path) -> Image.Image:
    with open_image(path) as image:
        check_frame_size(image.height, image.width, path)
        return ImageOps.exif_transpose(image)


def _intensity_range(paths: Sequence[Path]) -> tuple[float, float]:
    """All but the outermost pixels, so that one hot pixel doesn't darken the video."""
    ranges = np.array([np.percentile(np.asarray(_upright(path)), (0.01, 99.99)) for path in paths])
    return float(ranges.min()), float(ranges.max())
