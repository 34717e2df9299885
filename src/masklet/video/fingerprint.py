"""Identify a video by its contents, and notice when they change while it is being read."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from masklet.errors import MaskletError
from masklet.utils.files import file_digest, short_digest
from masklet.video.folders import list_files


class _Status(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> "_Status":
        try:
            stat = path.stat()
        except FileNotFoundError:
            raise MaskletError(f"{path} was moved or deleted while it was being read") from None
        return cls(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


class VideoFiles:
    """The file of a video, or the files of its frames, as they were when the video was opened."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._statuses = list(map(_Status.of, paths))
        self._digests: list[bytes] = []

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of the contents, which is the same wherever the files lie."""
        if not self._digests:
            digests = list(map(file_digest, self.paths))
            for index in range(len(self.paths)):
                self.check(index)
            self._digests = digests
        return hashlib.sha256(b"".join(self._digests)).hexdigest()

    @property
    def status_digest(self) -> str:
        """A digest of the files' sizes and dates, which is quicker to compare than the fingerprint."""
        return short_digest([(status.size, status.modified_ns) for status in self._statuses])

    def check(self, frame_number: int) -> None:
        """Raise `MaskletError` if the file that holds a frame has changed. A new date alone is no change."""
        index = min(frame_number, len(self.paths) - 1)
        path = self.paths[index]
        if (status := _Status.of(path)) != self._statuses[index]:
            if not self._digests or file_digest(path) != self._digests[index]:
                raise MaskletError(f"{path} changed while it was being read")
            self._statuses[index] = status


def footage_files(*sources: Path | None) -> Iterator[Path]:
    """Yield each video file, and the images of each folder of frames."""
    for source in filter(None, sources):
        yield from list_files(source) if source.is_dir() else [source]
