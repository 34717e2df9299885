"""The cache of compiled graphs: files that carry their own checksum, in a folder of bounded size.

An entry is one file. Its first line is JSON with the entry's metadata and checksum, and its data follows.
"""

import json
import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from masklet.errors import MaskletError, first_line
from masklet.utils.files import atomic_write, short_digest

GRAPH = "graph.blob"
"""Each graph has a folder with this entry in it, inside a folder for its checkpoint."""
MAX_BYTES = 4 * 10**9

_PAGE_BYTES = 4096
_MAX_HEADER_BYTES = 2**24


class Entry(NamedTuple):
    """The contents of one file of the cache."""

    metadata: dict[str, Any]
    data: NDArray[np.uint8]
    """Bytes, mapped from the file."""


def root() -> Path:
    """Return `$MASKLET_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("MASKLET_CACHE") or platformdirs.user_cache_dir("masklet"))


def read(path: Path) -> Entry | None:
    """Return the entry at `path`, or None if it is missing or damaged."""
    try:
        with path.open("rb") as file:
            line = file.readline(_MAX_HEADER_BYTES)
            header = json.loads(line)
            # Copy-on-write, since OpenVINO shares memory only with a writable array.
            entry = Entry(header["metadata"], np.memmap(file, np.uint8, "c")[len(line) :])
        return entry if header["checksum"] == _checksum(*entry) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write(path: Path, metadata: dict[str, Any], data: bytes | memoryview = b"") -> None:
    """Write an entry atomically. Raise `MaskletError` if the folder is full or read-only."""
    checksum = _checksum(metadata, np.frombuffer(data, np.uint8))
    header = json.dumps({"checksum": checksum, "metadata": metadata})
    padding = " " * (-(len(header) + 1) % _PAGE_BYTES)  # so that mapped weights are aligned
    try:
        with atomic_write(path) as scratch, scratch.open("wb") as file:
            file.write(f"{header}{padding}\n".encode("ascii"))
            file.write(data)
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise MaskletError(f"cannot write to the cache {root()}: {cause}; set MASKLET_CACHE") from error


def _checksum(metadata: dict[str, Any], data: NDArray[np.uint8]) -> str:
    """Digest the metadata, the length and the sum of each page's 64-bit words.

    Summing runs at the speed of memory, where hashing every byte would slow each start.
    """
    whole_pages = len(data) - len(data) % _PAGE_BYTES
    page_sums = data[:whole_pages].view(np.uint64).reshape(-1, _PAGE_BYTES // 8).sum(axis=1)
    return short_digest(
        json.dumps(metadata), len(data), zlib.crc32(page_sums.tobytes()), data[whole_pages:].tobytes()
    )


def use(folder: Path) -> None:
    """Mark a graph's folder as just used, and delete the longest unused others beyond `MAX_BYTES`."""
    with suppress(OSError):  # the cache may be read-only, or another run may be tidying it
        os.utime(folder)
        others = set(root().glob(f"*-{'[0-9a-f]' * 16}/*/")) - {folder}
        total = 0
        for graph in [folder, *sorted(others, key=lambda other: -other.stat().st_mtime)]:
            total += sum(file.stat().st_size for file in graph.iterdir())
            if total > MAX_BYTES and graph != folder:
                shutil.rmtree(graph)
