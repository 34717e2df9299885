"""Find the videos among a user's inputs, and give each a unique name."""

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
    ".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg",
    ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m",
)  # fmt: skip


def find_videos(inputs: Iterable[Path]) -> dict[str, Path]:
    """Return the videos among files, folders of frames and folders of either, by unique name.

    Names that clash are lengthened with those of their parent folders.
    """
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
    """Return the videos that one input stands for: a file, a folder of frames, or a folder's videos."""
    if not path.exists():
        raise missing_file_error(path)
    if not path.is_dir():
        return [path]
    videos = folders.list_files(path, VIDEO_SUFFIXES)
    subfolders = [child for child in visible_entries(path) if child.is_dir()]
    if with_videos := [child for child in subfolders if folders.list_files(child, VIDEO_SUFFIXES)]:
        log.warning(
            "%s: left out the videos in its folders, such as %s; name those too", path, with_videos[0].name
        )
    videos += [child for child in subfolders if folders.list_files(child) and child not in with_videos]
    # Videos may lie among photographs, and frames beside a preview of them.
    if len(videos) < 2 and len(images := folders.list_files(path)) > 2 * len(videos):
        if videos:
            log.warning(
                "%s: took its %d images for frames, and left out %s", path, len(images), videos[0].name
            )
        return [path]
    if not videos:
        raise MaskletError(f"{path} holds no videos and no frames")
    return videos
