"""The one rule for files: a command replaces or deletes only what it wrote itself, and never an input.

A result or a model keeps its own record of the files in its folder. Any other output is recognised by a seal:
the microseconds of its modification time are a checksum of the command, the file's size and that time's
seconds. So no record is left among the user's files, and a file that is edited or copied becomes the user's.
"""

import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from masklet.errors import MaskletError
from masklet.utils.files import remove_leftovers, temporary_path

STORE_NAME, TRACKS_TABLE, OBJECTS_TABLE, OVERLAY = "tracks.sqlite", "tracks.csv", "objects.csv", "overlay.mp4"
"""The names that belong to a result, in its folder."""


class OutputGuard:
    """Decides which files one command may replace.

    `inputs` are the files that it reads, and those that its results point to. They are iterated only once an
    output turns out to exist.
    """

    def __init__(self, command: str, inputs: Iterable[Path], overwrite: bool) -> None:
        self._command, self._inputs, self._overwrite = command, inputs, overwrite

    def check(self, path: Path) -> None:
        """Raise `MaskletError` unless the command may write a file there, and seal it."""
        if path.name in (TRACKS_TABLE, OBJECTS_TABLE, OVERLAY) and path.with_name(STORE_NAME).exists():
            raise MaskletError(f"{path} belongs to the result in that folder: choose another output")
        self.check_replaceable(path, own=self.has_sealed(path))

    def check_replaceable(self, path: Path, own: bool) -> None:
        """Raise `MaskletError` unless what is at `path` may go. `own` says whether the command wrote it."""
        if not os.path.lexists(path):
            return
        if self.is_input(path):
            raise MaskletError(f"{path} is an input, so it is never replaced: choose another output")
        if not own and (not path.is_file() or path.stat().st_size):  # an empty file holds nothing to lose
            raise MaskletError(
                f"{path} exists, and is not as masklet {self._command} wrote it: "
                "move or delete it yourself, or choose another output"
            )
        if not self._overwrite:
            raise MaskletError(f"{path} exists already; give `overwrite=True` to replace it")

    def is_input(self, path: Path) -> bool:
        """Return whether a file is among the inputs, under any of its names."""
        return path.exists() and _file_id(path) in self._input_ids

    def has_sealed(self, path: Path) -> bool:
        """Return whether this command wrote a file, and nothing has changed it since."""
        if not path.is_file():
            return False
        stat = path.lstat()
        return stat.st_mtime_ns == self._sealed_time(stat.st_size, stat.st_mtime_ns // 10**9)

    @contextmanager
    def scratch(self, folder: Path, suffix: str = "") -> Iterator[Path]:
        """Yield a temporary path in an output folder, after deleting those that killed commands left."""
        remove_leftovers(folder)
        with temporary_path(folder, suffix) as path:
            yield path

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path that is sealed and becomes `path` if the block succeeds."""
        self.check(path)
        with self.scratch(path.parent, path.suffix) as scratch:
            yield scratch
            self.place(scratch, path)

    def place(self, finished: Path, path: Path) -> None:
        """Seal a finished file and move it to `path`, if that is allowed."""
        self.check(path)
        sealed = self._sealed_time(finished.stat().st_size, int(time.time()) - 1)
        with suppress(OSError):  # some file systems keep no times, so that their files are never replaced
            os.utime(finished, ns=(sealed, sealed))
        path.parent.mkdir(parents=True, exist_ok=True)
        finished.replace(path)

    def _sealed_time(self, size: int, seconds: int) -> int:
        """Return nanoseconds since the epoch. They are never whole seconds, as unpacked files' often are."""
        microseconds = 1 + zlib.crc32(f"{self._command} {size} {seconds}".encode()) % 999_999
        return seconds * 10**9 + microseconds * 1000

    @cached_property
    def _input_ids(self) -> set[tuple[int, int]]:
        return {_file_id(path) for path in self._inputs if path.exists()}


def _file_id(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino
