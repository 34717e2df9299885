"""Each frame's objects while a video is still being tracked."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Self

import numpy as np

from masklet.errors import MaskletError, file_errors_explained
from masklet.pipeline.session import RunSession
from masklet.pipeline.stages import Stages
from masklet.store import Store
from masklet.store.track_table import Span, track_assigner
from masklet.structures.frames import Window
from masklet.structures.tracks import Frame, Track, Tracks
from masklet.structures.video_info import VideoInfo

_MAX_RECENT_TRACKLETS = 600  # that are linked for a window


class Stream(Iterator[Frame]):
    """An iterator of frames with provisional ids and labels. Close it, or leave its `with` block, to stop."""

    def __init__(self, session: RunSession, frames: Generator[Frame]) -> None:
        self._session = session
        self._frames = frames

    @file_errors_explained()
    def __next__(self) -> Frame:
        return next(self._frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @file_errors_explained()
    def close(self) -> None:
        """Stop tracking. That ends a live source with a whole result, and leaves a file's unfinished."""
        self._frames.close()

    @property
    def skipped(self) -> int:
        """How many frames of a live source have been passed over so far, to keep up."""
        return self._session.store.num_skipped if self._session.has_store else 0

    @property
    def tracks(self) -> Tracks:
        """The result with its final ids, once the stream has ended or is closed."""
        if not self._session.is_finished:
            raise MaskletError("a stream has tracks once it has ended or, if it is live, been closed")
        return self._session.store.tracks()


class ProvisionalLinker:
    """Links the recent tracklets anew after each window. A track keeps its earliest tracklet's id."""

    def __init__(self, stages: Stages, remember_seconds: float) -> None:
        self._stages = stages
        self._remember_seconds = remember_seconds
        self._last_seen: dict[int, float] = {}  # by tracklet, the latest last
        self._id_by_tracklet: dict[int, int] = {}
        self._new_ids = count(1)

    def frames(self, window: Window, store: Store, name: str) -> Iterator[Frame]:
        """Yield the frames of a window that has just been stored."""
        start, last = window.frames[0].index, window.frames[-1]
        rows = list(store.rows(start, last.index + 1))
        self._note_seen((row.track for row in rows if row.track is not None), last.time)
        tracks, spans = self._with_lasting_ids(*self._stages.link(store, sorted(self._last_seen)))

        window_rows = [row._replace(frame=row.frame - start) for row in track_assigner(spans)(rows)]
        times = np.array([frame.time for frame in window.frames])
        numbers = [frame.number or 0 for frame in window.frames]
        info = VideoInfo(name, *store.shape, times, frame_numbers=numbers)
        for frame in Tracks(info, self._stages.classes, tracks, lambda *_: window_rows).frames():
            yield replace(frame, index=start + frame.index)

    def _note_seen(self, tracklets: Iterable[int], now: float) -> None:
        """Mark tracklets as seen now, and forget those that can no longer be linked to."""
        seen = dict.fromkeys(tracklets, now)
        earlier = {
            id: time
            for id, time in self._last_seen.items()
            if id not in seen and now - time <= self._remember_seconds
        }
        self._last_seen = dict(list((earlier | seen).items())[-_MAX_RECENT_TRACKLETS:])

    def _with_lasting_ids(
        self, tracks: Sequence[Track], spans: Sequence[Span]
    ) -> tuple[list[Track], list[Span]]:
        """Replace the ids that linking gave, which count from 1 each time, by those of earlier windows."""
        ids: dict[int, int] = {}
        for span in spans:
            known = self._id_by_tracklet.get(span.tracklet)
            if known and span.track not in ids and known not in ids.values():
                ids[span.track] = known
        ids |= {track.id: next(self._new_ids) for track in tracks if track.id not in ids}
        self._id_by_tracklet = {span.tracklet: ids[span.track] for span in spans}
        return (
            [replace(track, id=ids[track.id]) for track in tracks],
            [span._replace(track=ids[span.track]) for span in spans],
        )
