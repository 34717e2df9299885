"""Export tracks in another tool's format. An export is all or nothing, and overwrites nothing unasked."""

import filecmp
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from masklet.errors import MaskletError, file_errors_explained, unknown_name_error
from masklet.formats import coco, cvat, davis, mot, mots, tables, yolo, ytvis
from masklet.formats.loading import files_read, load_all
from masklet.formats.writing import Job, file_name
from masklet.structures.tracks import Tracks
from masklet.utils.files import PathLike
from masklet.utils.listing import visible_entries
from masklet.utils.outputs import OutputGuard
from masklet.video import footage_files
from masklet.video.folders import IMAGE_SUFFIXES

log = logging.getLogger(__name__)


class _Format(NamedTuple):
    """A format's writer, and what the format can hold."""

    write: Callable[[Job], None]
    suffixes: tuple[str, ...] = ()
    """A path with one of these suffixes names the main file. Any other path is a folder."""
    images: bool = True
    """Whether the format has a place for the frames."""
    needs_masks: bool = True


_FORMATS = {
    "davis": _Format(davis.write),
    "ytvis": _Format(ytvis.write_results, (".json", ".zip"), images=False),
    "ytvis-annotations": _Format(ytvis.write_annotations, (".json",)),
    "mot": _Format(mot.write, (".txt",), needs_masks=False),
    "mots": _Format(mots.write, (".txt",)),
    "coco": _Format(coco.write, (".json",)),
    "yolo": _Format(yolo.write),
    "cvat": _Format(cvat.write, (".xml",)),
    "csv": _Format(tables.write, (".csv",), images=False),
}


@file_errors_explained()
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
    """Write tracks in one of the formats of `docs/formats.md`.

    Args:
        results: The tracks of one or more videos, or a path that `load_all` reads.
        path: The folder to write to, or the main file if the path has the format's suffix.
        format: One of "davis", "ytvis", "ytvis-annotations", "mot", "mots", "coco", "yolo", "cvat", "csv".
        like: A YouTube-VIS annotation file whose video and category ids to use.
        images: Whether to write the frames too, as JPEG files.
        every: Keep every nth frame.
        overwrite: Whether to replace an earlier export at `path`. No other file is ever replaced.

    Raises:
        MaskletError: An argument is invalid, the results can't be read or don't fit the format, or a file
            is in the way.
    """
    if format not in _FORMATS:
        raise unknown_name_error("format", format, _FORMATS)
    if every < 1:
        raise MaskletError(f"`every` must be 1 or more, not {every}")
    if images and not _FORMATS[format].images:
        raise MaskletError(f"the {format} format has no place for images")
    inputs: Iterable[Path] = [Path(like)] if like else []
    if isinstance(results, str | os.PathLike):
        inputs = chain(inputs, files_read(Path(results)))
        results = load_all(results, like=like)
    if isinstance(results, Tracks):
        videos = [results]
    else:
        videos = list(results.values() if isinstance(results, Mapping) else results)
    if _FORMATS[format].needs_masks:
        for tracks in videos:
            tracks.check_has_masks(f"the {format} format")
    if every > 1:
        videos = [tracks.sample(range(0, tracks.video.num_frames, every)) for tracks in videos]
    _check_names(videos)

    path = Path(path)
    name = path.name if path.suffix.lower() in _FORMATS[format].suffixes else None
    folder = path.parent if name else path
    sources = [tracks.video.source for tracks in videos if tracks.video.source]
    guard = OutputGuard("export", chain(inputs, footage_files(*sources)), overwrite)
    with guard.scratch(folder) as scratch:
        scratch.mkdir()
        _FORMATS[format].write(Job(videos, scratch, name, images, Path(like) if like else None))
        written = {folder / file.relative_to(scratch): file for file in scratch.rglob("*") if file.is_file()}
        _put_in_place(written, folder, sources, guard, owns_folder=name is None)


def _check_names(videos: list[Tracks]) -> None:
    """Refuse videos or frames that share a name, since one's file would replace the other's."""
    names = Counter(file_name(tracks.video.name) for tracks in videos)
    for video in (tracks.video for tracks in videos):
        names.update(f"{video.name}/{Path(frame).stem}" for frame in video.frame_names or ())
    if duplicates := [name for name, uses in names.items() if uses > 1]:
        raise MaskletError(f"two videos or frames are both called {duplicates[0]}")


def _put_in_place(
    written: Mapping[Path, Path], folder: Path, sources: list[Path], guard: OutputGuard, owns_folder: bool
) -> None:
    """Move the finished files, which `written` lists by destination. If the guard refuses one, move none.

    With `owns_folder`, also delete the files that an earlier export left among the new ones.
    """
    changed = {
        path: file
        for path, file in sorted(written.items())
        if not (path.is_file() and filecmp.cmp(file, path, shallow=False))
    }
    source_folders = {source.resolve() for source in sources}
    for path in changed:
        if path.suffix in IMAGE_SUFFIXES and path.parent.resolve() in source_folders:
            raise MaskletError(f"{path.parent} holds the frames of an input: choose another output")
        guard.check(path)

    # An earlier export's frames would pass for this one's, if they lay among them.
    subfolders = {path.parent for path in written} - {folder}
    neighbours = (file for each in sorted(subfolders) if each.is_dir() for file in visible_entries(each))
    earlier = [file for file in neighbours if file not in written and guard.has_sealed(file)]
    if owns_folder:
        for file in earlier:
            guard.check_replaceable(file, own=True)

    for path, file in changed.items():
        guard.place(file, path)
    if owns_folder:
        for file in earlier:
            file.unlink()
        top_level = {folder / path.relative_to(folder).parts[0] for path in written}
        earlier = [
            entry
            for entry in visible_entries(folder)
            if entry not in top_level and _is_exported(entry, guard)
        ]
    if earlier:
        log.warning("%s also holds files of an earlier export, such as %s", folder, earlier[0])


def _is_exported(path: Path, guard: OutputGuard) -> bool:
    """Return whether an export wrote a file or, judged by its first entry, a folder."""
    if path.is_dir() and not path.is_symlink():
        first = next(path.glob("*"), None)
        return first is not None and _is_exported(first, guard)
    return guard.has_sealed(path)
