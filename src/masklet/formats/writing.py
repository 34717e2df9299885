"""What all writers share."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from PIL import Image

from masklet.errors import MaskletError
from masklet.structures.tracks import Tracks, VideoInfo
from masklet.video import read_frames


@dataclass(frozen=True)
class Job:
    """One export. Its files go into `folder`, and the main one is called `name` if the user chose that."""

    videos: Sequence[Tracks]
    folder: Path
    name: str | None
    images: bool
    like: Path | None

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(label for tracks in self.videos for label in tracks.classes))

    def path(self, *parts: str) -> Path:
        path = self.folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def path_for(self, video: VideoInfo, suffix: str) -> Path:
        """For the formats that have a file a video."""
        if self.name and len(self.videos) > 1:
            raise MaskletError(f"{self.name} can hold one video of these {len(self.videos)}: name a folder")
        return self.path(self.name or file_name(video.name) + suffix)

    def image_names(self, video: VideoInfo) -> list[str]:
        """Each frame as "video/frame.jpg", or under its own name if we aren't the ones to write it."""
        own = None if self.images else video.frame_names
        names = own or [f"{video.frame_stem(index)}.jpg" for index in range(video.num_frames)]
        return [f"{file_name(video.name)}/{name}" for name in names]

    def write_images(self, video: VideoInfo, folder: str, names: Sequence[str] | None = None) -> None:
        """Save the video's frames as JPEG files, if they were asked for."""
        if not self.images:
            return
        for name, image in zip(names or self.image_names(video), read_frames(video), strict=True):
            Image.fromarray(image).save(self.path(folder, name), "JPEG", quality=95)


def file_name(text: str) -> str:
    """A video's name as one harmless part of a path, since it may come from an annotation file."""
    return re.sub(r"[/\\\x00-\x1f]|^\.|^$|(?<=^.):", "_", text)


def dump_json(value: Any, file: IO[str]) -> None:
    """Like `json.dump`, but an iterator is written as a list, item by item, so that it is never held."""
    if isinstance(value, Iterator):
        file.write("[")
        for position, item in enumerate(value):
            file.write(",\n" * bool(position) + json.dumps(item, separators=(",", ":")))
        file.write("]")
    elif isinstance(value, Mapping):
        file.write("{")
        for position, (key, item) in enumerate(value.items()):
            file.write(",\n" * bool(position) + json.dumps(key) + ":")
            dump_json(item, file)
        file.write("}")
    else:
        json.dump(value, file)
