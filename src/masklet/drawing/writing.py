"""`render`: a result's video, drawn anew from its store."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from masklet.drawing.overlay import draw
from masklet.errors import MaskletError, file_errors_explained, missing, unknown
from masklet.formats.loading import PathLike, load
from masklet.outputs import OutputGuard
from masklet.pictures import Picture, crop
from masklet.progress import Progress, counter
from masklet.tracks import DEFAULT_FPS, Frame, Tracks, VideoInfo
from masklet.video import Sound, check_suffix, footage_files, pixel_aspect, read_frames, write_video
from masklet.vocabulary import class_names, find_class


def cut_out(picture: Picture, frame: Frame) -> Picture:
    """RGBA. The background is black as well as clear, for players that ignore alpha."""
    canvas = np.zeros((*picture.shape[:2], 4), np.uint8)
    for mask in (rle.decode() for rle in frame.masks):
        crop(canvas, mask.box)[mask.patch] = np.insert(crop(picture, mask.box)[mask.patch], 3, 255, axis=1)
    return canvas


STYLES = {"overlay": (draw, "opaque"), "cutout": (cut_out, "transparent")}


@file_errors_explained()
def render(
    results: PathLike | Tracks,
    output: PathLike,
    *,
    style: str = "overlay",
    classes: str | Sequence[str] | None = None,
    ids: Collection[int] | None = None,
    video: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Draw one video's tracks, or those of these classes and ids. `video` says where its footage is now."""
    if style not in STYLES:
        raise unknown("style", style, STYLES)
    tracks = results if isinstance(results, Tracks) else load(results)
    recorded_source = tracks.video.source
    if video is not None:
        if not Path(video).exists():
            raise missing(video)
        tracks = tracks.with_video(replace(tracks.video, source=Path(video)))
    info = tracks.video
    if info.source and not info.source.exists():
        raise MaskletError(f"the video of {info.name} is no longer at {info.source}: give it with --video")
    check_suffix(Path(output), STYLES[style][1])
    labels = {find_class(name, tracks.classes) for name in class_names(classes)} or tracks.classes
    tracks = tracks.select(
        [t.id for t in (tracks if ids is None else tracks.select(ids)) if t.label in labels]
    )
    advance = counter(progress, "drawing", info.num_frames)
    guard = OutputGuard("render", footage_files(info.source, recorded_source), overwrite)
    with guard.writing(Path(output)) as scratch:
        write_styled(tracks, read_frames(info), scratch, advance, style)


def write_styled(
    tracks: Tracks,
    pictures: Iterable[Picture],
    path: Path,
    advance: Callable[[], None],
    style: str = "overlay",
) -> None:
    paint, kind = STYLES[style]
    painted = (paint(picture, frame) for frame, picture in zip(tracks.frames(), pictures, strict=False))
    write_like(tracks.video, painted, path, advance, kind)


def write_like(
    info: VideoInfo,
    pictures: Iterable[Picture],
    path: Path,
    advance: Callable[[], None],
    kind: str = "opaque",
    sound: bool = True,
) -> None:
    """With that video's times and proportions and, if they are its file's own times, its sound."""
    times, source = info.times - info.times[0], info.source

    def frames() -> Iterator[tuple[float, Picture]]:
        for time, picture in zip(times, pictures, strict=True):
            yield float(time), picture
            advance()

    heard = Sound(source, info.times[0]) if sound and info.own_times and source and source.is_file() else None
    fps = (len(times) - 1) / times[-1] if len(times) > 1 else DEFAULT_FPS
    write_video(path, frames(), fps, kind, pixel_aspect(source), heard)
