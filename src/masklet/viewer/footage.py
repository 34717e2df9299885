"""Read a result's frames and thumbnails for the page, with the same decoder that tracked them."""

import io
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from masklet.errors import MaskletError
from masklet.store import Store
from masklet.structures.boxes import expand_box
from masklet.structures.images import RgbImage, crop, resize, square_pixel_shape
from masklet.structures.masks import Mask
from masklet.structures.video_info import VideoInfo
from masklet.video import Video, find_videos, open_video, pixel_aspect
from masklet.video.seeking import Seeker

_MAX_FRAME_SIDE_PIXELS = 1600
_THUMBNAIL_SIDE_PIXELS = 96


class Footage:
    """Gives a result's frames and thumbnails as JPEG. If it cannot, `problem` says why.

    `shape` is the frames' height and width with square pixels.
    """

    def __init__(self, info: VideoInfo, store: Store, folder: Path) -> None:
        self._info = info
        self._store = store
        self._lock = threading.Lock()
        self._seekers: dict[str, Seeker] = {}
        self.problem: str | None = None
        self.shape = (info.height, info.width)
        advice = f"Point to it with: masklet view {folder} --video PATH"
        if info.source is None:
            self.problem = "This result is of a stream or of frames in memory, so it has no video to show."
        elif not info.source.exists():
            self.problem = f"The video is no longer at {info.source}. {advice}"
        elif not (video := _open_if_same(info.source, store.meta)):
            self.problem = f"{info.source} is no longer the video that was tracked. {advice}"
        else:
            self._video = video
            self.shape = square_pixel_shape(self.shape, pixel_aspect(info.source))

    def frame(self, index: int) -> bytes:
        """Return a frame as JPEG, scaled down if it is large."""
        scale = min(_MAX_FRAME_SIDE_PIXELS / max(self.shape), 1)
        height, width = (max(round(scale * side), 1) for side in self.shape)
        return _jpeg(resize(self._image("frames", index), height, width))

    def thumbnail(self, index: int, mask: Mask) -> bytes:
        """Return a square crop around a mask as JPEG, with the background dimmed."""
        image = resize(self._image("thumbnails", index), *self.shape)
        mask = mask.resized(self.shape)
        height, width = mask.patch.shape
        side = 1.1 * max(height, width, 8)
        box = expand_box(mask.box, (side - width) / 2, (side - height) / 2, *self.shape)
        part = np.where(mask.crop_to(box)[..., None], crop(image, box), crop(image, box) // 2)
        size = (max(round(_THUMBNAIL_SIDE_PIXELS * n / max(part.shape)), 1) for n in part.shape[:2])
        return _jpeg(resize(part, *size))

    def _image(self, purpose: str, index: int) -> RgbImage:
        """Decode a frame. Each purpose has its own seeker, so that thumbnails don't interrupt playback."""
        if self.problem or not self._info.source:
            raise MaskletError(self.problem)
        with self._lock:
            if purpose not in self._seekers:
                self._seekers[purpose] = Seeker(self._info, self._info.source, self._store.timestamps)
        image = self._seekers[purpose][index]
        try:
            self._video.check_unchanged(self._info.frame_number(index))
        except MaskletError as error:
            self.problem = str(error)
            raise
        return image


def relocate_videos(stores: Mapping[str, Path], new_path: Path) -> None:
    """Record where the results' videos are now: at `new_path`, or in that folder."""
    by_fingerprint: dict[str | None, Video] = {}
    for path in find_videos([new_path]).values():
        with suppress(MaskletError):
            video = open_video(path)
            by_fingerprint[video.fingerprint] = video
    found = [
        store for store in map(Store.open, stores.values()) if store.meta["fingerprint"] in by_fingerprint
    ]
    if not found:
        raise MaskletError(f"{new_path} is not the footage that was tracked")
    for store in found:
        store.update(**by_fingerprint[store.meta["fingerprint"]].location)


def _open_if_same(path: Path, meta: Mapping[str, Any]) -> Video | None:
    """Open a video, or return None if it is not the one that was tracked.

    Files whose sizes and dates are unchanged aren't hashed again, which takes seconds for an hour of video.
    """
    with suppress(MaskletError):
        video = open_video(path)
        if video.location["files"] == meta["files"] or video.fingerprint == meta["fingerprint"]:
            return video
    return None


def _jpeg(image: RgbImage) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=88)
    return file.getvalue()
