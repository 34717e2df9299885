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
from masklet.pictures import Picture
from masklet.tracks import VideoInfo
from masklet.video import decoding, files, folders
from masklet.video.entries import Entry

_SAME = 1e-4  # seconds
_NEAR = 1.0  # up to this many seconds ahead, it is quicker to decode on than to seek
_HELD_PIXELS = 2**26  # of the frames just passed, so that stepping back needs no seek


class Seeker:
    """Gives pictures by a frame's index in `info`, from any thread. They may not all have one size."""

    def __init__(self, info: VideoInfo, source: Path, stamps: Sequence[float | None]) -> None:
        self._info, self._source, self._busy = info, source, threading.Lock()
        self._entries: Iterator[Entry] = iter(())
        self._passed: deque[Entry] = deque(maxlen=max(min(_HELD_PIXELS // (info.height * info.width), 48), 4))
        if source.is_dir():
            self._files = folders.list_files(source)
            self._read = folders.picture_reader(self._files)
        else:
            self._stamps = _usable(stamps, source)

    def __getitem__(self, index: int) -> Picture:
        number = self._info.frame_number(index)
        if self._source.is_dir():
            return self._read(self._files[number])
        with self._busy:
            entry = None if self._stamps is None else self._at_stamp(self._stamps, index)
            if not entry and self._stamps is not None:  # its stamps are not what they seemed
                self._stamps = None
                self._passed.clear()
            if not (entry := entry or self._at_number(number)):
                raise MaskletError(f"{self._source} has no frame {number}")
            return entry.picture()

    def _at_stamp(self, stamps: NDArray[np.float64], index: int) -> Entry | None:
        """A seek may land after its aim, so each try aims earlier. A few frames may share a stamp."""
        stamp, passed = stamps[index], self._passed
        first, stop = np.searchsorted(stamps, [stamp - _SAME, stamp + _SAME]).tolist()

        def alike() -> list[Entry]:
            return [entry for entry in passed if abs(_stamp(entry) - stamp) < _SAME]

        near = passed and _stamp(passed[0]) - _SAME < stamp < _stamp(passed[-1]) + _NEAR
        for earlier in (*[None] * bool(near), 0, 1, 16):
            if earlier is not None:
                self._restart(self._from(stamp - earlier))
            while len(alike()) < stop - first and not (passed and _stamp(passed[-1]) > stamp + _SAME):
                if not self._advance():
                    break
            if len(found := alike()) == stop - first:
                return found[index - first]
        return None

    def _at_number(self, number: int) -> Entry | None:
        if not self._passed or number < self._passed[0].number:
            self._restart(files.entries(self._source))
        while (not self._passed or self._passed[-1].number < number) and self._advance():
            pass
        return next((entry for entry in self._passed if entry.number == number), None)

    def _restart(self, entries: Iterator[Entry]) -> None:
        self._entries = entries
        self._passed.clear()

    def _advance(self) -> bool:
        if entry := next(self._entries, None):
            self._passed.append(entry)
        return bool(entry)

    def _from(self, seconds: float) -> Iterator[Entry]:
        with files.open_file(self._source) as container:
            stream = decoding.video_stream(container, self._source)
            try:
                container.seek(round(seconds / (stream.time_base or 1)), stream=stream)
                yield from decoding.entries(container, self._source, sought=True)
            except (av.FFmpegError, MaskletError):
                return


def _stamp(entry: Entry) -> float:
    return -math.inf if entry.stamp is None else entry.stamp


def _usable(stamps: Sequence[float | None], source: Path) -> NDArray[np.float64] | None:
    """Unless the clock is missing or starts again, as it may in joined clips outside the tracked stretch."""
    if np.isnan(known := np.array(stamps, np.float64)).any() or (np.diff(known) < 0).any():
        return None
    with files.open_file(source) as container, suppress(av.FFmpegError):
        if container.format.flags & Flags.ts_discont.value:  # type: ignore[operator]
            packets = container.demux(decoding.video_stream(container, source))
            if any(b <= a for a, b in pairwise(packet.dts for packet in packets if packet.dts is not None)):
                return None
    return known
