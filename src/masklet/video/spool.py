"""Frames set aside on disk, since a video decodes only forwards."""

import io
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from masklet.windows import Still


class Spool:
    """A sequence of stills, as JPEG in a file that has no name and goes when the spool does."""

    def __init__(self, stills: Iterable[Still]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries, self._reading = [], threading.Lock()
        for still in stills:
            start = self._file.tell()
            Image.fromarray(still.picture).save(self._file, "JPEG", quality=95, subsampling=0)
            self._entries.append(
                (replace(still, picture=np.empty(0, np.uint8)), start, self._file.tell() - start)
            )

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Still]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, place: int) -> Still:
        still, start, length = self._entries[place]
        with self._reading:
            self._file.seek(start)
            data = self._file.read(length)
        return replace(still, picture=np.asarray(Image.open(io.BytesIO(data))))
