"""`render`: a result's video, drawn anew from its store."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from masklet.errors import MaskletError, file_errors_explained, missing_file_error, unknown_name_error
from masklet.formats.loading import load
from masklet.rendering.overlay import draw
from masklet.structures.images import RgbImage, crop
from masklet.structures.tracks import DEFAULT_FPS, Frame, Tracks, VideoInfo
from masklet.utils.files import PathLike
from masklet.utils.outputs import OutputGuard
from masklet.utils.progress import Progress, frame_counter
from masklet.video import AudioSource, check_suffix, footage_files, pixel_aspect, read_frames, write_video
from masklet.vocabulary import class_names, find_class


def cut_out(image: RgbImage, frame: Frame) -> RgbImage:
    """RGBA. The background is black as well as clear, for players that ignore alpha."""
    canvas = np.zeros((*image.shape[:2], 4), np.uint8)
    for mask in (rle.decode() for rle in frame.masks):
        crop(canvas, mask.box)[mask.patch] = np.insert(crop(image, mask.box)[mask.patch], 3, 255, axis=1)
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
        raise unknown_name_error("style", style, STYLES)
    tracks = results if isinstance(results, Tracks) else load(results)
    recorded_source = tracks.video.source
    if video is not None:
        if not Path(video).exists():
            raise missing_file_error(video)
        tracks = tracks.with_video(replace(tracks.video, source=Path(video)))
    info = tracks.video
    if info.source and not info.source.exists():
        raise MaskletError(f"the video of {info.name} is no longer at {info.source}: give it with `video`")
    check_suffix(Path(output), STYLES[style][1])
    labels = {find_class(name, tracks.classes) for name in class_names(classes)} or tracks.classes
    tracks = tracks.select(
        [t.id for t in (tracks if ids is None else tracks.select(ids)) if t.label in labels]
    )
    advance = frame_counter(progress, "drawing", info.num_frames)
    guard = OutputGuard("render", footage_files(info.source, recorded_source), overwrite)
    with guard.writing(Path(output)) as scratch:
        write_styled(tracks, read_frames(info), scratch, advance, style)


def write_styled(
    tracks: Tracks,
    images: Iterable[RgbImage],
    path: Path,
    advance: Callable[[], None],
    style: str = "overlay",
) -> None:
    paint, kind = STYLES[style]
    painted = (paint(image, frame) for frame, image in zip(tracks.frames(), images, strict=False))
    write_like(tracks.video, painted, path, advance, kind)


def write_like(
    info: VideoInfo,
    images: Iterable[RgbImage],
    path: Path,
    advance: Callable[[], None],
    kind: str = "opaque",
    sound: bool = True,
) -> None:
    """With that video's times and proportions and, if they are its file's own times, its sound."""
    times, source = info.times - info.times[0], info.source

    def frames() -> Iterator[tuple[float, RgbImage]]:
        for time, image in zip(times, images, strict=True):
            yield float(time), image
            advance()

    heard = (
        AudioSource(source, info.times[0])
        if sound and info.own_times and source and source.is_file()
        else None
    )
    fps = (len(times) - 1) / times[-1] if len(times) > 1 else DEFAULT_FPS
    write_video(path, frames(), fps, kind, pixel_aspect(source), heard)
