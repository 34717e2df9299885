"""A cache of annotated footage as an image and an id map for each frame, for random access to clips.

Writing it reads every image and every mask, so that a fault shows before the first training step.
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
from masklet.training.data.datasets import Dataset
from masklet.utils.files import atomic_write
from masklet.video import pixel_aspect, read_frames
from masklet.video.folders import list_files

IdMap = NDArray[np.int16]
"""(height, width): 0 for the background, −1 for an ignore region, and n for the video's nth object."""

_OVERSAMPLING = 4 / 3  # frames are cached this much larger than the input, so that zooming blurs nothing
_MAX_OBJECTS = np.iinfo(np.int16).max - 1


@dataclass(frozen=True)
class CachedVideo:
    """One video or one image of a frame cache, in a folder of its own."""

    folder: Path
    num_frames: int
    shape: tuple[int, int]
    """The height and width at which the network sees it."""
    classes: tuple[int, ...]
    """Each object's class index."""
    extents: tuple[tuple[int, int], ...]
    """Each object's first and last frame."""

    def read(self, frame: int) -> tuple[RgbImage, IdMap]:
        """Return a frame's image and id map. Both are a third larger than `shape`."""
        with (
            Image.open(self.folder / f"{frame}.jpg") as image,
            Image.open(self.folder / f"{frame}.png") as ids,
        ):
            return np.asarray(image), np.asarray(ids).astype(np.int16) - 1


class FrameCache:
    """The cache of a dataset's videos that show any of the classes, or of all with `keep_empty`.

    `size` is the short side of the network's input, in pixels. The files exist once `write` returns.
    """

    def __init__(
        self, data: Dataset, classes: Sequence[str], size: int, folder: Path, keep_empty: bool = False
    ) -> None:
        indices = data.class_indices(classes)
        self._entries: list[tuple[CachedVideo, Tracks, dict[int, int]]] = []
        for number, tracks in enumerate(data.videos):
            kept = [track for track in tracks if track.label in indices and track.num_frames]
            objects = [track for track in kept if not track.crowd]
            if len(objects) > _MAX_OBJECTS:
                raise MaskletError(f"{tracks.video.name} has more than the limit of {_MAX_OBJECTS:,} objects")
            if objects or keep_empty:
                video = tracks.video
                extents = tuple((t.first_frame, t.last_frame) for t in objects)
                shape = network_shape(
                    *square_pixel_shape((video.height, video.width), pixel_aspect(video.source)), size
                )
                class_indices = tuple(indices[track.label] for track in objects)
                ids = {track.id: -1 for track in kept} | {t.id: n for n, t in enumerate(objects, 1)}
                cached_video = CachedVideo(
                    folder / str(number), video.num_frames, shape, class_indices, extents
                )
                self._entries.append((cached_video, tracks.select(ids), ids))
        self.cached_videos = [cached_video for cached_video, _, _ in self._entries]
        if not self.cached_videos and not keep_empty:
            raise MaskletError(f"{data.path} has no object of the classes {', '.join(classes)}")
        self.num_frames = sum(cached_video.num_frames for cached_video in self.cached_videos)

    def fingerprint(self) -> str:
        """Return a digest of the masks, the classes, the videos' names and the sizes of their files."""
        digest = hashlib.sha256()
        sizes = cache(_total_bytes)
        for cached_video, tracks, _ in self._entries:
            digest.update(
                repr((tracks.video.name, sizes(tracks.video.source), cached_video.classes)).encode()
            )
            for frame in tracks.frames():
                digest.update(repr((frame.ids, [m.counts for m in (*frame.masks, *frame.ignore)])).encode())
        return digest.hexdigest()

    def boxes(self) -> Iterator[tuple[CachedVideo, int, NDArray[np.intp], FloatArray]]:
        """Yield each frame's video, index, object ids as in its id map, and (n, 4) boxes in [0, 1]."""
        for cached_video, tracks, ids in self._entries:
            size = np.tile([tracks.video.width, tracks.video.height], 2)
            for frame in tracks.frames():
                object_ids = np.array([ids[id] for id in frame.ids] + [-1] * len(frame.ignore), np.intp)
                boxes = [*frame.boxes, *(region.decode().box for region in frame.ignore)]
                yield cached_video, frame.index, object_ids, np.reshape(boxes, (-1, 4)) / size

    def write(self, advance: Callable[[int], None]) -> None:
        """Write the videos that no earlier run wrote. `advance` is told how many more frames are done."""
        pool = ThreadPoolExecutor()
        try:
            for frames in pool.map(lambda entry: _write_video(*entry), self._entries):
                advance(frames)
        finally:
            pool.shutdown(cancel_futures=True)


def _total_bytes(source: Path) -> int:
    return sum(file.stat().st_size for file in (list_files(source) if source.is_dir() else [source]))


def _write_video(cached_video: CachedVideo, tracks: Tracks, ids: Mapping[int, int]) -> int:
    if cached_video.folder.exists():
        return cached_video.num_frames
    height, width = (round(_OVERSAMPLING * side) for side in cached_video.shape)
    with atomic_write(cached_video.folder) as folder:
        folder.mkdir()
        for frame, image in zip(tracks.frames(), read_frames(tracks.video), strict=True):
            Image.fromarray(resize(image, height, width)).save(
                folder / f"{frame.index}.jpg", quality=95, subsampling=0
            )
            id_map = cv2.resize(_id_map(frame, ids), (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            Image.fromarray((id_map + 1).astype(np.uint16)).save(
                folder / f"{frame.index}.png", compress_level=1
            )
    return cached_video.num_frames


def _id_map(frame: Frame, ids: Mapping[int, int]) -> IdMap:
    """Paint a frame's masks. Where they overlap the smaller one wins, as a rucksack does on its wearer."""
    canvas = np.zeros((frame.video.height, frame.video.width), np.int16)
    masks = [(-1, region) for region in frame.ignore]
    masks += [(ids[id], mask) for id, mask in zip(frame.ids, frame.masks, strict=True)]
    for value, rle in sorted(masks, key=lambda pair: (pair[0] > 0, -pair[1].area)):
        mask = rle.decode()
        crop(canvas, mask.box)[mask.patch] = value
    return canvas
