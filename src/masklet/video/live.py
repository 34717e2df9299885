"""Read cameras and streams, which go on whether or not we keep up, and reconnect if they break off."""

import errno
import logging
import math
import re
import secrets
import sys
import time
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path

import av
from av.container import InputContainer
from av.format import Flags

from masklet.errors import MaskletError
from masklet.video import decoding
from masklet.video.buffering import FrameBuffer
from masklet.video.connecting import StreamGoneError, connect, origin, with_password
from masklet.video.lazy_frames import DamagedVideoError, LazyFrame

log = logging.getLogger(__name__)

_CAMERAS = {  # by platform: FFmpeg's demuxer, and the form of a device's address
    "linux": ("v4l2", "/dev/video{}"),
    "darwin": ("avfoundation", "{}"),
    "win32": ("dshow", "video={}"),
}

TIMEOUT_SECONDS = 10.0
_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 15.0
_BURST_SPEEDUP = 1.1  # frames that come in a burst are let through this much faster than they were filmed
_CLOCK_FRAMES = 64  # the latest frames, whose arrivals tie the stream's clock to ours
_REMEMBERED_FRAMES = 3000  # more than the three segments with which a live HLS stream starts


@dataclass(frozen=True)
class LiveSource:
    """A camera or a stream. Only `display_name` is shown or stored, since an address may hold a password."""

    display_name: str
    address: str = field(repr=False)
    format: str | None = None

    @classmethod
    def parse(cls, source: object) -> "LiveSource | None":
        """Return the live source that a URL, `camera:N` or `/dev/videoN` names, or None for all else."""
        if not isinstance(source, str):
            return None
        if re.match(r"[A-Za-z][\w+.-]+://", source):
            return cls(origin(source), with_password(source))
        pattern = r"/dev/video(\d+)" if Path(source).exists() else r"camera:(.+)"
        if camera := re.fullmatch(pattern, source):
            demuxer, address = _CAMERAS.get(sys.platform, _CAMERAS["linux"])
            return cls(f"camera:{camera[1]}", address.format(camera[1]), demuxer)
        return None

    @property
    def name(self) -> str:
        """A name for a run that starts now. Its end is random, since two cameras may start together."""
        host = re.sub(r"[^\w.]+", "-", self.display_name.partition("://")[2] or self.display_name).strip("-.")
        return f"{host}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"

    def lazy_frames(self, end: float = math.inf) -> Iterator[LazyFrame]:
        """Yield the frames until the source ends. An outage is waited out, but not past `end` seconds."""
        return iter(FrameBuffer(lambda buffer: _Receiver(self, buffer).run(end)))


class _Timeline:
    """Gives the frames of successive connections rising numbers, and times that include the outages."""

    def __init__(self) -> None:
        self.num_frames = 0
        self.last_time = 0.0
        self._offset = 0.0
        self._origins: deque[float] = deque(maxlen=_CLOCK_FRAMES)

    def now(self) -> float:
        """Return the time of a frame that is filmed now, judged by the recent frame that was least late."""
        return time.monotonic() - min(self._origins)

    def resume(self, first: LazyFrame) -> float:
        """Start a later connection at its first frame, and return the gap in seconds."""
        start = max(self.now(), self.last_time + 1e-3)
        self._offset = start - first.time
        self._origins.clear()
        return start - self.last_time

    def place(self, lazy_frame: LazyFrame) -> LazyFrame:
        """Return a frame that has just arrived, with its number and time in the whole recording."""
        self.last_time = lazy_frame.time + self._offset
        self._origins.append(time.monotonic() - self.last_time)
        self.num_frames += 1
        return lazy_frame._replace(number=self.num_frames - 1, time=self.last_time)


class _Receiver:
    """Reads a live source into a buffer, over as many connections as it takes."""

    def __init__(self, live_source: LiveSource, buffer: FrameBuffer) -> None:
        self._source = live_source
        self._buffer = buffer
        self._timeline = _Timeline()
        self._format = ""  # the demuxer of the first connection
        # The timestamp and checksum of the last connection's first frame.
        self._first_frame: tuple[float | None, int] | None = None
        self._timestamps: deque[float | None] = deque(maxlen=_REMEMBERED_FRAMES)

    def run(self, end: float) -> None:
        """Receive until the source ends. A failure is retried, unless it precedes the first frame."""
        delay = _FIRST_RETRY_SECONDS
        hung_up = False
        last_warning = ""
        while True:
            frames_before = self._timeline.num_frames
            try:
                if self._receive(hung_up):
                    return
                hung_up, warning = True, ""
            except MaskletError as error:
                if not self._timeline.num_frames:
                    raise
                hung_up, warning = False, str(error)
            if self._timeline.num_frames > frames_before:
                delay = _FIRST_RETRY_SECONDS
                last_warning = ""
            if warning and warning != last_warning:
                log.warning("%s; trying to reconnect", warning)
                last_warning = warning
            self._buffer.sleep(min(delay, max(end - self._timeline.now(), 0)))
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
            if self._timeline.now() >= end:
                log.warning(
                    "%s sent nothing after %.1f s", self._source.display_name, self._timeline.last_time
                )
                return

    def _receive(self, hung_up: bool) -> bool:
        """Read one connection. Return True if the source has ended, and raise if it has broken off.

        False means that the server hung up without saying which. The next connection, for which
        `hung_up` is set, decides: the source has ended if it is gone or starts over from the same frame.
        """
        live_source = self._source
        try:
            container = connect(
                live_source.address, live_source.format, live_source.display_name, TIMEOUT_SECONDS
            )
        except StreamGoneError:
            if hung_up and self._format != "hls":
                return True
            raise
        with container:
            self._format = self._format or container.format.name
            seconds = 0 if live_source.format else (container.duration or 0) / av.time_base
            if seconds and not self._timeline.num_frames:
                self._read_file(container, seconds)
                return True
            if seconds and self._format == "hls":  # its playlist has gained an end
                return True
            try:
                is_replay = not self._read_live(container, hung_up)
                if is_replay:
                    return True
            except DamagedVideoError as error:
                if _is_hang_up(error) and not self._is_camera and self._format != "mpjpeg":
                    return False
                raise self._broke_off() from None
        if self._is_camera:
            raise self._broke_off()
        return self._format != "hls"  # FFmpeg reports a playlist that can't be reloaded as an end

    @property
    def _is_camera(self) -> bool:
        """Whether the source is of a kind for which FFmpeg can't tell an end from a lost connection."""
        return bool(self._source.format) or self._source.display_name.startswith(("rtsp", "rtp", "udp"))

    def _broke_off(self) -> MaskletError:
        return MaskletError(f"{self._source.display_name} broke off at {self._timeline.last_time:.1f} s")

    def _read_file(self, container: InputContainer, seconds: float) -> None:
        """Read every frame of a file on a server, which has a duration and waits for us."""
        reached, step = 0.0, 0.0
        try:
            for lazy_frame in decoding.lazy_frames(container, self._source.display_name):
                reached, step = lazy_frame.time, lazy_frame.time - reached
                self._buffer.put(lazy_frame)
        except DamagedVideoError as error:
            if not _is_hang_up(error) or reached < seconds - 1:
                raise DamagedVideoError(str(error).replace("is damaged", "broke off")) from None
        if self._format == "hls" and reached + step < seconds - 1:  # FFmpeg skips what it can't open
            raise DamagedVideoError(
                f"{self._source.display_name} gave {reached + step:.1f} of its {seconds:.1f} s: "
                "some segments are missing, or are not plain http"
            )

    def _read_live(self, container: InputContainer, hung_up: bool) -> bool:
        """Read a live connection's frames. Return False, with none read, if they repeat the last one's."""
        stream = decoding.video_stream(container, self._source.display_name)
        lazy_frames = decoding.lazy_frames(container, self._source.display_name, lossy=True)
        if self._format == "hls":  # it starts some segments back
            lazy_frames = dropwhile(lambda frame: frame.pts_seconds in self._timestamps, lazy_frames)
        if container.format.flags & Flags.no_timestamps.value:
            lazy_frames = _timed_by_arrival(lazy_frames)
        else:
            lazy_frames = _paced(lazy_frames)
        for index, lazy_frame in enumerate(lazy_frames):
            if index == 0:
                previous = self._first_frame
                self._first_frame = lazy_frame.pts_seconds, zlib.crc32(lazy_frame.image().data)
                if hung_up and self._first_frame == previous:
                    return False
                if self._timeline.num_frames:
                    gap = self._timeline.resume(lazy_frame)
                    log.warning("Reconnected to %s, after a gap of %.1f s", self._source.display_name, gap)
            self._timestamps.append(lazy_frame.pts_seconds)
            self._buffer.put_live(self._timeline.place(lazy_frame), stream.cctx.width * stream.cctx.height)
        return True


def _is_hang_up(error: DamagedVideoError) -> bool:
    """Return whether the server closed a connection whose length it had not stated, or had not reached."""
    return getattr(error.__cause__, "errno", 0) == errno.EIO


def _timed_by_arrival(lazy_frames: Iterator[LazyFrame]) -> Iterator[LazyFrame]:
    """Time frames by their arrival, for a stream without timestamps, such as a webcam's JPEGs."""
    clock = decoding.Clock()
    return (lazy_frame._replace(time=clock(time.monotonic(), 1e-3)) for lazy_frame in lazy_frames)


def _paced(lazy_frames: Iterator[LazyFrame]) -> Iterator[LazyFrame]:
    """Yield frames at about their own rate, so that most of a segment that arrives at once isn't skipped."""
    previous_time = due = 0.0
    for lazy_frame in lazy_frames:
        now = time.monotonic()
        due = max(due + min(lazy_frame.time - previous_time, 1) / _BURST_SPEEDUP, now)
        time.sleep(due - now)
        previous_time = lazy_frame.time
        yield lazy_frame
