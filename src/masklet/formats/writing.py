"""Describe an export, and write the images and JSON that several formats share."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from PIL import Image

from masklet.errors import MaskletError
from masklet.structures.tracks import Tracks
from masklet.structures.video_info import VideoInfo
from masklet.video import read_frames


@dataclass(frozen=True)
class Job:
    """A job describes one export to a format's writer.

    Files go into `folder`, and the main one is called `name` if the user chose that. `images` says whether
    to write the frames too, and `like` is a YouTube-VIS annotation file whose ids to use.
    """

    videos: Sequence[Tracks]
    folder: Path
    name: str | None
    images: bool
    like: Path | None

    @property
    def classes(self) -> list[str]:
        """The classes of all the videos, in order of first appearance."""
        return list(dict.fromkeys(label for tracks in self.videos for label in tracks.classes))

    def path(self, *parts: str) -> Path:
        """Return a path in the output folder, and create its parent folders."""
        path = self.folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def path_for(self, video: VideoInfo, suffix: str) -> Path:
        """Return the path of a video's file, in a format that has one file for each video."""
        if self.name and len(self.videos) > 1:
            raise MaskletError(f"{self.name} can hold one video of these {len(self.videos)}: name a folder")
        return self.path(self.name or file_name(video.name) + suffix)

    def image_names(self, video: VideoInfo) -> list[str]:
        """Return each frame's name as "video/frame.jpg". Frames that aren't written keep their file names."""
        original_names = None if self.images else video.frame_names
        names = original_names or [f"{video.frame_stem(index)}.jpg" for index in range(video.num_frames)]
        return [f"{file_name(video.name)}/{name}" for name in names]

    def write_images(self, video: VideoInfo, folder: str, names: Sequence[str] | None = None) -> None:
        """Save the video's frames as JPEG files, if they were asked for."""
        if not self.images:
            return
        for name, image in zip(names or self.image_names(video), read_frames(video), strict=True):
            Image.fromarray(image).save(self.path(folder, name), "JPEG", quality=95)


def file_name(text: str) -> str:
    """Return a video's name as one safe path component, since it may come from an annotation file."""
    return re.sub(r"[/\\\x00-\x1f]|^\.|^$|(?<=^.):", "_", text)


def category_entries(names: Mapping[Any, str]) -> list[dict[str, Any]]:
    """Return the `categories` of a COCO or YouTube-VIS document, given the class names by id."""
    return [{"id": id, "name": name, "supercategory": "object"} for id, name in names.items()]


def with_ids(entries: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield JSON objects with an `id` in front, counted from 1."""
    return ({"id": id} | entry for id, entry in enumerate(entries, 1))


def dump_json(value: Any, file: IO[str]) -> None:
    """Write JSON like `json.dump`, but stream an iterator as a list, so that it is never held in memory."""
    if isinstance(value, Iterator):
        file.write("[")
        for position, item in enumerate(value):
            separator = ",\n" if position else ""
            file.write(separator + json.dumps(item, separators=(",", ":")))
        file.write("]")
    elif isinstance(value, Mapping):
        file.write("{")
        for position, (key, item) in enumerate(value.items()):
            separator = ",\n" if position else ""
            file.write(separator + json.dumps(key) + ":")
            dump_json(item, file)
        file.write("}")
    else:
        json.dump(value, file)
