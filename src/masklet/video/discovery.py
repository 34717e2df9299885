"""Finding the videos among a user's inputs, and giving each a name of its own."""

import logging
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from masklet.errors import MaskletError, missing_file_error
from masklet.utils.listing import visible_entries
from masklet.video import folders
from masklet.video.sources import name_of

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"),
    *(".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
)


def find_videos(inputs: Iterable[Path]) -> dict[str, Path]:
    """Each video among files, folders of frames and folders of either, under a name of its own."""
    found = {video.resolve(): video for path in inputs for video in _expand(path)}
    names = {path: name_of(path) for path in found.values()}
    for depth in count(1):
        uses = Counter(name.casefold() for name in names.values())  # some disks ignore case
        clashes = [path for path, name in names.items() if uses[name.casefold()] > 1]
        if not clashes:
            break
        for number, path in enumerate(clashes, 1):
            parts = path.resolve().parts[1:]
            names[path] = "-".join(parts[-depth:]) + (f"-{number}" if depth > len(parts) else "")
    return {name: path for path, name in names.items()}


def _expand(path: Path) -> list[Path]:
    if not path.exists():
        raise missing_file_error(path)
    if not path.is_dir():
        return [path]
    videos = folders.list_files(path, VIDEO_SUFFIXES)
    inner = [child for child in visible_entries(path) if child.is_dir()]
    if deeper := [child for child in inner if folders.list_files(child, VIDEO_SUFFIXES)]:
        log.warning(
            "%s: left out the videos in its folders, such as %s; name those too", path, deeper[0].name
        )
    videos += [child for child in inner if folders.list_files(child) and child not in deeper]
    # Videos may lie among photographs, and frames beside a preview of them.
    if len(videos) < 2 and len(images := folders.list_files(path)) > 2 * len(videos):
        if videos:
            log.warning(
                "%s: took its %d pictures for frames, and left out %s", path, len(images), videos[0].name
            )
        return [path]
    if not videos:
        raise MaskletError(f"{path} holds no videos and no frames")
    return videos
