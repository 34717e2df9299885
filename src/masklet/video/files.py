"""Open and decode a video file."""

from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer

from masklet.errors import MaskletError
from masklet.video import decoding
from masklet.video.lazy_frames import LazyFrame


def open_file(path: Path) -> InputContainer:
    """Open a local video file, or raise `MaskletError`."""
    # A colon in a name is no protocol, and a playlist may not lead to the network.
    # Timestamps that FFmpeg generates would be in decoding order, as for H.264 in AVI.
    local = {"protocol_whitelist": "file", "fflags": "-genpts"}
    try:
        return av.open(f"file:{path}", options=dict(decoding.SIZE_LIMIT_OPTIONS), container_options=local)
    except av.FFmpegError as error:
        raise MaskletError(f"cannot read {path} as a video: {error.strerror}") from error


def length(path: Path) -> tuple[int | None, float | None]:
    """Return the frames and seconds that the header suggests: often wrong, but enough for a progress bar."""
    with open_file(path) as container:
        stream = decoding.video_stream(container, path)
        seconds = (container.duration or 0) / av.time_base
        num_frames = stream.frames or round(seconds * (stream.average_rate or 0))
        return num_frames or None, seconds or None


def lazy_frames(path: Path) -> Iterator[LazyFrame]:
    """Yield a file's frames from its start."""
    with open_file(path) as container:
        # Decoding several frames at once would be quicker, but then a cut-off file raises no error.
        yield from decoding.lazy_frames(container, path)
