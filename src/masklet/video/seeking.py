"""Any one frame of a video, exactly the one that was tracked, without decoding all that come before it."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from av.format import Flags
from numpy.typing import NDArray

from masklet.errors import MaskletError
from masklet.structures.images import RgbImage
from masklet.structures.tracks import VideoInfo
from masklet.video import decoding, files, folders
from masklet.video.lazy_frames import LazyFrame

_SAME = 1e-4  # seconds
_NEAR = 1.0  # up to this many seconds ahead, it is quicker to decode on than to seek
_HELD_PIXELS = 2**26  # of the frames just passed, so that stepping back needs no seek


class Seeker:
    """Gives pictures by a frame's index in `info`, from any thread. They may not all have one size."""

    def __init__(self, info: VideoInfo, source: Path, timestamps: Sequence[float | None]) -> None:
        self._info, self._source, self._busy = info, source, threading.Lock()
        self._lazy_frames: Iterator[LazyFrame] = iter(())
        self._passed: deque[LazyFrame] = deque(
            maxlen=max(min(_HELD_PIXELS // (info.height * info.width), 48), 4)
        )
        if source.is_dir():
            self._files = folders.list_files(source)
            self._read = folders.image_reader(self._files)
        else:
            self._timestamps = _usable(timestamps, source)

    def __getitem__(self, index: int) -> RgbImage:
        number = self._info.frame_number(index)
        if self._source.is_dir():
            return self._read(self._files[number])
        with self._busy:
            lazy_frame = None if self._timestamps is None else self._at_stamp(self._timestamps, index)
            if not lazy_frame and self._timestamps is not None:  # its stamps are not what they seemed
                self._timestamps = None
                self._passed.clear()
            if not (lazy_frame := lazy_frame or self._at_number(number)):
                raise MaskletError(f"{self._source} has no frame {number}")
            return lazy_frame.image()

    def _at_stamp(self, timestamps: NDArray[np.float64], index: int) -> LazyFrame | None:
        """A seek may land after its aim, so each try aims earlier. A few frames may share a stamp."""
        pts_seconds, passed = timestamps[index], self._passed
        first, stop = np.searchsorted(timestamps, [pts_seconds - _SAME, pts_seconds + _SAME]).tolist()

        def alike() -> list[LazyFrame]:
            return [
                lazy_frame for lazy_frame in passed if abs(_pts_seconds(lazy_frame) - pts_seconds) < _SAME
            ]

        near = passed and _pts_seconds(passed[0]) - _SAME < pts_seconds < _pts_seconds(passed[-1]) + _NEAR
        for earlier in (*[None] * bool(near), 0, 1, 16):
            if earlier is not None:
                self._restart(self._from(pts_seconds - earlier))
            while len(alike()) < stop - first and not (
                passed and _pts_seconds(passed[-1]) > pts_seconds + _SAME
            ):
                if not self._advance():
                    break
            if len(found := alike()) == stop - first:
                return found[index - first]
        return None

    def _at_number(self, number: int) -> LazyFrame | None:
        if not self._passed or number < self._passed[0].number:
            self._restart(files.lazy_frames(self._source))
        while (not self._passed or self._passed[-1].number < number) and self._advance():
            pass
        return next((lazy_frame for lazy_frame in self._passed if lazy_frame.number == number), None)

    def _restart(self, lazy_frames: Iterator[LazyFrame]) -> None:
        self._lazy_frames = lazy_frames
        self._passed.clear()

    def _advance(self) -> bool:
        if lazy_frame := next(self._lazy_frames, None):
            self._passed.append(lazy_frame)
        return bool(lazy_frame)

    def _from(self, seconds: float) -> Iterator[LazyFrame]:
        with files.open_file(self._source) as container:
            stream = decoding.video_stream(container, self._source)
            try:
                container.seek(round(seconds / (stream.time_base or 1)), stream=stream)
                yield from decoding.lazy_frames(container, self._source, sought=True)
            except (av.FFmpegError, MaskletError):
                return


def _pts_seconds(lazy_frame: LazyFrame) -> float:
    return -math.inf if lazy_frame.pts_seconds is None else lazy_frame.pts_seconds


def _usable(timestamps: Sequence[float | None], source: Path) -> NDArray[np.float64] | None:
    """Unless the clock is missing or starts again, as it may in joined clips outside the tracked stretch."""
    if np.isnan(known := np.array(timestamps, np.float64)).any() or (np.diff(known) < 0).any():
        return None
    with files.open_file(source) as container, suppress(av.FFmpegError):
        if container.format.flags & Flags.ts_discont.value:  # type: ignore[operator]
            packets = container.demux(decoding.video_stream(container, source))
            if any(b <= a for a, b in pairwise(packet.dts for packet in packets if packet.dts is not None)):
                return None
    return known
