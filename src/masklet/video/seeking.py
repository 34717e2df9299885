"""Seek to exactly the frame that was tracked, without decoding all that come before it."""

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
from masklet.structures.video_info import VideoInfo
from masklet.video import decoding, files, folders
from masklet.video.lazy_frames import LazyFrame

_TOLERANCE_SECONDS = 1e-4  # timestamps this close are the same
_DECODE_AHEAD_SECONDS = 1.0  # up to this far ahead, it is quicker to decode on than to seek
_SEEK_MARGINS_SECONDS = (0, 1, 16)  # a seek may land after its target, so each try aims earlier
_HELD_PIXELS = 2**26  # of the frames just passed, so that stepping back needs no seek


class Seeker:
    """Reads images by their frame's index in `info`, from any thread. They may not all have one size."""

    def __init__(self, info: VideoInfo, source: Path, timestamps: Sequence[float | None]) -> None:
        self._info = info
        self._source = source
        self._lock = threading.Lock()
        self._lazy_frames: Iterator[LazyFrame] = iter(())
        num_held = max(min(_HELD_PIXELS // (info.height * info.width), 48), 4)
        self._recent: deque[LazyFrame] = deque(maxlen=num_held)
        if source.is_dir():
            self._files = folders.list_files(source)
            self._read = folders.image_reader(self._files)
        else:
            self._timestamps = _seekable_timestamps(timestamps, source)

    def __getitem__(self, index: int) -> RgbImage:
        number = self._info.frame_number(index)
        if self._source.is_dir():
            return self._read(self._files[number])
        with self._lock:
            if self._timestamps is not None:
                if lazy_frame := self._at_timestamp(self._timestamps, index):
                    return lazy_frame.image()
                self._timestamps = None  # they are unreliable, so count frames from now on
                self._recent.clear()
            lazy_frame = self._at_number(number)
            if lazy_frame is None:
                raise MaskletError(f"{self._source} has no frame {number}")
            return lazy_frame.image()

    def _at_timestamp(self, timestamps: NDArray[np.float64], index: int) -> LazyFrame | None:
        """Find a frame by its timestamp, which a few frames may share. Return None if no seek leads to it."""
        target = timestamps[index]
        bounds = [target - _TOLERANCE_SECONDS, target + _TOLERANCE_SECONDS]
        first, stop = np.searchsorted(timestamps, bounds).tolist()
        if self._is_near(target) and (found := self._decode_to(target, stop - first)):
            return found[index - first]
        for margin in _SEEK_MARGINS_SECONDS:
            self._restart(self._seek(target - margin))
            if found := self._decode_to(target, stop - first):
                return found[index - first]
        return None

    def _is_near(self, target: float) -> bool:
        """Return whether a timestamp is among the recent frames, or so little ahead that it needs no seek."""
        if not self._recent:
            return False
        oldest, newest = _pts_seconds(self._recent[0]), _pts_seconds(self._recent[-1])
        return oldest - _TOLERANCE_SECONDS < target < newest + _DECODE_AHEAD_SECONDS

    def _decode_to(self, target: float, count: int) -> list[LazyFrame] | None:
        """Decode on to a timestamp, and return the frames that have it if there are exactly `count`."""
        while True:
            found = [each for each in self._recent if abs(_pts_seconds(each) - target) < _TOLERANCE_SECONDS]
            overshot = self._recent and _pts_seconds(self._recent[-1]) > target + _TOLERANCE_SECONDS
            if len(found) >= count or overshot or not self._advance():
                return found if len(found) == count else None

    def _at_number(self, number: int) -> LazyFrame | None:
        """Find a frame by counting, from the start of the file if it has been passed."""
        if not self._recent or number < self._recent[0].number:
            self._restart(files.lazy_frames(self._source))
        while (not self._recent or self._recent[-1].number < number) and self._advance():
            pass
        return next((lazy_frame for lazy_frame in self._recent if lazy_frame.number == number), None)

    def _restart(self, lazy_frames: Iterator[LazyFrame]) -> None:
        self._lazy_frames = lazy_frames
        self._recent.clear()

    def _advance(self) -> bool:
        """Decode one more frame, and return whether there was one."""
        if lazy_frame := next(self._lazy_frames, None):
            self._recent.append(lazy_frame)
        return bool(lazy_frame)

    def _seek(self, seconds: float) -> Iterator[LazyFrame]:
        """Yield the frames from a keyframe near a timestamp. An error just ends them."""
        with files.open_file(self._source) as container:
            stream = decoding.video_stream(container, self._source)
            try:
                container.seek(round(seconds / (stream.time_base or 1)), stream=stream)
                yield from decoding.lazy_frames(container, self._source, after_seek=True)
            except (av.FFmpegError, MaskletError):
                return


def _pts_seconds(lazy_frame: LazyFrame) -> float:
    return -math.inf if lazy_frame.pts_seconds is None else lazy_frame.pts_seconds


def _seekable_timestamps(timestamps: Sequence[float | None], source: Path) -> NDArray[np.float64] | None:
    """Return the timestamps as an array, or None if any is missing or they start again.

    In concatenated clips they may start again outside the tracked range, so the file is checked too.
    """
    known = np.array(timestamps, np.float64)
    if np.isnan(known).any() or (np.diff(known) < 0).any():
        return None
    with files.open_file(source) as container, suppress(av.FFmpegError):
        if container.format.flags & Flags.ts_discont.value:
            packets = container.demux(decoding.video_stream(container, source))
            if any(b <= a for a, b in pairwise(packet.dts for packet in packets if packet.dts is not None)):
                return None
    return known
