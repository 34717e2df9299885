"""Read a video in one way, whether it is a file, a folder of images, a stream or frames in memory."""

import math
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from masklet.errors import MaskletError, missing_file_error
from masklet.settings import check_times
from masklet.store.metadata import Metadata
from masklet.structures.frames import DecodedFrame
from masklet.structures.images import RgbImage, resize
from masklet.structures.video_info import DEFAULT_FPS
from masklet.video import files, folders
from masklet.video.fingerprint import VideoFiles
from masklet.video.lazy_frames import DamagedVideoError, LazyFrame, check_frame_size
from masklet.video.live import LiveSource

Source = str | os.PathLike[str] | Iterable[NDArray[Any] | Image.Image]
"""A video file, a folder of frames, a URL, `camera:N`, or frames: PIL images, or uint8 RGB arrays."""

_TOLERANCE_SECONDS = 1e-4  # a frame's time may fall this far short of the one that a user means by it


@dataclass(frozen=True)
class Video:
    """Footage that is decoded as it is read. Every frame has the size of the first."""

    name: str
    lazy_frames: Callable[[], Iterable[LazyFrame]]
    num_frames_hint: int | None
    path: Path | None = None
    files: VideoFiles | None = None
    frame_names: Sequence[str] | None = None
    repeatable: bool = True
    live_source: str | None = None
    """The camera or the host that a live video comes from."""
    start: float = 0.0
    end: float = math.inf

    @property
    def fingerprint(self) -> str | None:
        """A hash of the footage, the same wherever it lies. Streams and frames in memory have none."""
        return self.files.fingerprint if self.files else None

    @property
    def location(self) -> Metadata:
        """The path, and a digest of the files' sizes and dates. While they hold, so does the fingerprint."""
        source = str(self.path.resolve()) if self.path else None
        return Metadata(source=source, files=self.files.status_digest if self.files else None)

    def check_unchanged(self, frame_number: int = 0) -> None:
        """Raise `MaskletError` if the file that holds a frame is no longer the one that was opened."""
        if self.files:
            self.files.check(frame_number)

    def count(self) -> int:
        """Count all of the source's frames by decoding them, since a header may be wrong."""
        return sum(1 for _ in self.lazy_frames())

    def frames(
        self, on_damage: Callable[[str], None] | None = None, only: Container[int] | None = None
    ) -> Iterator[DecodedFrame]:
        """Yield the frames from `start` up to `end` seconds, indexed from 0.

        With `only`, frames of other indices are left out, and are not converted to RGB. With `on_damage`,
        a file that breaks off ends there, and the callback gets the message.
        """
        shape = None
        index = 0
        lazy_frame = None
        try:
            for lazy_frame in self.lazy_frames():
                image = None
                if shape is None:  # the source's first frame sets the size, even if it is left out
                    image = lazy_frame.image()
                    shape = image.shape[:2]
                if lazy_frame.time + _TOLERANCE_SECONDS >= self.end:
                    break
                if lazy_frame.time + _TOLERANCE_SECONDS < self.start:
                    continue
                if only is None or index in only:
                    image = lazy_frame.image() if image is None else image
                    image = image if image.shape[:2] == shape else resize(image, *shape)
                    self.check_unchanged(lazy_frame.number)
                    number, time, _, name, aspect, latest, pts_seconds = lazy_frame
                    yield DecodedFrame(index, time, image, name, number, aspect, latest, pts_seconds)
                index += 1
            self.check_unchanged()
        except DamagedVideoError as error:
            # A file that is being replaced looks damaged.
            self.check_unchanged(lazy_frame.number + 1 if lazy_frame else 0)
            if on_damage is None or not index:
                raise
            on_damage(str(error))
        if not index:
            where = f" between `start` and `end`; it has one at {lazy_frame.time:.2f} s" if lazy_frame else ""
            raise MaskletError(f"{self.path or self.live_source or self.name} holds no frames{where}")


def open_video(
    source: Source,
    name: str | None = None,
    fps: float | None = None,
    start: float | None = None,
    end: float | None = None,
) -> Video:
    """Open a source as a `Video`, from `start` up to `end` seconds.

    `fps` gives the rate of frames that have none, and overrides a file's own timestamps.
    """
    check_times(fps, start, end)
    video, seconds = _open_source(source, end or math.inf)
    if video.num_frames_hint and (fps or seconds is None):
        seconds = video.num_frames_hint / (fps or DEFAULT_FPS)
    if fps:
        video = replace(video, lazy_frames=partial(_retimed, video.lazy_frames, fps))
    video = replace(video, name=name or video.name, start=start or 0.0, end=end or math.inf)
    if video.num_frames_hint and seconds and (start or end):
        fraction = (min(video.end, seconds) - video.start) / seconds
        return replace(video, num_frames_hint=max(round(fraction * video.num_frames_hint), 1))
    return video


def _retimed(lazy_frames: Callable[[], Iterable[LazyFrame]], fps: float) -> Iterator[LazyFrame]:
    return (frame._replace(time=frame.number / fps) for frame in lazy_frames())


def _open_source(source: Source, end: float) -> tuple[Video, float | None]:
    """Return the whole video, and its duration in seconds if a header states one."""
    if live := LiveSource.parse(source):
        lazy_frames = partial(live.lazy_frames, end)
        return Video(live.name, lazy_frames, None, repeatable=False, live_source=live.display_name), None
    if not isinstance(source, str | os.PathLike):
        return _open_images(source), None
    path = Path(source)
    if not path.exists():
        raise missing_file_error(path)
    if path.is_dir():
        return _open_folder(path), None
    video_files = VideoFiles([path])
    num_frames, seconds = files.length(path)
    return Video(name_of(path), partial(files.lazy_frames, path), num_frames, path, video_files), seconds


def _open_images(images: Iterable[NDArray[Any] | Image.Image]) -> Video:
    if isinstance(images, np.ndarray) and images.shape[2:] in ((3,), (4,)):
        raise MaskletError("that array is a single image: give a list of frames, such as [image]")

    def lazy_frames() -> Iterator[LazyFrame]:
        return (LazyFrame(n, n / DEFAULT_FPS, partial(_to_rgb, image)) for n, image in enumerate(images))

    num_frames = len(images) if isinstance(images, Sized) else None
    return Video("frames", lazy_frames, num_frames, repeatable=isinstance(images, Sequence | np.ndarray))


def _open_folder(folder: Path) -> Video:
    paths = folders.list_files(folder)
    if not paths:
        raise MaskletError(f"{folder} holds no frames")

    def lazy_frames() -> Iterator[LazyFrame]:
        read = folders.image_reader(paths)
        return (LazyFrame(n, n / DEFAULT_FPS, partial(read, file), file.name) for n, file in enumerate(paths))

    names = [file.name for file in paths]
    return Video(name_of(folder), lazy_frames, len(paths), folder, VideoFiles(paths), names)


def name_of(path: Path) -> str:
    """Return a video's default name: that of its folder, or of its file without the suffix."""
    return path.resolve().name if path.is_dir() else path.stem


def pixel_aspect(path: Path | None) -> float:
    """Return the width of an upright pixel over its height, as a player shows it."""
    return next(files.lazy_frames(path)).pixel_aspect if path and path.is_file() else 1.0


def _to_rgb(frame: NDArray[Any] | Image.Image) -> RgbImage:
    """Convert a user's frame to upright RGB. It always copies, since a camera may reuse its buffer."""
    if not isinstance(frame, Image.Image):
        array = np.asarray(frame)
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise MaskletError(
                "a frame must be uint8 of shape (height, width) or (height, width, 1, 3 or 4), "
                f"not {array.dtype} of shape {array.shape}"
            )
        frame = Image.fromarray(array.reshape(array.shape[:2]) if array.shape[2:] == (1,) else array)
    check_frame_size(frame.height, frame.width, "the input")
    if frame.mode.startswith(("I", "F")):
        raise MaskletError(f"a frame must have 8 bits a channel, not PIL's mode {frame.mode}")
    return np.asarray(ImageOps.exif_transpose(frame).convert("RGB"))
