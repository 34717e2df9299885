"""Render a result's video anew from its store."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from masklet.errors import MaskletError, file_errors_explained, missing_file_error, unknown_name_error
from masklet.formats.loading import load
from masklet.rendering.overlay import draw
from masklet.structures.images import RgbImage, crop
from masklet.structures.tracks import Frame, Tracks
from masklet.structures.video_info import DEFAULT_FPS, VideoInfo
from masklet.utils.files import PathLike
from masklet.utils.outputs import OutputGuard
from masklet.utils.progress import Progress, frame_counter
from masklet.video import AudioSource, check_suffix, footage_files, pixel_aspect, read_frames, write_video
from masklet.vocabulary import find_class, parse_class_names


def cut_out(image: RgbImage, frame: Frame) -> RgbImage:
    """Return the frame's objects as RGBA, on a clear background that is black if alpha is ignored."""
    canvas = np.zeros((*image.shape[:2], 4), np.uint8)
    for mask in (rle.decode() for rle in frame.masks):
        crop(canvas, mask.box)[mask.patch] = np.insert(crop(image, mask.box)[mask.patch], 3, 255, axis=1)
    return canvas


class _Style(NamedTuple):
    paint: Callable[[RgbImage, Frame], RgbImage]
    video_kind: str


STYLES = {"overlay": _Style(draw, "opaque"), "cutout": _Style(cut_out, "transparent")}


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
    """Draw one video's tracks, and write them as a video file.

    Args:
        results: The tracks, or a path that `load` can read them from.
        output: The file to write. An overlay ends in `.mp4`, `.mov`, `.mkv` or `.webm`, and a cutout in
            `.webm` or `.mov`.
        style: `"overlay"` tints and labels each mask. `"cutout"` makes all else transparent.
        classes: Draw only the tracks of these classes.
        ids: Draw only the tracks with these ids.
        video: Where the source video is now, if it has moved.
        overwrite: Whether to replace an existing output.
        progress: A callback that is told of the frames drawn.

    Raises:
        MaskletError: If the style, a class or an id is unknown, the source video is missing or has
            changed, or the output cannot be written.
    """
    if style not in STYLES:
        raise unknown_name_error("style", style, STYLES)
    tracks = results if isinstance(results, Tracks) else load(results)
    tracks.check_has_masks("rendering")
    recorded_source = tracks.video.source
    if video is not None:
        if not Path(video).exists():
            raise missing_file_error(video)
        tracks = tracks.with_video(replace(tracks.video, source=Path(video)))
    info = tracks.video
    if info.source and not info.source.exists():
        raise MaskletError(f"the video of {info.name} is no longer at {info.source}: give it with `video`")
    check_suffix(Path(output), STYLES[style].video_kind)
    labels = {find_class(name, tracks.classes) for name in parse_class_names(classes)} or tracks.classes
    if ids is not None:
        tracks = tracks.select(ids)
    tracks = tracks.select([track.id for track in tracks if track.label in labels])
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
    """Draw the tracks on their images in one of `STYLES`, and write a video. `advance` counts each frame."""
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
    """Write images as a video with the timestamps and pixel aspect ratio of the video that `info` describes.

    With `sound`, the source's audio is included too, provided that the timestamps are its file's own.
    """
    times = info.times - info.times[0]
    source = info.source

    def frames() -> Iterator[tuple[float, RgbImage]]:
        for time, image in zip(times, images, strict=True):
            yield float(time), image
            advance()

    audio = None
    if sound and info.has_source_timestamps and source and source.is_file():
        audio = AudioSource(source, info.times[0])
    fps = (len(times) - 1) / times[-1] if len(times) > 1 else DEFAULT_FPS
    write_video(path, frames(), fps, kind, pixel_aspect(source), audio)
