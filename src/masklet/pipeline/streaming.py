"""Each frame's objects while a video is still being tracked."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import Self

import numpy as np

from masklet.errors import MaskletError, file_errors_explained
from masklet.pipeline.session import RunSession
from masklet.pipeline.stages import Stages
from masklet.results import result_folder
from masklet.store import Store
from masklet.store.track_table import track_assigner
from masklet.structures.frames import Window
from masklet.structures.tracks import Frame, Tracks, VideoInfo

_WINDOW_FRAMES = 12  # where the source doesn't say when to stop waiting
_RECENT = 600  # the most tracklets that are linked for a window


class Stream(Iterator[Frame]):
    """Frames with provisional ids and labels. Close it, or leave its `with` block, to stop."""

    def __init__(self, recording: RunSession, plan: Callable[[], Stages], remember: float) -> None:
        self._recording = recording
        self._frames = _frames(recording, plan, remember)

    @file_errors_explained()
    def __next__(self) -> Frame:
        return next(self._frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @file_errors_explained()
    def close(self) -> None:
        self._frames.close()

    @property
    def skipped(self) -> int:
        """How many frames of a live source have been passed over so far, to keep up."""
        return self._recording.store.num_skipped if self._recording.begun else 0

    @property
    def tracks(self) -> Tracks:
        """The result, with its final ids, once the stream has ended or is closed."""
        if not self._recording.finished:
            raise MaskletError("a stream has tracks once it has ended or, if it is live, been closed")
        return self._recording.store.tracks()


def _frames(recording: RunSession, make_plan: Callable[[], Stages], remember: float) -> Generator[Frame]:
    video, recording.afresh = recording.video, True
    with recording:
        if recording.begun:
            raise MaskletError(
                f"{recording.folder} holds a result already; give overwrite=True to replace it"
            )
        names = _Provisional(plan := make_plan(), remember)
        if not (video.path or video.live_source):
            plan.window_frames = _WINDOW_FRAMES
        try:
            with closing(recording.windows(plan, None, endless=not video.live_source)) as windows:
                for window in windows:
                    yield from names.frames(window, recording.store, video.name)
        finally:
            if recording.folder and recording.finished:
                result_folder.write_tables(recording.folder, recording.store.tracks())
        if damage := recording.store.meta["damage"]:
            raise MaskletError(damage)


class _Provisional:
    """Links the recent tracklets anew for each window. A track keeps the id that its earliest one had."""

    def __init__(self, plan: Stages, remember: float) -> None:
        self._plan, self._remember = plan, remember
        self._seen: dict[int, float] = {}  # by tracklet, when; the latest last
        self._ids: dict[int, int] = {}
        self._unused = count(1)

    def frames(self, window: Window, store: Store, name: str) -> Iterator[Frame]:
        frames = window.frames
        start, now = frames[0].index, frames[-1].time
        rows = list(store.rows(start, frames[-1].index + 1))
        shown = dict.fromkeys([row.track or 0 for row in rows], now)
        earlier = {
            t: when for t, when in self._seen.items() if t not in shown and now - when <= self._remember
        }
        self._seen = dict(list((earlier | shown).items())[-_RECENT:])

        tracks, spans = self._plan.tracks(store, sorted(self._seen))
        ids: dict[int, int] = {}
        for span in spans:
            known = self._ids.get(span.tracklet)
            if known and span.track not in ids and known not in ids.values():
                ids[span.track] = known
        ids |= {track.id: next(self._unused) for track in tracks if track.id not in ids}
        self._ids = {span.tracklet: ids[span.track] for span in spans}

        owned = track_assigner(span._replace(track=ids[span.track]) for span in spans)(rows)
        shifted = [row._replace(frame=row.frame - start) for row in owned]
        numbers = [decoded.number or 0 for decoded in frames]
        info = VideoInfo(
            name, *store.shape, np.array([decoded.time for decoded in frames]), frame_numbers=numbers
        )
        table = (replace(track, id=ids[track.id]) for track in tracks)
        for frame in Tracks(info, self._plan.classes, table, lambda *_: shifted).frames():
            yield replace(frame, index=start + frame.index)
