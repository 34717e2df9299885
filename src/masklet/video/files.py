"""Decoding a video file into the pictures that a player shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.stream import Disposition

from masklet.errors import MaskletError
from masklet.pictures import Picture
from masklet.tracks import DEFAULT_FPS


class DamagedVideoError(MaskletError):
    """A video stopped decoding part of the way through."""


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # A colon in a name is no protocol, and a playlist may not lead to the network.
        container = av.open(
            f"file:{path}", container_options={"protocol_whitelist": "file"}, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        raise MaskletError(f"cannot read {path} as a video: {error.strerror}") from error
    with container:
        streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
        # FFmpeg offers any text file as a film of itself.
        if not streams or container.format.name == "tty":
            raise MaskletError(f"{path} holds no video")
        yield container, streams[0]


def count_frames(path: Path) -> int | None:
    """What the header suggests. It is often missing or wrong, so it serves only the progress bar."""
    with _open(path) as (container, stream):
        seconds = (container.duration or 0) / av.time_base
        return stream.frames or round(seconds * (stream.average_rate or 0)) or None


def decode(path: Path) -> Iterator[tuple[float, Picture]]:
    """Each frame's time in seconds from the first, which always rises, and its upright picture."""
    with _open(path) as (container, stream):
        step = 1 / float(stream.guessed_rate or DEFAULT_FPS)
        time, offset, count = -step, None, 0
        try:
            for frame in container.decode(stream):
                stamp = frame.time
                if stamp is not None and (offset is None or stamp + offset <= time):
                    offset = time + step - stamp  # the start, or a clock that starts again
                time = time + step if stamp is None or offset is None else stamp + offset
                yield time, _upright(frame)
                count += 1
        except av.FFmpegError as error:
            if not count:
                raise MaskletError(f"cannot decode {path}: {error.strerror}") from error
            message = f"{path} is damaged: decoding stopped after {count} frames, at {time:.2f} s"
            raise DamagedVideoError(message) from error


def _upright(frame: av.VideoFrame) -> Picture:
    """Apply the whole display matrix: its angle alone can't tell a mirror from a half turn."""
    picture = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is not None:
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)
        if abs(b) > abs(a):
            picture, a, d = picture.transpose(1, 0, 2), c, b
        picture = picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(picture, np.uint8)
