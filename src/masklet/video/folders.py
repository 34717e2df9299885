"""Read a folder of images as the frames of a video."""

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
    """Return a folder's visible files that have one of these suffixes, in any case."""
    return [path for path in visible_entries(folder) if path.suffix.lower() in suffixes and path.is_file()]


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image with PIL, and turn a failure to read it into `MaskletError`."""
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        # An I/O error may pass, so it does not count as damage.
        error_type = MaskletError if getattr(error, "errno", None) else DamagedVideoError
        raise error_type(f"cannot read {path} as an image: {first_line(error)}") from error


def read_images(paths: Sequence[Path]) -> Iterator[RgbImage]:
    """Read each file in turn as upright RGB."""
    return map(image_reader(paths), paths)


def image_reader(paths: Sequence[Path]) -> Callable[[Path], RgbImage]:
    """Return a function that reads one of these files as upright RGB.

    Frames deeper than 8 bits share one intensity range, which is taken from a sample of them.
    """
    limits = cache(lambda: _intensity_range(paths[:: max(len(paths) // 32, 1)]))

    def read(path: Path) -> RgbImage:
        if (image := _read_upright(path)).mode.startswith(("I", "F")):
            image = Image.fromarray(np.interp(np.asarray(image), limits(), (0, 255)).round().astype(np.uint8))
        return np.asarray(image.convert("RGB"))

    return read


def _read_upright(path: Path) -> Image.Image:
    with open_image(path) as image:
        check_frame_size(image.height, image.width, path)
        return ImageOps.exif_transpose(image)


def _intensity_range(paths: Sequence[Path]) -> tuple[float, float]:
    """Return the range of intensities without outliers, so that one hot pixel doesn't darken the video."""
    ranges = np.array([np.percentile(np.asarray(_read_upright(path)), (0.01, 99.99)) for path in paths])
    return float(ranges.min()), float(ranges.max())
