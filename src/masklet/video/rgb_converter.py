"""Deinterlace, tone-map and rotate decoded frames, as a player does and PyAV does not."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import Any, NamedTuple

import av
import numpy as np
from av.filter import Graph
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorPrimaries, VideoReformatter
from numpy.typing import NDArray

from masklet.structures.images import RgbImage
from masklet.video import tone_mapping

# FFmpeg's codes for colour spaces.
_BT709 = 1
_UNSPECIFIED = 2


class Orientation(NamedTuple):
    """How to turn a stored frame upright: transpose it or not, then step through its axes by 1 or -1."""

    transposed: bool
    row_step: int
    column_step: int


def progressive(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield each frame as a progressive one. An interlaced one gives its earlier field, interpolated."""

    def layout(frame: av.VideoFrame) -> tuple[bool, int, int, str]:
        return frame.interlaced_frame, frame.width, frame.height, frame.format.name

    for (interlaced, *_), run in groupby(frames, layout):
        yield from _deinterlaced(run) if interlaced else run  # noqa: B031


def _deinterlaced(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    first = next(frames)
    graph = Graph()
    source = graph.add_buffer(None, first.width, first.height, first.format, time_base=first.time_base)
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    for frame in chain([first], frames, [None]):  # None flushes the filter
        graph.vpush(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                yield graph.vpull()


def orientation(frame: av.VideoFrame) -> Orientation:
    """Return how to turn a frame upright.

    This reads the whole display matrix: its angle alone can't tell a mirror from a half turn.
    """
    if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
        return Orientation(False, 1, 1)
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return Orientation(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)


class RgbConverter:
    """Converts the frames of one video to upright RGB of standard dynamic range."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def convert(self, frame: av.VideoFrame) -> RgbImage:
        transposed, row_step, column_step = orientation(frame)
        image = self._rgb(frame)
        image = image.transpose(1, 0, 2) if transposed else image
        return np.ascontiguousarray(image[::row_step, ::column_step], np.uint8)

    def _rgb(self, frame: av.VideoFrame) -> NDArray[Any]:
        if frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576):
            frame.colorspace = _BT709  # as players assume of high definition
        wide_gamut = frame.color_primaries == ColorPrimaries.BT2020
        if wide_gamut or frame.color_trc in tone_mapping.HDR_TRANSFERS:
            signal: Any = self._reformatter.reformat(frame, format="rgb48le").to_ndarray()
            return tone_mapping.to_sdr(signal, frame.color_trc, wide_gamut)
        return self._reformatter.reformat(frame, format="rgb24").to_ndarray()
