"""Decode an open file or stream into frames whose times always rise."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from masklet.errors import MaskletError
from masklet.structures.images import square_pixel_shape
from masklet.structures.video_info import DEFAULT_FPS
from masklet.video import rgb_converter
from masklet.video.lazy_frames import MAX_PIXELS, DamagedVideoError, LazyFrame, check_frame_size

SIZE_LIMIT_OPTIONS = {"max_pixels": str(MAX_PIXELS)}
"""With these FFmpeg options, a decoder allocates no frame above the limit."""

_DURATION_TOLERANCE_SECONDS = 0.5

# We give one set of options to all protocols and containers, and each takes those that it knows.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=r"masklet\.video\.")


class Clock:
    """Turns a stream's timestamps, which may be missing or start again, into seconds since the first."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self._latest = 0.0
        self._expected = 0.0

    def __call__(self, pts_seconds: float | None, duration: float) -> float:
        time = self._expected
        if pts_seconds is not None:
            if self._offset is None or pts_seconds + self._offset <= self._latest:
                self._offset = self._expected - pts_seconds  # the start, or a clock that starts again
            time = pts_seconds + self._offset
        self._latest, self._expected = time, time + duration
        return time


def video_stream(container: InputContainer, source: object) -> av.VideoStream:
    """Return the first video stream that is not cover art. `source` is what messages call the container."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    # FFmpeg offers any text file as a video of its text.
    if not streams or container.format.name == "tty" or not streams[0].cctx:
        raise MaskletError(f"{source} holds no video")
    check_frame_size(streams[0].cctx.height, streams[0].cctx.width, source)
    streams[0].cctx.options = dict(SIZE_LIMIT_OPTIONS)
    return streams[0]


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[Any]:
    """Yield a stream's packets, and raise if they end before the duration that the header states.

    FFmpeg itself reports no error for a file that is truncated between two packets.
    """
    streams: list[Any] = [stream]
    stated_seconds = reached_seconds = 0.0
    if "matroska" in container.format.name:  # it states only the longest stream's duration
        streams = list(container.streams)
        stated_seconds = (container.duration or 0) / av.time_base
    elif "mp4" in container.format.name:
        stated_seconds = float((stream.duration or 0) * (stream.time_base or 0))
    for packet in container.demux(streams):
        if packet.pts is not None and packet.time_base:
            packet_end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
            reached_seconds = max(reached_seconds, packet_end)
        if packet.stream_index == stream.index:
            yield packet
    if reached_seconds < stated_seconds - _DURATION_TOLERANCE_SECONDS:
        raise av.FFmpegError(0, "it ends early")


def _decode(
    stream: av.VideoStream, packets: Iterator[Any], lossy: bool, errors: list[av.FFmpegError]
) -> Iterator[av.VideoFrame]:
    """Yield decoded frames up to the first error, and append that to `errors`.

    Invalid packets before the first frame are skipped, since a recording may begin between keyframes. If
    the source is `lossy`, all invalid packets are.
    """
    begun = False
    try:
        for packet in packets:
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if begun and not lossy:
                    raise
                continue
            for frame in frames:
                begun = True
                frame.pts = frame.best_effort_timestamp
                yield frame
    except av.FFmpegError as error:
        errors.append(error)
        with suppress(av.FFmpegError):
            for frame in stream.decode(None):  # flush the decoder
                frame.pts, frame.time_base = frame.best_effort_timestamp, stream.time_base
                yield frame


def lazy_frames(
    container: InputContainer, source: object, lossy: bool = False, after_seek: bool = False
) -> Iterator[LazyFrame]:
    """Yield a container's frames, and raise `DamagedVideoError` if decoding stops part of the way.

    `source` is what messages call the container. A `lossy` source, such as a network, may garble any
    packet. After a seek the frames begin at a keyframe, and only their timestamps say where that is.
    """
    stream = video_stream(container, source)
    frame_seconds = 1 / float(stream.guessed_rate or DEFAULT_FPS)
    stored_aspect = float(stream.sample_aspect_ratio or 1)
    packets = _packets(container, stream)
    if after_seek:
        packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
    errors: list[av.FFmpegError] = []
    frames = _decode(stream, packets, lossy, errors)
    clock = Clock()
    converter = rgb_converter.RgbConverter()
    lazy_frame = None
    pts_seconds: float | None = None
    for number, frame in enumerate(rgb_converter.progressive(frames)):
        check_frame_size(*square_pixel_shape((frame.height, frame.width), stored_aspect), source)
        if frame.time is None and pts_seconds is not None:
            pts_seconds += frame_seconds
        else:
            pts_seconds = frame.time
        lazy_frame = LazyFrame(
            number,
            clock(frame.time, frame_seconds),
            partial(converter.convert, frame),
            pixel_aspect=1 / stored_aspect if rgb_converter.orientation(frame).transposed else stored_aspect,
            pts_seconds=pts_seconds,
        )
        yield lazy_frame
    if errors and lazy_frame:
        position = f"after {lazy_frame.number + 1} frames, at {lazy_frame.time:.2f} s"
        raise DamagedVideoError(f"{source} is damaged: decoding stopped {position}") from errors[0]
    if not lazy_frame:
        hint = (
            "" if stream.cctx.width else f", or they are above the limit of {MAX_PIXELS // 10**6} megapixels"
        )
        raise MaskletError(f"{source} holds no frames that can be decoded{hint}")
