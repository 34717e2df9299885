"""A result's pictures for the page, from the same reader that tracked them."""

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
from masklet.structures.tracks import VideoInfo
from masklet.video import Video, find_videos, open_video, pixel_aspect
from masklet.video.seeking import Seeker

_LONGEST, _THUMBNAIL = 1600, 96  # pixels a side


class Footage:
    """`problem` says why there are no pictures, if there are none."""

    def __init__(self, info: VideoInfo, store: Store, folder: Path) -> None:
        self._info, self._store, self._opening = info, store, threading.Lock()
        self._seekers: dict[str, Seeker] = {}
        self.problem, self.shape = None, (info.height, info.width)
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
        shrink = min(_LONGEST / max(self.shape), 1)
        return _jpeg(
            resize(self._image("frames", index), *(max(round(shrink * side), 1) for side in self.shape))
        )

    def thumbnail(self, index: int, mask: Mask) -> bytes:
        """A square around the object, in which all else is dimmed."""
        image, mask = resize(self._image("thumbnails", index), *self.shape), mask.resized(self.shape)
        height, width = mask.patch.shape
        side = 1.1 * max(height, width, 8)
        box = expand_box(mask.box, (side - width) / 2, (side - height) / 2, *self.shape)
        part = np.where(mask.within(box)[..., None], crop(image, box), crop(image, box) // 2)
        return _jpeg(resize(part, *(max(round(_THUMBNAIL * n / max(part.shape)), 1) for n in part.shape[:2])))

    def _image(self, purpose: str, index: int) -> RgbImage:
        """Each purpose has its own place in the file, so that thumbnails don't interrupt playing."""
        if self.problem or not self._info.source:
            raise MaskletError(self.problem)
        with self._opening:
            if purpose not in self._seekers:
                self._seekers[purpose] = Seeker(self._info, self._info.source, self._store.timestamps)
        image = self._seekers[purpose][index]
        try:
            self._video.check_unchanged(self._info.frame_number(index))
        except MaskletError as error:
            self.problem = str(error)
            raise
        return image


def point_to(stores: Mapping[str, Path], place: Path) -> None:
    """Record where the results' videos are now: at `place`, or in that folder."""
    videos: dict[str | None, Video] = {}
    for path in find_videos([place]).values():
        with suppress(MaskletError):
            video = open_video(path)
            videos[video.fingerprint] = video
    found = [
        (store, videos[mark])
        for store in map(Store.open, stores.values())
        if (mark := store.meta["fingerprint"]) in videos
    ]
    if not found:
        raise MaskletError(f"{place} is not the footage that was tracked")
    for store, video in found:
        store.update(**video.location)


def _open_if_same(path: Path, meta: Mapping[str, Any]) -> Video | None:
    """Files with the size and the date that they had aren't read again, which would take seconds an hour."""
    with suppress(MaskletError):
        video = open_video(path)
        if video.location["files"] == meta["files"] or video.fingerprint == meta["fingerprint"]:
            return video
    return None


def _jpeg(image: RgbImage) -> bytes:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()
