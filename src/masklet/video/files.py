"""Opening a video file."""

from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer

from masklet.errors import MaskletError
from masklet.video import decoding
from masklet.video.lazy_frames import LazyFrame


def open_file(path: Path) -> InputContainer:
    # A colon in a name is no protocol, and a playlist may not lead to the network.
    # Times that are made up for packets would be in the order of decoding, as for H.264 in AVI.
    local = {"protocol_whitelist": "file", "fflags": "-genpts"}
    try:
        return av.open(
            f"file:{path}", options=dict(decoding.BOUNDED), container_options=local, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        raise MaskletError(f"cannot read {path} as a video: {error.strerror}") from error


def length(path: Path) -> tuple[int | None, float | None]:
    """The frames and seconds that the header suggests: often wrong, but good enough for a progress bar."""
    with open_file(path) as container:
        stream, seconds = decoding.video_stream(container, path), (container.duration or 0) / av.time_base
        return stream.frames or round(seconds * (stream.average_rate or 0)) or None, seconds or None


def lazy_frames(path: Path) -> Iterator[LazyFrame]:
    with open_file(path) as container:
        yield from decoding.lazy_frames(container, path)
