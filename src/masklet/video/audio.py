"""Copy a file's audio into a video that we write, in sync with its frames."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer, OutputContainer

from masklet.structures.video_info import DEFAULT_FPS
from masklet.video import decoding, files

# By encoder, the codecs that browsers play wherever they play its own, and that need no re-encoding.
_COPYABLE_CODECS = {"aac": ("aac", "mp3"), "libopus": ("opus", "vorbis")}
_SAMPLE_RATE_HZ = 48_000
_JITTER_SECONDS = 0.1


class AudioSource(NamedTuple):
    """An audio source is a file's audio track, from `start` seconds after its first video frame."""

    path: Path
    start: float = 0.0


class AudioMuxer:
    """Adds an audio stream to the output if the source has one, and re-encodes it only if it must."""

    def __init__(
        self, audio: AudioSource, source: InputContainer, output: OutputContainer, codec: str
    ) -> None:
        self._output = output
        self._packets: Iterator[tuple[float, Any]] = iter(())
        self._stream: Any = None
        stream = source.streams.best("audio")
        if isinstance(stream, av.AudioStream) and stream.cctx and stream.cctx.rate:
            self._is_copied = stream.cctx.codec.canonical_name in _COPYABLE_CODECS[codec]
            if self._is_copied:
                self._stream = output.add_stream_from_template(stream)
                self._packets = _copy(source, stream, _AudioClock(audio))
            else:
                self._stream = output.add_stream(codec, _SAMPLE_RATE_HZ, layout=_layout(stream))
                self._packets = _decode(source, stream, _AudioClock(audio))
        self._next = next(self._packets, None)

    def until(self, seconds: float) -> None:
        """Write the audio that starts before `seconds` in the output."""
        while self._next and self._next[0] < seconds:
            time, chunk = self._next
            if time >= 0 and self._is_copied:
                chunk.pts = chunk.dts = round(time / chunk.time_base)
                chunk.stream = self._stream
                self._output.mux(chunk)
            elif time >= 0:
                chunk.pts, chunk.time_base = round(time * _SAMPLE_RATE_HZ), Fraction(1, _SAMPLE_RATE_HZ)
                self._output.mux(self._stream.encode(chunk))
            self._next = next(self._packets, None)

    def finish(self, seconds: float) -> None:
        """Write the audio up to the output's end at `seconds`, and flush the encoder."""
        self.until(seconds)
        if self._stream and not self._is_copied:
            self._output.mux(self._stream.encode())


class _AudioClock:
    """Maps audio timestamps to the video's clock.

    In concatenated clips the timestamps of both start again, and the video's say by how much.
    """

    def __init__(self, audio: AudioSource) -> None:
        first_frame = next(files.lazy_frames(audio.path))
        self._offset = -(first_frame.pts_seconds or 0) - audio.start
        self._jumps = _jumps(audio.path)
        self._pts_seconds = -math.inf
        self._expected = -math.inf

    def __call__(self, pts_seconds: float | None, duration: float) -> float:
        """Return a chunk's time in the output: negative if it precedes the start or overlaps another."""
        if pts_seconds is not None and pts_seconds < self._pts_seconds - _JITTER_SECONDS:
            self._offset += next(self._jumps, self._expected - pts_seconds - self._offset)
        self._pts_seconds = self._pts_seconds + duration if pts_seconds is None else pts_seconds
        if (time := self._pts_seconds + self._offset) < self._expected - duration / 2:
            return -1
        self._expected = time + duration
        return time


def _jumps(path: Path) -> Iterator[float]:
    """Yield how many seconds the video's timestamps fall back, each time that they do."""
    with files.open_file(path) as container, suppress(av.FFmpegError):
        stream = decoding.video_stream(container, path)
        last_dts = end = -math.inf
        for packet in container.demux(stream):
            if packet.pts is not None and packet.dts is not None and packet.time_base:
                pts_seconds = float(packet.pts * packet.time_base)
                if packet.dts <= last_dts:
                    yield end - pts_seconds
                    end = pts_seconds
                last_dts = packet.dts
                end = max(end, pts_seconds + 1 / float(stream.guessed_rate or DEFAULT_FPS))


def _layout(stream: av.AudioStream) -> str:
    return "mono" if stream.cctx.channels == 1 else "stereo"


def _packets(source: InputContainer, stream: av.AudioStream) -> Iterator[Any]:
    with suppress(av.FFmpegError):  # video decoding reports a file that breaks off
        yield from (packet for packet in source.demux(stream) if packet.size)


def _copy(source: InputContainer, stream: av.AudioStream, clock: _AudioClock) -> Iterator[tuple[float, Any]]:
    """Yield each audio packet as it is, with its time in the output."""
    for packet in _packets(source, stream):
        pts_seconds = None if packet.pts is None else float(packet.pts * packet.time_base)
        yield clock(pts_seconds, float((packet.duration or 1) * packet.time_base)), packet


def _decode(
    source: InputContainer, stream: av.AudioStream, clock: _AudioClock
) -> Iterator[tuple[float, Any]]:
    """Yield each decoded and resampled audio frame, with its time in the output."""
    resampler = av.AudioResampler("fltp", _layout(stream), _SAMPLE_RATE_HZ)
    for packet in _packets(source, stream):
        with suppress(av.FFmpegError, ValueError):  # a broken packet is a moment of silence
            for frame in (part for whole in packet.decode() for part in resampler.resample(whole)):
                yield clock(frame.time, frame.samples / _SAMPLE_RATE_HZ), frame
