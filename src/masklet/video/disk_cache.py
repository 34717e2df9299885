"""Cache frames on disk for random access, since a video decodes only forwards."""

import io
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from masklet.structures.frames import DecodedFrame


class _Entry(NamedTuple):
    frame: DecodedFrame  # without its image
    offset: int
    num_bytes: int


class DiskFrameCache:
    """A sequence of frames, kept as JPEG in an unnamed temporary file that is deleted with the cache."""

    def __init__(self, frames: Iterable[DecodedFrame]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[_Entry] = []
        self._lock = threading.Lock()
        for frame in frames:
            offset = self._file.tell()
            Image.fromarray(frame.image).save(self._file, "JPEG", quality=95, subsampling=0)
            without_image = replace(frame, image=np.empty(0, np.uint8))
            self._entries.append(_Entry(without_image, offset, self._file.tell() - offset))

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[DecodedFrame]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> DecodedFrame:
        frame, offset, num_bytes = self._entries[index]
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(num_bytes)
        return replace(frame, image=np.asarray(Image.open(io.BytesIO(data))))
