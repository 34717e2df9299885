"""Any one frame of a video, exactly the one that was tracked, without decoding all that come before it."""

import threading
from collections import deque
from collections.abc import Iterator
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

    def __init__(self, info: VideoInfo, source: Path) -> None:
        self._info, self._source, self._busy = info, source, threading.Lock()
        self._entries: Iterator[Entry] = iter(())
        self._passed: deque[Entry] = deque(maxlen=max(min(_HELD_PIXELS // (info.height * info.width), 48), 1))
        if source.is_dir():
            self._files = folders.list_files(source)
            self._read = folders.picture_reader(self._files)
        else:
            self._stamps = _stamps(info, source)

    def __getitem__(self, index: int) -> Picture:
        number = self._info.frame_number(index)
        if self._source.is_dir():
            return self._read(self._files[number])
        with self._busy:
            entry = None if self._stamps is None else self._at_stamp(self._stamps[index])
            if not entry and self._stamps is not None:  # its stamps are not what they seemed
                self._stamps = None
                self._passed.clear()
            if not (entry := entry or self._at_number(number)):
                raise MaskletError(f"{self._source} has no frame {number}")
            return entry.picture()

    def _at_stamp(self, stamp: float) -> Entry | None:
        """A seek may land after its aim, so each try aims earlier."""
        near = self._passed and self._passed[0].time - _SAME < stamp < self._passed[-1].time + _NEAR
        for earlier in (*[None] * bool(near), 0, 1, 16):
            if earlier is not None:
                self._restart(self._from(stamp - earlier))
            while (not self._passed or self._passed[-1].time < stamp - _SAME) and self._advance():
                pass
            if found := [entry for entry in self._passed if abs(entry.time - stamp) < _SAME]:
                return found[0]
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
        """With the file's own stamps for times."""
        with files.open_file(self._source) as container:
            stream = decoding.video_stream(container, self._source)
            try:
                container.seek(round(seconds / (stream.time_base or 1)), stream=stream)
                yield from decoding.entries(container, self._source, sought=True)
            except (av.FFmpegError, MaskletError):
                return


def _stamps(info: VideoInfo, source: Path) -> NDArray[np.float64] | None:
    """Each frame's time as the file has it, unless its clock is missing or starts again."""
    first = files.first_stamp(source)
    with files.open_file(source) as container:
        if first is None:
            return None
        if info.own_times and not container.format.flags & Flags.ts_discont.value:  # type: ignore[operator]
            return first + info.times
        stream = decoding.video_stream(container, source)
        try:
            packets = [(p.dts, p.pts) for p in container.demux(stream) if p.size]
        except av.FFmpegError:
            return None
        decoded = [dts for dts, _ in packets if dts is not None]
        if any(pts is None for _, pts in packets) or any(b <= a for a, b in pairwise(decoded)):
            return None
        if info.own_times:
            return first + info.times
        shown = np.sort(np.array([pts for _, pts in packets], np.float64)) * float(stream.time_base or 1)
    shown, numbers = shown[shown > first - _SAME], list(map(info.frame_number, range(info.num_frames)))
    return shown[numbers] if numbers[-1] < len(shown) else None
