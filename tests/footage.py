"""Video files as cameras and editors write them."""

from fractions import Fraction

import av
import numpy as np

BT709, BT2020 = 1, 9
PQ, HLG = 16, 18
RATE = 48_000
_TICK = Fraction(1, 30_000)
_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def alike(a, b, tolerance=4):
    return a.shape == b.shape and np.abs(a.astype(int) - b).mean() < tolerance


def encode(
    path,
    images,
    times=None,
    codec="libx264",
    layout="yuv444p",
    options=None,
    container=None,
    rotation=0,
    mirror=False,
    aspect=None,
    matrix=None,
    tagged=True,
    full_range=False,
    transfer=None,
    interlaced=False,
    sound=None,
    beeps=(),
    metadata=None,
):
    """Ten frames a second. With `sound`, that codec's stream comes first, and beeps at these times."""
    times = np.arange(len(images)) / 10 if times is None else times
    with av.open(f"file:{path}", "w", container_options=container or {}) as file:
        file.metadata.update(metadata or {})
        audio = sound and file.add_stream(sound, RATE, layout="mono")
        stream = file.add_stream(codec, 10, {"crf": "10"} | (options or {}))
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        context = stream.cctx
        context.pix_fmt, context.time_base, context.color_range = layout, _TICK, 1 + full_range
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if aspect:
            context.sample_aspect_ratio = Fraction(aspect)
        if matrix and tagged:
            context.colorspace = context.color_primaries = matrix
            context.color_trc = transfer or BT709
        for time, image in zip(times, images, strict=True):
            deep = image.dtype == np.uint16
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb48le" if deep else "rgb24")
            frame = av.video.reformatter.VideoReformatter().reformat(
                frame, format=layout, dst_colorspace=matrix, dst_color_range=1 + full_range
            )
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            file.mux(stream.encode(_flagged(frame) if interlaced else frame))
        file.mux(stream.encode())
        if audio:
            clock = times[0] + np.arange(round(RATE * (times[-1] - times[0] + 0.1))) / RATE
            loud = sum((beep <= clock) & (clock < beep + 0.05) for beep in beeps)
            samples = (0.8 * loud * np.sin(6000 * clock)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate, frame.pts, frame.time_base = RATE, round(times[0] * RATE), Fraction(1, RATE)
            file.mux([*audio.encode(frame), *audio.encode()])
    return path


def plain(path, images, codec):
    """At a constant 25 frames a second, with B-frames, for containers that keep no time for each."""
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 25, {"bf": "2", "g": "7", "b": "2M"})
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        for image in images:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        file.mux(stream.encode())
    return path


def _flagged(frame):
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=_TICK)
    graph.link_nodes(source, graph.add("setparams", "field_mode=tff"), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull()


def woven(early, late):
    """Two moments in the two fields of one frame."""
    image = early.copy()
    image[1::2] = late[1::2]
    return image


def in_hdr(image, transfer):
    """With white at 203 nits, as ITU-R BT.2408 places it, and the curves of BT.2100."""
    nits = 203 * (image / 255) ** 2.4 @ _TO_BT2020.T
    if transfer == PQ:
        level = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 + 77216 * level) / (4096 + 76544 * level)) ** (2523 / 32)
    else:
        luminance = (nits @ (0.2627, 0.6780, 0.0593) / 1000).clip(1e-9)[..., None]
        light = nits / 1000 * luminance ** (-0.2 / 1.2)
        upper = 0.17883277 * np.log((12 * light - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), upper)
    return (65535 * signal).round().astype(np.uint16)


def heard(path):
    """The sound's codec, and the times at which its beeps begin."""
    with av.open(f"file:{path}") as file:
        if not file.streams.audio:
            return None, []
        resampler, times = av.AudioResampler("fltp", "mono", RATE), []
        for frame in (part for whole in file.decode(audio=0) for part in resampler.resample(whole)):
            times += list(frame.time + np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.25) / RATE)
        starts = np.array(times)[np.diff(times, prepend=-1) > 0.1].tolist()
        return file.streams.audio[0].cctx.codec.canonical_name, starts
