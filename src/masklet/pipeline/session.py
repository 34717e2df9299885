"""One video on its way into a store: by one run at a time, from wherever the last one stopped."""

import hashlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from masklet.config import TrackingConfig
from masklet.errors import MaskletError
from masklet.results import result_folder
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.store.metadata import Metadata
from masklet.store.track_table import Span
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.tracklets import TrackerState, Tracklets
from masklet.structures.tracks import Track, Tracks
from masklet.utils.prefetch import prefetch
from masklet.utils.progress import Progress, frame_counter
from masklet.video import Video, split_windows
from masklet.video.shots import LEAD_IN_FRAMES

log = logging.getLogger(__name__)

Linker = Callable[[Store], tuple[list[Track], list[Span]]]
"""Makes the tracks of all that a store holds."""


class ReusePolicy(NamedTuple):
    """What a session does with a result that is in its folder already."""

    skip: bool
    """Whether to keep a finished result of the same video and settings."""
    resume: bool
    """Whether to go on with an unfinished one."""
    replace: bool
    """Whether to replace any other result, rather than refuse it."""


class RunSession:
    """A run's store, and its folder's lock while the session is entered.

    With no folder, the store is temporary. `record` holds the settings that decide the result, and
    `config` the numbers that they stand for.
    """

    def __init__(
        self,
        video: Video,
        folder: Path | None,
        record: dict[str, Any],
        policy: ReusePolicy,
        config: TrackingConfig | None = None,
    ) -> None:
        self.video = video
        self.folder = folder
        self._record = record
        self._policy = policy
        self._config = config
        self._store: Store | None = None
        self._lock = ExitStack()
        self._damage: list[str] = []
        self._reached_live_edge = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.folder:
                stack.enter_context(result_folder.locked(self.folder))
                self._store = self._reusable_store(self.folder)
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    @property
    def has_store(self) -> bool:
        return self._store is not None

    @property
    def store(self) -> Store:
        """The store, which exists once the video has given a frame."""
        assert self._store
        return self._store

    @property
    def is_finished(self) -> bool:
        return self.has_store and self.store.complete

    @property
    def frames_done(self) -> int:
        return self.store.num_frames if self.has_store else 0

    def decode(self, from_the_start: bool = False) -> Iterator[DecodedFrame]:
        """Yield the frames that are not stored yet, after the few that cut detection needs before them."""
        if done := self.frames_done:
            log.info("%s: going on from frame %d", self.video.name, done)
        first = 0 if from_the_start else max(done - LEAD_IN_FRAMES, 0)
        return self.video.frames(self._damage.append, range(first, sys.maxsize))

    def begin(self, frame: DecodedFrame, classes: Sequence[str]) -> None:
        """Make the store for frames like this one, unless the run resumes. Only this replaces a result."""
        if not self._store:
            height, width = frame.image.shape[:2]
            meta = Metadata(
                name=self.video.name,
                feed=self.video.live_source,
                fingerprint=self.video.fingerprint,
                height=height,
                width=width,
                settings=self._record,
                config=asdict(self._config) if self._config else {},
                classes=classes,
                code=code_digest(),
            )
            self._store = result_folder.create(self.folder, meta | self.video.location)

    def split_into_windows(self, frames: Iterator[DecodedFrame], max_frames: int) -> Iterator[Window]:
        """Yield the windows that are not stored yet, with square pixels."""
        stretched = map(DecodedFrame.with_square_pixels, frames)
        windows = split_windows(stretched, max_frames, first=self.frames_done, shot=self.store.last_shot)
        # A caller's own iterable may not like another thread, and a live source has its own.
        return prefetch(windows) if self.video.path else windows

    def store_window(
        self, window: Window, tracklets: Tracklets, features: Mapping[int, bytes], state: TrackerState
    ) -> None:
        self._reached_live_edge = self._reached_live_edge or window.frames[-1].latest
        self.store.add_window(window, tracklets, features, state=state, live=self._reached_live_edge)

    def finish(self, tracks: list[Track], spans: list[Span]) -> None:
        """Store the tracks, which completes the result."""
        self.store.finish(tracks, spans, damage=next(iter(self._damage), None))
        if skipped := self.store.num_skipped:
            total = skipped + self.store.num_frames
            log.warning("%s: skipped %d of %d frames, to keep up", self.video.name, skipped, total)

    @contextmanager
    def salvaging(self, link: Linker, stop_is_end: bool) -> Iterator[None]:
        """Finish a source that can't be read again with what is stored, however the block stops.

        A stop is the source's proper end if `stop_is_end`, or once a live source has caught up with the
        present. After any other, the result is marked as incomplete.
        """
        if self.video.live_source and self.folder:
            self._finish_killed_runs(link, self.folder.parent)
        try:
            yield
        except BaseException as error:
            if not self.video.repeatable and self.frames_done:
                was_stopped = isinstance(error, KeyboardInterrupt | GeneratorExit)
                if not (was_stopped and (stop_is_end or self._reached_live_edge)):
                    self._damage.append(_cut_short(self.store))
                with suppress(MaskletError):  # the first error is the one to tell
                    self.finish(*link(self.store))
            raise

    def write_outputs(self, overlay: bool, progress: Progress | None = None) -> Tracks:
        """Return a finished run's tracks, after drawing the files that its folder lacks."""
        if any(self.store.meta.get(key) != value for key, value in self.video.location.items()):
            self.store.update(**self.video.location)  # the video has moved
        tracks = self.store.tracks()
        if self.folder:
            result_folder.write_tables(self.folder, tracks)
            if overlay and self.video.repeatable:
                advance = frame_counter(progress, "drawing", tracks.video.num_frames)
                result_folder.write_overlay(self.folder, self.store, tracks, self.video, advance)
        return tracks

    def _reusable_store(self, folder: Path) -> Store | None:
        """Return the folder's store if the policy keeps it, or None if a new one may take its place."""
        try:
            store = result_folder.matching_store(folder, self.video, self._record)
        except MaskletError:
            if self._policy.replace:
                return None
            raise
        if store is None:
            return None
        if store.complete and self._policy.skip:
            return store
        if not store.complete and self._policy.resume:
            if store.meta.get("code") == code_digest():
                return store
            log.warning("%s: another version of masklet began this run, so it starts again", self.video.name)
        elif not self._policy.replace:
            raise MaskletError(f"{folder} holds a result already; give `overwrite=True` to replace it")
        store.close()
        return None

    def _finish_killed_runs(self, link: Linker, output: Path) -> None:
        """Finish what killed runs of this live source left, since it can't be read again."""
        any_time = {"start": None, "end": None}
        for path in find_stores(output).values():
            if path.parent == self.folder:
                continue
            with suppress(MaskletError):  # it is another run's, or no result at all
                store = Store.open(path)
                meta = store.meta
                same_settings = meta["settings"] | any_time == self._record | any_time
                if meta["feed"] == self.video.live_source and same_settings and not store.complete:
                    _finish_killed_run(store, link)


def _finish_killed_run(store: Store, link: Linker) -> None:
    assert store.path
    if store.num_frames:
        with result_folder.locked(store.path.parent):
            store.finish(*link(store), damage=None if store.meta["live"] else _cut_short(store))
            result_folder.write_tables(store.path.parent, store.tracks())
        log.info("Finished %s, which an earlier run left", store.path.parent)


@cache
def code_digest() -> str:
    """Return a digest of masklet's source code, so that no result is tracked half by one version's rules."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _cut_short(store: Store) -> str:
    return f"tracking {store.meta['name']} stopped after {store.num_frames} frames, before its end"
