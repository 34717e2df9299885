"""From an open file or stream to its frames, with times that always rise."""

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
from masklet.structures.tracks import DEFAULT_FPS
from masklet.video import rgb_converter
from masklet.video.lazy_frames import MAX_PIXELS, DamagedVideoError, LazyFrame, check_frame_size

BOUNDED = {"max_pixels": str(MAX_PIXELS)}
"""Options for opening, under which a decoder allocates no frame above the limit."""

_SHORT = 0.5  # seconds


class Clock:
    """Turns a stream's stamps into seconds since the first. A stamp may be missing."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self._latest, self._due = 0.0, 0.0

    def __call__(self, pts_seconds: float | None, duration: float) -> float:
        time = self._due
        if pts_seconds is not None:
            if self._offset is None or pts_seconds + self._offset <= self._latest:
                self._offset = self._due - pts_seconds  # the start, or a clock that starts again
            time = pts_seconds + self._offset
        self._latest, self._due = time, time + duration
        return time


def video_stream(container: InputContainer, source: object) -> av.VideoStream:
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    # FFmpeg offers any text file as a film of itself.
    if not streams or container.format.name == "tty" or not streams[0].codec_context:
        raise MaskletError(f"{source} holds no video")
    check_frame_size(streams[0].height, streams[0].width, source)
    streams[0].codec_context.options = dict(BOUNDED)
    return streams[0]


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[Any]:
    """A file that is cut off between two packets just ends, so its header's duration is held against it."""
    kind, streams, promised, reached = container.format.name, [stream], 0.0, 0.0
    if "matroska" in kind:  # it states only the longest stream's
        streams, promised = list(container.streams), (container.duration or 0) / av.time_base  # type: ignore[arg-type]
    elif "mp4" in kind:
        promised = float((stream.duration or 0) * (stream.time_base or 0))
    for packet in container.demux(streams):
        if packet.pts is not None and packet.time_base:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            yield packet
    if reached < promised - _SHORT:
        raise av.FFmpegError(0, "it ends early")


def _frames(
    stream: av.VideoStream, packets: Iterator[Any], lossy: bool, faults: list[av.FFmpegError]
) -> Iterator[av.VideoFrame]:
    """Up to a fault, which is noted. A recording may begin between keyframes, with packets of no use."""
    begun = False
    try:
        for packet in packets:
            with suppress(*[av.InvalidDataError] * (lossy or not begun)):
                for frame in packet.decode():
                    begun, frame.pts = True, frame.best_effort_timestamp
                    yield frame
    except av.FFmpegError as error:
        faults.append(error)
        with suppress(av.FFmpegError):
            for frame in stream.decode(None):  # those that the decoder still holds
                frame.pts, frame.time_base = frame.best_effort_timestamp, stream.time_base
                yield frame


def lazy_frames(
    container: InputContainer, source: object, lossy: bool = False, sought: bool = False
) -> Iterator[LazyFrame]:
    """`source` is what messages call it. A `lossy` one, such as a network, may garble any packet.

    After a seek, they begin at a keyframe, and only their stamps say where that is.
    """
    stream = video_stream(container, source)
    step, stretch = 1 / float(stream.guessed_rate or DEFAULT_FPS), float(stream.sample_aspect_ratio or 1)
    faults: list[av.FFmpegError] = []
    packets = dropwhile(lambda packet: sought and not packet.is_keyframe, _packets(container, stream))
    frames = _frames(stream, packets, lossy, faults)
    clock, screen, lazy_frame, pts_seconds = Clock(), rgb_converter.RgbConverter(), None, None
    for number, frame in enumerate(rgb_converter.progressive(frames)):
        check_frame_size(*square_pixel_shape((frame.height, frame.width), stretch), source)
        aspect = 1 / stretch if rgb_converter.orientation(frame)[0] else stretch
        pts_seconds = pts_seconds + step if frame.time is None and pts_seconds is not None else frame.time
        lazy_frame = LazyFrame(
            number, clock(frame.time, step), partial(screen.show, frame), None, aspect, False, pts_seconds
        )
        yield lazy_frame
    if faults and lazy_frame:
        place = f"after {lazy_frame.number + 1} frames, at {lazy_frame.time:.2f} s"
        raise DamagedVideoError(f"{source} is damaged: decoding stopped {place}") from faults[0]
    if not lazy_frame:
        unsized = "" if stream.width else f", or they are above the limit of {MAX_PIXELS // 10**6} megapixels"
        raise MaskletError(f"{source} holds no frames that can be decoded{unsized}")
