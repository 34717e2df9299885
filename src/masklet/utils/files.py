"""Writing files so that a half-written one never passes for a whole one."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".masklet-partial-"


@contextmanager
def temporary_path(folder: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused hidden path in a folder, and delete the file or folder that is there afterwards.

    A lock file beside it tells `remove_leftovers` whether this process is still alive.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock_file = folder / f"{_PREFIX}{uuid.uuid4().hex[:12]}.lock"
    path = lock_file.with_name(f"{lock_file.stem}.new{suffix}")
    try:
        with FileLock(lock_file):
            try:
                yield path
            finally:
                _remove(path)
    finally:
        _remove(lock_file)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that becomes `path` if the block succeeds."""
    with temporary_path(path.parent, path.suffix) as scratch:
        yield scratch
        scratch.replace(path)


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files that killed processes left in a folder. Those of live ones stay."""
    for lock_file in list(folder.glob(f"{_PREFIX}*.lock")):
        with suppress(OSError):  # the lock is held, or the files are another user's
            with FileLock(lock_file, timeout=0):
                for path in folder.glob(f"{lock_file.stem}.new*"):
                    _remove(path)
            _remove(lock_file)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink(missing_ok=True)


def file_digest(path: Path) -> bytes:
    """Return the SHA-256 of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def short_digest(*facts: object) -> str:
    """For the name of a file that must be made anew when any of these changes."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


PathLike = str | os.PathLike[str]
