"""One way to read a video, whether it is a file, a folder of pictures or frames in memory."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import count, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from masklet.errors import MaskletError
from masklet.pictures import Picture, resize
from masklet.tracks import DEFAULT_FPS
from masklet.video import files, folders
from masklet.windows import Still

Source = str | os.PathLike[str] | Iterable[NDArray[Any] | Image.Image]
"""A video file, a folder of frames, or frames themselves: PIL images, or uint8 arrays in RGB order."""

VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"),
    *(".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
)


@dataclass(frozen=True)
class Video:
    """Footage that is decoded as it is read. Every picture has the size of the first."""

    name: str
    decode: Callable[[], Iterable[tuple[float, Picture]]]
    num_frames_hint: int | None
    path: Path | None = None
    fingerprint: str | None = None
    """The same for the same footage wherever it lies. Frames in memory have none."""
    frame_names: Sequence[str] | None = None
    repeatable: bool = True

    def stills(self, on_damage: Callable[[str], None] | None = None) -> Iterator[Still]:
        """With `on_damage`, a file that breaks off ends there, and the callback gets the message."""
        shape = None
        try:
            for index, (time, picture), name in zip(count(), self.decode(), self.frame_names or repeat(None)):
                shape = shape or picture.shape[:2]
                yield Still(
                    index, time, picture if picture.shape[:2] == shape else resize(picture, *shape), name
                )
        except files.DamagedVideoError as error:
            if on_damage is None:
                raise
            on_damage(str(error))
        if shape is None:
            raise MaskletError(f"{self.path or self.name} holds no frames")


def open_video(source: Source, name: str | None = None, fps: float | None = None) -> Video:
    """`fps` gives the rate of frames that have none, and overrides a file's own times."""
    if fps is not None and not 0 < fps <= 1e6:
        raise MaskletError(f"fps must be above 0 and at most a million, not {fps}")

    def timed(pictures: Iterable[Picture]) -> Iterator[tuple[float, Picture]]:
        return ((index / (fps or DEFAULT_FPS), picture) for index, picture in enumerate(pictures))

    if not isinstance(source, str | os.PathLike):
        if isinstance(source, np.ndarray) and source.shape[2:] in ((3,), (4,)):
            raise MaskletError("that array is a single picture: give a list of frames, such as [picture]")
        length = len(source) if isinstance(source, Sized) else None
        repeatable = isinstance(source, Sequence | np.ndarray)
        return Video(name or "frames", lambda: timed(map(_rgb, source)), length, repeatable=repeatable)
    path = Path(source)
    if not path.exists():
        raise MaskletError(f"{path} does not exist")
    name = name or _name(path)
    if path.is_dir():
        frames = folders.list_files(path)
        names = [frame.name for frame in frames]
        mark = _fingerprint(frames)
        return Video(name, lambda: timed(folders.read_pictures(frames)), len(frames), path, mark, names)

    def decode() -> Iterator[tuple[float, Picture]]:
        return timed(picture for _, picture in files.decode(path)) if fps else files.decode(path)

    return Video(name, decode, files.count_frames(path), path, _fingerprint([path]))


def find_videos(inputs: Iterable[Path]) -> dict[str, Path]:
    """Each video among files, folders of frames and folders of either, under a name of its own."""
    found = {video.resolve(): video for path in inputs for video in _expand(path)}
    names = {path: _name(path) for path in found.values()}
    for depth in count(1):
        uses = Counter(name.casefold() for name in names.values())  # some disks ignore case
        clashes = [path for path, name in names.items() if uses[name.casefold()] > 1]
        if not clashes:
            break
        for number, path in enumerate(clashes, 1):
            parts = path.resolve().parts[1:]
            names[path] = "-".join(parts[-depth:]) + (f"-{number}" if depth > len(parts) else "")
    return {name: path for path, name in names.items()}


def _expand(path: Path) -> list[Path]:
    if not path.exists():
        raise MaskletError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    videos = folders.list_files(path, VIDEO_SUFFIXES)
    videos += [child for child in folders.visible(path) if child.is_dir() and folders.list_files(child)]
    # Videos may lie beside a thumbnail each, and frames beside a preview of them.
    if len(folders.list_files(path)) > 2 * len(videos):
        return [path]
    if not videos:
        raise MaskletError(f"{path} holds no videos and no frames")
    return videos


def _name(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem


def _fingerprint(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _rgb(frame: NDArray[Any] | Image.Image) -> Picture:
    """Always a copy, since a camera may hand over the same buffer again."""
    if not isinstance(frame, Image.Image):
        array = np.asarray(frame)
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise MaskletError(
                "a frame must be uint8 of shape (height, width) or (height, width, 1, 3 or 4), "
                f"not {array.dtype} of shape {array.shape}"
            )
        frame = Image.fromarray(array.reshape(array.shape[:2]) if array.shape[2:] == (1,) else array)
    if frame.mode.startswith(("I", "F")):
        raise MaskletError(f"a frame must have 8 bits a channel, not PIL's mode {frame.mode}")
    return np.asarray(ImageOps.exif_transpose(frame).convert("RGB"))
