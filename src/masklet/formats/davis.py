"""Read and write the DAVIS layout: a folder for each video, with a PNG map of ids for each frame."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from masklet.formats import reading
from masklet.formats.writing import Job, file_name
from masklet.structures.builder import TrackBuilder, build_tracks, default_timestamps
from masklet.structures.images import crop
from masklet.structures.masks import Mask
from masklet.structures.tracks import NO_CLASS, Tracks
from masklet.structures.video_info import VideoInfo
from masklet.utils.parsing import error_context
from masklet.video.folders import list_files, open_image

log = logging.getLogger(__name__)

MAX_TRACKS = 20
VOID = 255
_MAX_VALUES = 1000  # in one frame; a photograph or a soft matte has more
_COLOUR_FLAG = 1 << 24  # set in a packed RGB value, to tell it from a grey level or a palette index

# Pascal VOC's palette: an id's bits are dealt out to red, green and blue, from their top bits down.
PALETTE = [
    sum((id >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
    for id in range(256)
    for channel in range(3)
]


def read(folder: Path) -> Tracks:
    """Read a folder of PNG id maps as one video."""
    return read_maps(folder.resolve().name, list_files(folder, [".png"]))


def read_maps(name: str, files: Sequence[Path]) -> Tracks:
    """Read id maps as the frames of one video.

    Each value or colour but black is an object. In a palette file, 255 is void.
    """
    builders: dict[Any, TrackBuilder] = {}
    void = []
    size = None
    for frame, file in enumerate(files):
        with open_image(file) as image, error_context(file):
            size = size or reading.frame_size(image.height, image.width)
            if (image.height, image.width) != size:
                raise ValueError(
                    f"it is {image.width}×{image.height}, but {files[0].name} is {size[1]}×{size[0]}"
                )
            for value, mask in _objects(image):
                if value == VOID and image.mode == "P":
                    void.append((frame, mask.encode()))
                else:
                    builders.setdefault(value, TrackBuilder(value, {NO_CLASS: 1.0})).add(frame, mask.encode())
    if builders.keys() == {255}:  # binary masks, white on black
        builders[255].id = 1
    assert size
    video = VideoInfo(name, *size, default_timestamps(len(files)), [file.name for file in files])
    return build_tracks(video, [NO_CLASS], builders.values(), void)


def _objects(image: Image.Image) -> Iterator[tuple[Any, Mask]]:
    """Yield each nonzero value of an id map with its mask. A colour's value is given as text."""
    values = _pixel_values(image)
    foreground = Mask.from_array(values)
    cropped = crop(values, foreground.box)
    run_values = cropped.ravel()[np.flatnonzero(np.diff(cropped.ravel(), prepend=0))]  # far fewer to sort
    found = np.unique(run_values[run_values > 0])
    if len(found) > _MAX_VALUES:
        raise ValueError(
            f"it has {len(found):,} different values, so it is a photograph and not a map of ids"
        )
    for value in found.tolist():
        mask = Mask.from_patch(cropped == value, foreground.x, foreground.y, foreground.frame_shape)
        yield (value if value < _COLOUR_FLAG else f"#{value:x}"), mask


def _pixel_values(image: Image.Image) -> NDArray[Any]:
    """Return each pixel's value: a grey's level in any mode, a packed colour, or 0 if transparent."""
    if image.mode in ("P", "L") or image.mode.startswith("I"):
        return np.asarray(image)
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA"), np.int32), 2, 0)
    values = np.where((red == green) & (green == blue), red, _COLOUR_FLAG | red << 16 | green << 8 | blue)
    if not values.any() and not alpha.all():  # black on transparent: the alpha channel is the mask
        return np.where(alpha > 127, 255, 0)
    return np.where(alpha > 127, values, 0)


def write(job: Job) -> None:
    """Write the 20 most salient tracks of each video, numbered in that order, as the benchmark demands."""
    for tracks in job.videos:
        video = tracks.video
        ranked = sorted((track for track in tracks if not track.crowd), key=lambda track: -track.saliency)
        if len(ranked) > MAX_TRACKS:
            log.warning("%s: wrote the %d most salient of its %d tracks", video.name, MAX_TRACKS, len(ranked))
        values = {track.id: rank for rank, track in enumerate(ranked[:MAX_TRACKS], 1)}
        values |= {track.id: VOID for track in tracks if track.crowd}
        for frame in tracks.select(values).frames():
            frame = frame.disjoint()
            canvas = np.zeros((video.height, video.width), np.uint8)
            layers = [(VOID, rle) for rle in frame.ignore]
            layers += [(values[id], rle) for id, rle in zip(frame.ids, frame.masks, strict=True)]
            for value, rle in layers:
                mask = rle.decode()
                crop(canvas, mask.box)[mask.patch] = value
            image = Image.fromarray(canvas)
            image.putpalette(PALETTE)
            image.save(job.path(file_name(video.name), f"{video.frame_stem(frame.index)}.png"))
        job.write_images(video, "JPEGImages")
