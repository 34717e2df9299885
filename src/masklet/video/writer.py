"""Write video that browsers play."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from masklet.errors import MaskletError
from masklet.structures.images import RgbImage
from masklet.utils.files import atomic_write
from masklet.video.audio import AudioMuxer, AudioSource
from masklet.video.files import open_file

_TIME_BASE = Fraction(1, 120_000)  # whole ticks for 23.976, 29.97 and the whole rates in common use
_BT709 = 1


class _Codec(NamedTuple):
    name: str
    pixel_format: str
    options: Mapping[str, str]
    audio_codec: str = "aac"


# Without B-frames, the last frame of variable-rate footage stays inside the file's duration.
_H264 = _Codec("libx264", "yuv420p", {"preset": "veryfast", "crf": "21", "bf": "0"})
_VP9 = _Codec("libvpx-vp9", "yuv420p", {"crf": "24", "b": "0", "cpu-used": "5", "row-mt": "1"}, "libopus")
_CODECS = {
    "opaque": {".mp4": _H264, ".mov": _H264, ".mkv": _H264, ".webm": _VP9},
    "transparent": {
        ".webm": _VP9._replace(pixel_format="yuva420p"),
        ".mov": _Codec("prores_ks", "yuva444p10le", {"profile": "4444", "qscale": "6"}),
    },
    "near_lossless": {".mp4": _Codec("libx264", "yuv444p", {**_H264.options, "crf": "12"})},
}


def check_suffix(path: Path, kind: str = "opaque") -> None:
    """Raise `MaskletError` unless a video of this kind can be written with the path's suffix."""
    if path.suffix.lower() not in _CODECS[kind]:
        why = " to have an alpha channel" if kind == "transparent" else ""
        raise MaskletError(f"{path} must end in {' or '.join(_CODECS[kind])}{why}")


def write_video(
    path: Path,
    frames: Iterable[tuple[float, RgbImage]],
    fps: float,
    kind: str = "opaque",
    pixel_aspect: float = 1.0,
    sound: AudioSource | None = None,
) -> None:
    """Encode pairs of a time in seconds and an image as a video. `fps` is their mean rate.

    The file has no metadata, and is written atomically. An `opaque` video is H.264 in 4:2:0 with its index
    at the front, unless it is WebM. A `transparent` one takes RGBA. A `near_lossless` one is for networks to
    read: of any size, in 4:4:4, and nearly lossless.
    """
    check_suffix(path, kind)
    codec = _CODECS[kind][path.suffix.lower()]
    frames = iter(frames)
    first_time, first_image = next(frames)
    height, width = first_image.shape[:2]
    needs_even_sides = "420" in codec.pixel_format
    pad_y, pad_x = (height % 2, width % 2) if needs_even_sides else (0, 0)
    with atomic_write(path) as scratch, ExitStack() as stack:
        container = av.open(f"file:{scratch}", "w", container_options={"movflags": "+faststart"})
        stack.enter_context(container)
        stream: Any = container.add_stream(
            codec.name, Fraction(fps).limit_denominator(1001), dict(codec.options)
        )
        context = stream.cctx
        context.height, context.width = height + pad_y, width + pad_x
        context.pix_fmt, context.time_base = codec.pixel_format, _TIME_BASE
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        muxer = None
        if sound:
            source = stack.enter_context(open_file(sound.path))
            muxer = AudioMuxer(sound, source, container, codec.audio_codec)
        tick, reformatter = -1, VideoReformatter()
        for time, image in chain([(first_time, first_image)], frames):
            padded = np.pad(image, ((0, pad_y), (0, pad_x), (0, 0)), "edge") if pad_y or pad_x else image
            frame = av.VideoFrame.from_ndarray(padded, format="rgba" if kind == "transparent" else "rgb24")
            frame = reformatter.reformat(frame, format=codec.pixel_format, dst_colorspace=Colorspace.ITU709)
            tick = max(round(time / _TIME_BASE), tick + 1)
            frame.pts, frame.time_base = tick, _TIME_BASE
            container.mux(stream.encode(frame))
            if muxer:
                muxer.until(time)
        container.mux(stream.encode())
        if muxer:
            muxer.finish(time + 1 / fps)
