"""Pass frames from the thread that receives them to a reader that may be slower."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from masklet.video.lazy_frames import LazyFrame

_GATHER_SECONDS = 0.5  # a batch has this much video, unless more is waiting
_WORK_SECONDS = 1.0  # and as many of its frames as take about this long
_STALE_SECONDS = 2.0
_MAX_FRAMES = 48  # of a batch
_MAX_PIXELS = 2**28  # of all the frames that wait
_POLL_SECONDS = 0.25  # on Windows, Ctrl-C does not interrupt a wait for a lock
_JOIN_SECONDS = 0.5  # time for a source that is not stalled to close


class _ReaderStoppedError(Exception):
    """Raised on the receiving thread, to unwind it once the reader has stopped."""


class FrameBuffer:
    """Runs `receive` on a thread of its own, and yields the frames that it puts in.

    Only that thread touches FFmpeg's container. So the reader can stop at once, even while the
    thread is blocked on a stalled stream, and nothing is closed under the thread's feet.
    """

    def __init__(self, receive: Callable[["FrameBuffer"], None]) -> None:
        self._receive = receive
        self._waiting: deque[LazyFrame] = deque()
        self._changed = threading.Condition()
        self._live = False
        self._closed = False
        self._error: Exception | None = None

    def put(self, lazy_frame: LazyFrame) -> None:
        """Add a file's frame, once the reader has taken the one before it."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or not self._waiting)
            self._append(lazy_frame)

    def put_live(self, lazy_frame: LazyFrame, pixels: int) -> None:
        """Add a live frame of that many pixels, and drop those that are stale or don't fit."""
        capacity = max(_MAX_PIXELS // max(pixels, 1), 1)
        with self._changed:
            self._live = True
            self._append(lazy_frame)
            while len(self._waiting) > capacity or lazy_frame.time - self._waiting[0].time > _STALE_SECONDS:
                self._waiting.popleft()

    def sleep(self, seconds: float) -> None:
        """Pause the receiving thread. It ends here if the reader stops meanwhile."""
        with self._changed:
            if self._changed.wait_for(lambda: self._closed, seconds):
                raise _ReaderStoppedError

    def __iter__(self) -> Iterator[LazyFrame]:
        """Yield a file's frames, or a live source's in batches that are thinned to the reader's pace."""
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        batch_size = _MAX_FRAMES // 4
        try:
            while batch := self._take():
                if not self._live:
                    yield from batch
                    continue
                indices = (
                    np.linspace(len(batch) - 1, 0, min(batch_size, len(batch))).round().astype(int)[::-1]
                )
                start = time.monotonic()
                yield from (batch[index] for index in indices[:-1])
                yield batch[-1]._replace(latest=True)
                affordable = len(indices) * _WORK_SECONDS / max(time.monotonic() - start, 1e-3)
                batch_size = int(np.clip(affordable, 1, _MAX_FRAMES))
            if self._error:
                raise self._error
        finally:
            self._close()
            thread.join(_JOIN_SECONDS)

    def _append(self, lazy_frame: LazyFrame) -> None:
        if self._closed:
            raise _ReaderStoppedError
        self._waiting.append(lazy_frame)
        self._changed.notify_all()

    def _take(self) -> list[LazyFrame]:
        """Wait for frames and return all that are buffered. An empty list means that the source has ended."""
        with self._changed:
            while not (self._closed or self._waiting):
                self._changed.wait(_POLL_SECONDS)
            if self._live and self._waiting:
                gathered = self._waiting[-1].time - self._waiting[0].time
                self._changed.wait_for(lambda: self._closed, _GATHER_SECONDS - gathered)
            batch = list(self._waiting)
            self._waiting.clear()
            self._changed.notify_all()
        return batch

    def _run(self) -> None:
        try:
            self._receive(self)
        except _ReaderStoppedError:
            pass
        except Exception as error:
            self._error = error
        self._close()

    def _close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
