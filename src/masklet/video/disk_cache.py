"""Frames set aside on disk, since a video decodes only forwards."""

import io
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from masklet.structures.frames import DecodedFrame


class DiskFrameCache:
    """A sequence of stills, as JPEG in a file that has no name and goes when the spool does."""

    def __init__(self, frames: Iterable[DecodedFrame]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lazy_frames, self._reading = [], threading.Lock()
        for frame in frames:
            start = self._file.tell()
            Image.fromarray(frame.image).save(self._file, "JPEG", quality=95, subsampling=0)
            self._lazy_frames.append(
                (replace(frame, image=np.empty(0, np.uint8)), start, self._file.tell() - start)
            )

    def __len__(self) -> int:
        return len(self._lazy_frames)

    def __iter__(self) -> Iterator[DecodedFrame]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, place: int) -> DecodedFrame:
        frame, start, length = self._lazy_frames[place]
        with self._reading:
            self._file.seek(start)
            data = self._file.read(length)
        return replace(frame, image=np.asarray(Image.open(io.BytesIO(data))))
