"""Writing video that browsers play."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace

from masklet.files import replacing
from masklet.pictures import Picture

_TICK = Fraction(1, 120_000)  # whole ticks for 23.976, 29.97 and the whole rates in common use
_BT709 = 1


def write_video(
    path: Path, frames: Iterable[tuple[float, Picture]], fps: float, faithful: bool = False
) -> None:
    """H.264 in 4:2:0 with its index at the front. Each frame keeps its time; `fps` is the mean rate.

    A `faithful` one is for networks to read instead: of any size, in 4:4:4, and nearly without loss.
    """
    frames = iter(frames)
    first = next(frames)
    height, width = first[1].shape[:2]
    layout, quality = ("yuv444p", "12") if faithful else ("yuv420p", "21")
    spare = (0, 0) if faithful else (height % 2, width % 2)  # 4:2:0 needs even sides
    with (
        replacing(path) as scratch,
        av.open(f"file:{scratch}", "w", "mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        rate = Fraction(fps).limit_denominator(1001)
        # Without B-frames, the last frame of variable-rate footage stays inside the file's duration.
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": quality, "bf": "0"})
        stream.height, stream.width = height + spare[0], width + spare[1]
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base = layout, _TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        tick = -1
        for time, picture in chain([first], frames):
            even = np.pad(picture, ((0, spare[0]), (0, spare[1]), (0, 0)), mode="edge")
            frame = av.VideoFrame.from_ndarray(even, format="rgb24")
            frame = frame.reformat(format=layout, dst_colorspace=Colorspace.ITU709)
            tick = max(round(time / _TICK), tick + 1)
            frame.pts, frame.time_base = tick, _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
