"""Writing tracks in another tool's format, all or nothing, and never over other data unasked."""

import filecmp
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from masklet.errors import MaskletError, unknown
from masklet.formats import coco, cvat, davis, mots, tables, yolo, ytvis
from masklet.formats.loading import PathLike, load_all
from masklet.formats.writing import Job, file_name
from masklet.tracks import Tracks


class _Format(NamedTuple):
    write: Callable[[Job], None]
    suffixes: tuple[str, ...] = ()
    """With one of these a path names the main file. Any other path is a folder."""
    pictures: bool = True


_FORMATS = {
    "davis": _Format(davis.write),
    "ytvis": _Format(ytvis.write_results, (".json", ".zip"), pictures=False),
    "ytvis-annotations": _Format(ytvis.write_annotations, (".json",)),
    "mots": _Format(mots.write, (".txt",)),
    "coco": _Format(coco.write, (".json",)),
    "yolo": _Format(yolo.write),
    "cvat": _Format(cvat.write, (".xml",)),
    "csv": _Format(tables.write, (".csv",), pictures=False),
}


def export(
    results: PathLike | Tracks | Iterable[Tracks] | Mapping[str, Tracks],
    path: PathLike,
    format: str,
    *,
    like: PathLike | None = None,
    images: bool = False,
    every: int = 1,
    overwrite: bool = False,
) -> None:
    """Write tracks, or whatever `load_all` reads at a path, in one of the formats of `docs/formats.md`.

    `like` is a YouTube-VIS annotation file whose video and category ids to use. `images` writes the
    frames too, and `every` keeps every nth frame. A file that exists with other contents is an error
    unless `overwrite` is set.
    """
    if format not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    if every < 1:
        raise MaskletError(f"every must be 1 or more, not {every}")
    if images and not _FORMATS[format].pictures:
        raise MaskletError(f"the {format} format has no place for images")
    if isinstance(results, str | os.PathLike):
        results = load_all(results, like=like)
    videos = (
        [results]
        if isinstance(results, Tracks)
        else list(results.values() if isinstance(results, Mapping) else results)
    )
    if every > 1:
        videos = [tracks.sample(range(0, tracks.video.num_frames, every)) for tracks in videos]
    _check_names(videos)

    path = Path(path)
    name = path.name if path.suffix.lower() in _FORMATS[format].suffixes else None
    folder = path.parent if name else path
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        _FORMATS[format].write(Job(videos, Path(scratch), name, images, Path(like) if like else None))
        _move(Path(scratch), folder, overwrite)


def _check_names(videos: list[Tracks]) -> None:
    """Files are named after videos and frames, so one would replace another of the same name."""
    names = Counter(file_name(tracks.video.name) for tracks in videos)
    for video in (tracks.video for tracks in videos):
        names.update(f"{video.name}/{Path(frame).stem}" for frame in video.frame_names or ())
    if twice := [name for name, uses in names.items() if uses > 1]:
        raise MaskletError(f"two videos or frames are both called {twice[0]}")


def _move(scratch: Path, folder: Path, overwrite: bool) -> None:
    moves = {
        file: folder / file.relative_to(scratch) for file in sorted(scratch.rglob("*")) if file.is_file()
    }
    for file, target in moves.items():
        if not overwrite and target.exists() and not filecmp.cmp(file, target, shallow=False):
            raise MaskletError(f"{target} exists with other contents; give --overwrite to replace it")
    for file, target in moves.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
