"""Reading a folder of pictures as the frames of a video."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from masklet.errors import MaskletError, first_line
from masklet.pictures import Picture
from masklet.video.entries import DamagedVideoError, check_frame_size

PICTURE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def natural(name: str) -> tuple[list[Any], str]:
    """A sorting key under which frame_2 comes before frame_10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def visible(folder: Path) -> list[Path]:
    """What a folder holds, less hidden files, in natural order."""
    return sorted(
        (path for path in folder.iterdir() if path.name[0] != "."), key=lambda path: natural(path.name)
    )


def list_files(folder: Path, suffixes: Collection[str] = PICTURE_SUFFIXES) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in suffixes and path.is_file()]


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        kind = MaskletError if getattr(error, "errno", None) else DamagedVideoError  # a disk's fault may pass
        raise kind(f"cannot read {path} as a picture: {first_line(error)}") from error


def read_pictures(paths: Sequence[Path]) -> Iterator[Picture]:
    return map(picture_reader(paths), paths)


def picture_reader(paths: Sequence[Path]) -> Callable[[Path], Picture]:
    """Gives upright RGB. Frames deeper than 8 bits share one intensity range, taken from a sample of them."""
    limits = cache(lambda: _intensity_range(paths[:: max(len(paths) // 32, 1)]))

    def read(path: Path) -> Picture:
        if (image := _upright(path)).mode.startswith(("I", "F")):
            image = Image.fromarray(np.interp(np.asarray(image), limits(), (0, 255)).round().astype(np.uint8))
        return np.asarray(image.convert("RGB"))

    return read


def _upright(path: Path) -> Image.Image:
    with open_picture(path) as image:
        check_frame_size(image.height, image.width, path)
        return ImageOps.exif_transpose(image)


def _intensity_range(paths: Sequence[Path]) -> tuple[float, float]:
    """All but the outermost pixels, so that one hot pixel doesn't darken the video."""
    ranges = np.array([np.percentile(np.asarray(_upright(path)), (0.01, 99.99)) for path in paths])
    return float(ranges.min()), float(ranges.max())
