"""Annotated footage as small files, one pair a frame, so that any clip of it can be read at once.

Writing them reads every picture and every mask, which is how a fault shows before the first step.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from masklet.errors import MaskletError
from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage, crop, network_shape, resize, square_pixel_shape
from masklet.structures.tracks import Frame, Tracks
from masklet.training.data.datasets import DataSet
from masklet.utils.files import atomic_write
from masklet.video import pixel_aspect, read_frames
from masklet.video.folders import list_files

Ids = NDArray[np.int16]
"""(height, width): 0 for the background, −1 where nothing is known, and n for a reel's nth object."""

_SPARE = 4 / 3  # frames are kept this much larger than the network sees them, so that zooming blurs nothing
_MAX_OBJECTS = np.iinfo(np.int16).max - 1


@dataclass(frozen=True)
class CachedVideo:
    """One video, or one picture, in a folder of its own."""

    folder: Path
    num_frames: int
    shape: tuple[int, int]
    """The height and width at which the network sees it."""
    classes: tuple[int, ...]
    extents: tuple[tuple[int, int], ...]
    """Each object's class, and its first and last frame."""

    def read(self, frame: int) -> tuple[RgbImage, Ids]:
        with (
            Image.open(self.folder / f"{frame}.jpg") as image,
            Image.open(self.folder / f"{frame}.png") as ids,
        ):
            return np.asarray(image), np.asarray(ids).astype(np.int16) - 1


class FrameCache:
    """A data set's videos that show any of the classes, or all. Their files exist once `write` returns."""

    def __init__(
        self, data: DataSet, classes: Sequence[str], size: int, folder: Path, keep_empty: bool = False
    ) -> None:
        indices = data.class_indices(classes)
        self._jobs: list[tuple[CachedVideo, Tracks, dict[int, int]]] = []
        for number, tracks in enumerate(data.videos):
            kept = [track for track in tracks if track.label in indices and track.num_frames]
            if len(objects := [track for track in kept if not track.crowd]) > _MAX_OBJECTS:
                raise MaskletError(f"{tracks.video.name} has more than the limit of {_MAX_OBJECTS:,} objects")
            if objects or keep_empty:
                video, extents = tracks.video, tuple((t.first_frame, t.last_frame) for t in objects)
                shape = network_shape(
                    *square_pixel_shape((video.height, video.width), pixel_aspect(video.source)), size
                )
                kinds = tuple(indices[track.label] for track in objects)
                ids = {track.id: -1 for track in kept} | {t.id: n for n, t in enumerate(objects, 1)}
                cached_video = CachedVideo(folder / str(number), video.num_frames, shape, kinds, extents)
                self._jobs.append((cached_video, tracks.select(ids), ids))
        self.cached_videos = [cached_video for cached_video, _, _ in self._jobs]
        if not self.cached_videos and not keep_empty:
            raise MaskletError(f"{data.path} has no object of the classes {', '.join(classes)}")
        self.num_frames = sum(cached_video.num_frames for cached_video in self.cached_videos)

    def fingerprint(self) -> str:
        """Changes when a mask, a class, a video's name or the size of a file of its footage does."""
        digest, sizes = hashlib.sha256(), cache(_total_bytes)
        for cached_video, tracks, _ in self._jobs:
            digest.update(
                repr((tracks.video.name, sizes(tracks.video.source), cached_video.classes)).encode()
            )
            for frame in tracks.frames():
                digest.update(repr((frame.ids, [m.counts for m in (*frame.masks, *frame.ignore)])).encode())
        return digest.hexdigest()

    def boxes(self) -> Iterator[tuple[CachedVideo, int, NDArray[np.intp], FloatArray]]:
        """Each frame's objects by their numbers in its reel, and their boxes in [0, 1]."""
        for cached_video, tracks, ids in self._jobs:
            size = np.tile([tracks.video.width, tracks.video.height], 2)
            for frame in tracks.frames():
                numbers = np.array([ids[id] for id in frame.ids] + [-1] * len(frame.ignore), np.intp)
                boxes = [*frame.boxes, *(region.decode().box for region in frame.ignore)]
                yield cached_video, frame.index, numbers, np.reshape(boxes, (-1, 4)) / size

    def write(self, advance: Callable[[int], None]) -> None:
        """Those that an earlier run wrote are kept. `advance` is told how many more frames are done."""
        pool = ThreadPoolExecutor()
        try:
            for frames in pool.map(lambda job: _write(*job), self._jobs):
                advance(frames)
        finally:
            pool.shutdown(cancel_futures=True)


def _total_bytes(source: Path) -> int:
    return sum(file.stat().st_size for file in (list_files(source) if source.is_dir() else [source]))


def _write(cached_video: CachedVideo, tracks: Tracks, ids: Mapping[int, int]) -> int:
    if cached_video.folder.exists():
        return cached_video.num_frames
    height, width = (round(_SPARE * side) for side in cached_video.shape)
    with atomic_write(cached_video.folder) as folder:
        folder.mkdir()
        for frame, image in zip(tracks.frames(), read_frames(tracks.video), strict=True):
            Image.fromarray(resize(image, height, width)).save(
                folder / f"{frame.index}.jpg", quality=95, subsampling=0
            )
            painted = cv2.resize(_painted(frame, ids), (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            Image.fromarray((painted + 1).astype(np.uint16)).save(
                folder / f"{frame.index}.png", compress_level=1
            )
    return cached_video.num_frames


def _painted(frame: Frame, ids: Mapping[int, int]) -> Ids:
    """Where masks overlap, the smaller object keeps the pixels, as a rucksack does on its wearer."""
    canvas = np.zeros((frame.video.height, frame.video.width), np.int16)
    masks = [(-1, region) for region in frame.ignore]
    masks += [(ids[id], mask) for id, mask in zip(frame.ids, frame.masks, strict=True)]
    for value, rle in sorted(masks, key=lambda pair: (pair[0] > 0, -pair[1].area)):
        mask = rle.decode()
        crop(canvas, mask.box)[mask.patch] = value
    return canvas
