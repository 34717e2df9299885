"""Writing files so that a half-written one never passes for a whole one."""

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH = f".{'[0-9a-f]' * 12}.*"
"""The pattern of the files that `replacing` leaves behind if it is killed."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def short_digest(*facts: object) -> str:
    """For the name of a file that must be made anew when any of these changes."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
