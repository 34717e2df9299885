"""Carrying a file's sound over into a video that we write, in step with its pictures."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer, OutputContainer

from masklet.structures.tracks import DEFAULT_FPS
from masklet.video import decoding, files

_COPIED = {"aac": ("aac", "mp3"), "libopus": ("opus", "vorbis")}  # what browsers play wherever they play that
_RATE = 48_000
_JITTER = 0.1  # seconds


class AudioSource(NamedTuple):
    """That of a file, from so many seconds after its first frame."""

    path: Path
    start: float = 0.0


class AudioMuxer:
    """Adds a stream to the output if the source has sound. It is encoded anew only if it must be."""

    def __init__(
        self, sound: AudioSource, source: InputContainer, output: OutputContainer, codec: str
    ) -> None:
        self._output = output
        self._packets: Iterator[tuple[float, Any]] = iter(())
        self._stream: Any = None
        heard = source.streams.best("audio")
        if isinstance(heard, av.AudioStream) and heard.codec_context and heard.rate:
            self._copied = heard.codec_context.codec.canonical_name in _COPIED[codec]
            if self._copied:
                self._stream = output.add_stream_from_template(heard)
            else:
                self._stream = output.add_stream(codec, _RATE, layout=_layout(heard))
            clock = _Following(sound)
            self._packets = (_copy if self._copied else _decode)(source, heard, clock)
        self._next = next(self._packets, None)

    def until(self, seconds: float) -> None:
        while self._next and self._next[0] < seconds:
            time, piece = self._next
            if time >= 0 and self._copied:
                piece.pts = piece.dts = round(time / piece.time_base)
                piece.stream = self._stream
                self._output.mux(piece)
            elif time >= 0:
                piece.pts, piece.time_base = round(time * _RATE), Fraction(1, _RATE)
                self._output.mux(self._stream.encode(piece))
            self._next = next(self._packets, None)

    def finish(self, seconds: float) -> None:
        self.until(seconds)
        if self._stream and not self._copied:
            self._output.mux(self._stream.encode())


class _Following:
    """Puts sound on the pictures' clock. In joined clips both start again, and the pictures say how far."""

    def __init__(self, sound: AudioSource) -> None:
        self._offset = -(next(files.lazy_frames(sound.path)).pts_seconds or 0) - sound.start
        self._jumps, self._pts_seconds, self._due = _jumps(sound.path), -math.inf, -math.inf

    def __call__(self, pts_seconds: float | None, duration: float) -> float:
        """Below 0 if the piece is too early to be heard, or its time is taken."""
        if pts_seconds is not None and pts_seconds < self._pts_seconds - _JITTER:
            self._offset += next(self._jumps, self._due - pts_seconds - self._offset)
        self._pts_seconds = self._pts_seconds + duration if pts_seconds is None else pts_seconds
        if (time := self._pts_seconds + self._offset) < self._due - duration / 2:
            return -1
        self._due = time + duration
        return time


def _jumps(path: Path) -> Iterator[float]:
    """How far the pictures' stamps fall back, each time that they do."""
    with files.open_file(path) as container, suppress(av.FFmpegError):
        stream, order, end = decoding.video_stream(container, path), -math.inf, -math.inf
        for packet in container.demux(stream):
            if packet.pts is not None and packet.dts is not None and packet.time_base:
                shown = float(packet.pts * packet.time_base)
                if packet.dts <= order:
                    yield end - shown
                    end = shown
                order, end = packet.dts, max(end, shown + 1 / float(stream.guessed_rate or DEFAULT_FPS))


def _layout(heard: av.AudioStream) -> str:
    return "mono" if heard.channels == 1 else "stereo"


def _packets(source: InputContainer, heard: av.AudioStream) -> Iterator[Any]:
    with suppress(av.FFmpegError):  # the pictures tell of a file that breaks off
        yield from (packet for packet in source.demux(heard) if packet.size)


def _copy(source: InputContainer, heard: av.AudioStream, clock: _Following) -> Iterator[tuple[float, Any]]:
    for packet in _packets(source, heard):
        pts_seconds = None if packet.pts is None else float(packet.pts * packet.time_base)
        yield clock(pts_seconds, float((packet.duration or 1) * packet.time_base)), packet


def _decode(source: InputContainer, heard: av.AudioStream, clock: _Following) -> Iterator[tuple[float, Any]]:
    resampler = av.AudioResampler("fltp", _layout(heard), _RATE)
    for packet in _packets(source, heard):
        with suppress(av.FFmpegError, ValueError):  # a broken packet is a moment of silence
            for frame in (part for whole in packet.decode() for part in resampler.resample(whole)):
                yield clock(frame.time, frame.samples / _RATE), frame
