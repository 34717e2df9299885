"""Cameras and streams, which go on whether or not we keep up."""

import errno
import re
import secrets
import ssl
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags

from masklet.errors import MaskletError
from masklet.video import decoding
from masklet.video.entries import DamagedVideoError, Entry

_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")
_PROTOCOLS = ",".join(
    [*_SCHEMES, "crypto", "httpproxy", "srtp", "tls"]
)  # not "file": a playlist may not read ours
_CAMERAS = {
    "linux": ("v4l2", "/dev/video{}"),
    "darwin": ("avfoundation", "{}"),
    "win32": ("dshow", "video={}"),
}

TIMEOUT_SECONDS = 10.0
_GATHER_SECONDS = 0.5  # a batch has this much video, unless more is waiting
_WORK_SECONDS = 1.0  # and as many of its frames as take about this long
_STALE_SECONDS = 2.0
_MAX_FRAMES, _MAX_PIXELS = 48, 2**28  # of a batch, and of all that wait
_HASTE = 1.1  # frames that come in a burst are let through this much faster than they were filmed


@dataclass(frozen=True)
class Feed:
    """A camera or a stream. Only `public` is ever shown or stored, since an address may hold a password."""

    public: str
    address: str = field(repr=False)
    format: str | None = None

    @classmethod
    def named(cls, source: object) -> "Feed | None":
        """If it is a URL, `camera:N` or `/dev/videoN`."""
        if not isinstance(source, str):
            return None
        if re.match(r"[A-Za-z][\w+.-]+://", source):
            return cls(_origin(source), source)
        if camera := re.fullmatch(r"/dev/video(\d+)" if Path(source).exists() else r"camera:(.+)", source):
            format, pattern = _CAMERAS.get(sys.platform, _CAMERAS["linux"])
            return cls(f"camera:{camera[1]}", pattern.format(camera[1]), format)
        return None

    @property
    def name(self) -> str:
        """For a recording that starts now. Two cameras of one recorder may start together."""
        place = re.sub(r"[^\w.]+", "-", self.public.partition("://")[2] or self.public).strip("-.")
        return f"{place}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"

    def entries(self) -> Iterator[Entry]:
        """A file on a server has a duration, and waits for us. Anything else is live."""
        with self._open() as container:
            seconds, reached = 0 if self.format else (container.duration or 0) / av.time_base, 0.0
            entries = decoding.entries(container, self.public, lossy=not seconds)
            if not seconds:
                stream = decoding.video_stream(container, self.public)
                timeless = container.format.flags & Flags.no_timestamps.value  # type: ignore[operator]
                room = max(_MAX_PIXELS // max(stream.width * stream.height, 1), 1)
                entries = iter(_Buffer(_as_they_come(entries) if timeless else _paced(entries), room))
            try:
                for entry in entries:
                    reached = entry.time
                    yield entry
            except DamagedVideoError as error:
                # To FFmpeg it is a fault if a server that stated no length ends by closing the connection.
                if self.format or getattr(error.__cause__, "errno", 0) != errno.EIO or reached < seconds - 1:
                    raise DamagedVideoError(str(error).replace("is damaged", "broke off")) from None
            finally:
                entries.close()  # type: ignore[attr-defined]

    def _open(self) -> InputContainer:
        options = {"protocol_whitelist": _PROTOCOLS, "analyzeduration": "500000", "rtsp_flags": "prefer_tcp"}
        options |= {"tls_verify": "1"} | (
            {"ca_file": file} if (file := ssl.get_default_verify_paths().cafile) else {}
        )
        if self.format == "avfoundation":
            options["framerate"] = "30"  # few cameras offer its default of 29.97
        try:
            return av.open(
                self.address,
                format=self.format,
                options=dict(decoding.BOUNDED),
                container_options=options,
                timeout=TIMEOUT_SECONDS,
                metadata_errors="replace",
            )
        except av.ExitError:
            cause = f"no answer in {TIMEOUT_SECONDS:g} s"
        except av.FFmpegError as error:
            cause = str(error.strerror)
        raise MaskletError(
            f"cannot open {self.public}: {cause}"
        )  # out here, so that no cause has the address


def _origin(address: str) -> str:
    """The scheme, host and port. Cameras take passwords in the path and the query too."""
    try:
        parts = urlsplit(address)
        port = f":{parts.port}" if parts.port else ""
    except ValueError:
        parts = None
    if (
        not parts
        or not parts.hostname
        or (":" in parts.netloc and "@" in (parts.path or parts.query) + parts.fragment)
    ):
        raise MaskletError("that address is malformed; in a password, write / ? # @ as %2F %3F %23 %40")
    if parts.scheme not in _SCHEMES or not address.startswith(parts.scheme):
        raise MaskletError(f"an address must start with one of {', '.join(_SCHEMES)}")
    return f"{parts.scheme}://{parts.hostname}{port}"


def _as_they_come(entries: Iterator[Entry]) -> Iterator[Entry]:
    """For a stream without times, such as a webcam's JPEGs."""
    clock = decoding.Clock()
    return (entry._replace(time=clock(time.monotonic(), 1e-3)) for entry in entries)


def _paced(entries: Iterator[Entry]) -> Iterator[Entry]:
    """A server that sends whole segments at once must not make us skip most of each."""
    filmed, due = 0.0, 0.0
    for entry in entries:
        due = max(due + min(entry.time - filmed, 1) / _HASTE, now := time.monotonic())
        time.sleep(due - now)
        filmed = entry.time
        yield entry


class _Buffer:
    """Decodes on a thread of its own, and hands over batches that are thinned to what the reader can take."""

    def __init__(self, entries: Iterator[Entry], room: int) -> None:
        self._entries = entries
        self._waiting: deque[Entry] = deque(maxlen=room)
        self._changed = threading.Condition()
        self._over = False
        self._fault: Exception | None = None

    def __iter__(self) -> Iterator[Entry]:
        (thread := threading.Thread(target=self._fill, daemon=True)).start()
        most = _MAX_FRAMES // 4
        try:
            while batch := self._take():
                places = np.linspace(len(batch) - 1, 0, min(most, len(batch))).round().astype(int)[::-1]
                start = time.monotonic()
                yield from (batch[place] for place in places[:-1])
                yield batch[-1]._replace(latest=True)
                affordable = len(places) * _WORK_SECONDS / max(time.monotonic() - start, 1e-3)
                most = int(np.clip(affordable, 1, _MAX_FRAMES))
            if self._fault:
                raise self._fault
        finally:
            self._over = True
            thread.join()

    def _take(self) -> list[Entry]:
        with self._changed:
            self._changed.wait_for(lambda: self._over or self._waiting)
            if self._waiting:
                waited = self._waiting[-1].time - self._waiting[0].time
                self._changed.wait_for(lambda: self._over, _GATHER_SECONDS - waited)
            batch = list(self._waiting)
            self._waiting.clear()
        return batch

    def _fill(self) -> None:
        try:
            for entry in self._entries:
                if self._over:
                    break
                with self._changed:
                    self._waiting.append(entry)
                    while entry.time - self._waiting[0].time > _STALE_SECONDS:
                        self._waiting.popleft()
                    self._changed.notify()
        except Exception as error:
            self._fault = error
        with self._changed:
            self._over = True
            self._changed.notify()
