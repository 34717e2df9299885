"""What a player does to a decoded frame, and PyAV does not: deinterlace it, map its colours, turn it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorPrimaries, VideoReformatter
from numpy.typing import NDArray

from masklet.structures.images import RgbImage
from masklet.video import tone_mapping

_BT709, _UNSPECIFIED = 1, 2


def progressive(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One whole picture for each frame: the earlier field of an interlaced one, with its gaps filled."""
    for (interlaced, *_), run in groupby(
        frames, lambda f: (f.interlaced_frame, f.width, f.height, f.format.name)
    ):
        yield from _deinterlaced(run) if interlaced else run  # noqa: B031


def _deinterlaced(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    first, graph = next(frames), Graph()
    source = graph.add_buffer(None, first.width, first.height, first.format, time_base=first.time_base)
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    for frame in chain([first], frames, [None]):
        graph.vpush(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                yield graph.vpull()


def orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether to transpose it, and then the direction of its rows and of its columns.

    This reads the whole display matrix: its angle alone can't tell a mirror from a half turn.
    """
    if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
        return False, 1, 1
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    down, across = (b, c) if (transposed := abs(b) > abs(a)) else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if across < 0 else 1


class RgbConverter:
    """Shows the frames of one video as upright RGB of standard dynamic range."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def show(self, frame: av.VideoFrame) -> RgbImage:
        transposed, down, across = orientation(frame)
        image = self._rgb(frame)
        image = image.transpose(1, 0, 2) if transposed else image
        return np.ascontiguousarray(image[::down, ::across], np.uint8)

    def _rgb(self, frame: av.VideoFrame) -> NDArray[Any]:
        if frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576):
            frame.colorspace = _BT709  # as players assume of high definition
        if (wide := frame.color_primaries == ColorPrimaries.BT2020) or frame.color_trc in tone_mapping.HDR:
            signal: Any = self._reformatter.reformat(frame, format="rgb48le").to_ndarray()
            return tone_mapping.to_screen(signal, frame.color_trc, wide)
        return self._reformatter.reformat(frame, format="rgb24").to_ndarray()
