"""One video on its way into a store: a window at a time, by one run at a time, from wherever it stopped."""

import hashlib
import logging
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Self

from masklet.errors import MaskletError
from masklet.pipeline.stages import Stages
from masklet.results import result_folder
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.structures.frames import DecodedFrame, Window
from masklet.utils.prefetch import prefetch
from masklet.utils.progress import Progress, frame_counter
from masklet.video import Video, split_windows
from masklet.video.shots import LEAD_IN

log = logging.getLogger(__name__)

_ANY_TIME = dict.fromkeys(["start", "end"])


class RunSession:
    """Holds the folder's lock while it is entered. With no folder, the store is a temporary file."""

    store: Store
    afresh = False
    """Whether overwriting starts at the first frame even so."""

    def __init__(self, video: Video, folder: Path | None, settings: dict[str, Any], overwrite: bool) -> None:
        self.video, self.folder = video, folder
        self._settings, self._overwrite = settings, overwrite
        self._held = ExitStack()
        self._damage: list[str] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.folder:
                stack.enter_context(result_folder.locked(self.folder))
                self._resume(self.folder)
            self._held = stack.pop_all()
        return self

    def _resume(self, folder: Path) -> None:
        """To overwrite is to replace what is finished or different, and not to lose this very run's work."""
        with suppress(*[MaskletError] * self._overwrite):
            store = result_folder.reusable(folder, self.video, self._settings)
            if not store or (self._overwrite and (store.complete or self.afresh)):
                return
            if store.complete or store.meta.get("code") == code_digest():
                self.store = store
            else:
                log.warning(
                    "%s: another version of masklet began this run, so it starts again", self.video.name
                )
                store.close()

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def begun(self) -> bool:
        return hasattr(self, "store")

    @property
    def finished(self) -> bool:
        return self.begun and self.store.complete

    def complete(self, plan: Stages, progress: Progress | None) -> None:
        """Ctrl-C is how a feed is meant to end."""
        try:
            for _ in self.windows(plan, progress):
                pass
        except KeyboardInterrupt:
            if not (self.video.live_source and self.finished):
                raise

    def windows(self, plan: Stages, progress: Progress | None, endless: bool = False) -> Generator[Window]:
        """Each one once it is stored. What can't be read again is finished however it stops.

        To stop a live or an `endless` source is to end it. Any other stop is noted as damage.
        """
        if self.video.live_source and self.folder:
            self._finish_abandoned(plan, self.folder.parent)
        try:
            yield from self._windows(plan, progress)
        except BaseException as error:
            if not self.video.repeatable and self.begun and self.store.num_frames:
                stopped = isinstance(error, KeyboardInterrupt | GeneratorExit)
                self._damage += (
                    [] if stopped and (endless or self.store.meta["live"]) else [_cut_short(self.store)]
                )
                with suppress(MaskletError):  # the first fault is the one to tell
                    self._finish(plan)
            raise
        self._finish(plan)

    def _windows(self, plan: Stages, progress: Progress | None) -> Iterator[Window]:
        done, shot = (self.store.num_frames, self.store.last_shot) if self.begun else (0, 0)
        if done:
            log.info("%s: going on from frame %d", self.video.name, done)
        frames = plan.frames(self.video, self._read, max(done - LEAD_IN, 0))
        first = next(frames)
        if not self.begun:  # nothing on disk is replaced until the video has given a frame
            self.store = result_folder.create(self.folder, self._meta(plan, first))
        plan.begin(self.store, progress)
        with_square_pixels = map(DecodedFrame.with_square_pixels, chain([first], frames))
        windows = split_windows(with_square_pixels, plan.window_frames, first=done, shot=shot)
        advance, state = (
            frame_counter(progress, "tracking", self.video.num_frames_hint, done),
            self.store.meta.get("state"),
        )
        live = False
        # A caller's own iterable may not like another thread, and a live source has its own.
        for window in prefetch(windows) if self.video.path else windows:
            live = live or window.frames[-1].latest
            tracklets, state = plan.method.track(window, state, advance)
            self.store.add_window(
                window,
                tracklets,
                dict(plan.all_features(window, tracklets, self.store)),
                state=state,
                live=live,
            )
            yield window

    def _read(self, first: int) -> Iterator[DecodedFrame]:
        return self.video.frames(self._damage.append, range(first, sys.maxsize))

    def _meta(self, plan: Stages, first: DecodedFrame) -> dict[str, Any]:
        video, (height, width) = self.video, first.image.shape[:2]
        return {
            "name": video.name,
            **video.location,
            "feed": video.live_source,
            "fingerprint": video.fingerprint,
            "height": height,
            "width": width,
            "settings": self._settings,
            "classes": plan.classes,
            "code": code_digest(),
        }

    def _finish(self, plan: Stages) -> None:
        self.store.finish(*plan.tracks(self.store), damage=next(iter(self._damage), None))
        if skipped := self.store.num_skipped:
            total = skipped + self.store.num_frames
            log.warning("%s: skipped %d of %d frames, to keep up", self.video.name, skipped, total)

    def _finish_abandoned(self, plan: Stages, output: Path) -> None:
        """A feed can't be read again, so a killed run of it is finished as it stands."""
        for path in find_stores(output).values():
            with suppress(MaskletError):  # it is another run's, or no result at all
                meta = (store := Store.open(path)).meta
                same = (
                    meta["feed"] == self.video.live_source
                    and meta["settings"] | _ANY_TIME == self._settings | _ANY_TIME
                )
                if same and not store.complete and store.num_frames and path.parent != self.folder:
                    with result_folder.locked(path.parent):
                        store.finish(*plan.tracks(store), damage=None if meta["live"] else _cut_short(store))
                        result_folder.write_tables(path.parent, store.tracks())
                    log.info("Finished %s, which an earlier run left", path.parent)


@cache
def code_digest() -> str:
    """Return a digest of masklet's source code, so that no result is tracked half by one version's rules."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def _cut_short(store: Store) -> str:
    return f"tracking {store.meta['name']} stopped after {store.num_frames} frames, before its end"
