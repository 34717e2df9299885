"""One result as the page sees it: its table, its masks by range, and its corrections."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from masklet.errors import MaskletError, describe, unknown_name_error
from masklet.rendering import colour_of
from masklet.results import result_folder
from masklet.results.editor import Editor
from masklet.results.review import review_items
from masklet.store import Store
from masklet.store.track_table import Span, TrackTable
from masklet.structures.masks import Mask
from masklet.structures.tracks import Tracks
from masklet.utils.files import short_digest
from masklet.viewer.footage import Footage

log = logging.getLogger(__name__)

MAX_RANGE = 256  # frames
_ARGUMENTS: dict[str, dict[str, type]] = {
    "merge": {"track": int, "other": int},
    "split": {"track": int, "frame": int},
    "relabel": {"track": int, "label": str},
    "delete": {"track": int},
    "undo": {"step": int},
}


class _TrackerState(NamedTuple):
    store: Store
    track_table: TrackTable
    tracks: Tracks
    revision: str


class ViewerSession:
    """It follows the store, which other programs may correct or replace meanwhile."""

    def __init__(self, path: Path) -> None:
        self._path, self._busy = path, threading.RLock()
        self._store: Store | None = None
        self._state: _TrackerState | None = None
        self._footage: tuple[object, Footage] | None = None
        self._writer: threading.Thread | None = None

    @property
    def _now(self) -> _TrackerState:
        with self._busy:
            self._store = store = self._store.refreshed() if self._store else Store.open(self._path)
            if not self._state or self._state.store is not store:
                track_table, meta = store.track_table(), store.meta
                revision = short_digest(meta["fingerprint"], meta["settings"], track_table.corrections)
                self._state = _TrackerState(store, track_table, store.tracks(track_table), revision)
            return self._state

    @property
    def footage(self) -> Footage:
        with self._busy:
            meta = (now := self._now).store.meta
            mark = [meta[key] for key in ("source", "files", "settings")]
            if not self._footage or self._footage[0] != mark or self._footage[1].problem:
                self._footage = mark, Footage(now.tracks.video, now.store, self._path.parent)
            return self._footage[1]

    def video(self) -> dict[str, Any]:
        now, footage = self._now, self.footage
        if not self._writer:  # an earlier server may have been killed before its tables were done
            self._start_writing()
        info = now.tracks.video
        return {
            "width": info.width,
            "height": info.height,
            "aspect": footage.shape[1] / footage.shape[0],
            "times": info.times.round(4).tolist(),
            "numbers": info.frame_numbers and list(info.frame_numbers),
            "problem": footage.problem,
            "damage": now.store.meta["damage"],
        }

    def table(self) -> dict[str, Any]:
        now = self._now
        tracks = [
            {
                "id": track.id,
                "label": track.label,
                "confidence": track.confidence,
                "first": track.first_frame,
                "last": track.last_frame,
                "frames": track.num_frames,
                "colour": "#{:02x}{:02x}{:02x}".format(*colour_of(track.id)),
                "stretches": _stretches(now.track_table.spans[track.id]),
            }
            for track in now.tracks
        ]
        made = [{"step": each.step, "text": str(each)} for each in now.track_table.corrections]
        return {
            "revision": now.revision,
            "classes": now.tracks.classes,
            "tracks": tracks,
            "corrections": made,
        }

    def review_items(self) -> list[dict[str, Any]]:
        now = self._now
        return [doubt._asdict() for doubt in review_items(now.store, now.track_table)]

    def masks(self, start: int, stop: int) -> list[list[dict[str, Any]]]:
        if not 0 <= start < stop <= start + MAX_RANGE:
            raise MaskletError(f"a range has 1 to {MAX_RANGE} frames")
        return [
            [{"id": id} | _outline(rle.decode()) for id, rle in zip(frame.ids, frame.masks, strict=True)]
            for frame in self._now.tracks.frames(start, stop)
        ]

    def frame(self, index: int) -> bytes:
        if not 0 <= index < self._now.tracks.video.num_frames:
            raise MaskletError(f"there is no frame {index}")
        return self.footage.frame(index)

    def thumbnail(self, id: int) -> bytes:
        """Where it is largest, of a few frames."""
        tracks = self._now.tracks.select([id])
        some = np.linspace(tracks[id].first_frame, tracks[id].last_frame, 9).astype(int).tolist()
        frames = filter(None, (next(tracks.frames(index, index + 1)) for index in some))
        best = max(frames, key=lambda frame: frame.masks[0].area)
        return self.footage.thumbnail(best.index, best.masks[0].decode())

    def correct(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """`revision` is that of the table that the user was looking at."""
        if (kind := str(request.get("kind"))) not in _ARGUMENTS:
            raise unknown_name_error("correction", kind, _ARGUMENTS)
        if any(type(request.get(name)) is not form for name, form in _ARGUMENTS[kind].items()):
            raise MaskletError(f"a {kind} takes {' and '.join(_ARGUMENTS[kind])}")
        with self._busy:
            if request.get("revision") != self._now.revision:
                raise MaskletError("the tracks were changed elsewhere, and are shown anew: look again")
            editor = Editor(self._path.parent, self._now.store, writes_tables=False)
            made = getattr(editor, kind)(*(request[name] for name in _ARGUMENTS[kind]))
            self._state = None
            self._start_writing()
            return self.table() | {"made": made}

    def close(self) -> None:
        if self._writer and self._writer.is_alive():
            log.info("Finishing the tables of %s", self._path.parent)
            self._writer.join()

    def _start_writing(self) -> None:
        self._writer = threading.Thread(target=self._write_tables, args=[self._now])
        self._writer.start()

    def _write_tables(self, state: _TrackerState) -> None:
        """Beside the page, since a long video's take a while. It gives up once they are out of date."""

        def check(latest: _TrackerState | None) -> bool:
            if not latest or latest.revision != state.revision:
                raise _OutdatedError
            return False

        @contextmanager
        def placing() -> Iterator[None]:
            with self._busy, result_folder.locked(self._path.parent):
                check(self._now)
                yield

        try:
            with suppress(_OutdatedError):
                watched = state.tracks.ignoring(lambda _: check(self._state))
                result_folder.write_tables(self._path.parent, watched, placing)
        except (MaskletError, OSError) as error:
            log.warning("The correction is saved, but not the tables: %s", describe(error))


class _OutdatedError(Exception):
    pass


def _stretches(spans: list[Span]) -> list[list[int]]:
    """Spans that touch are one."""
    joined: list[list[int]] = []
    for span in spans:
        if joined and span.first_frame <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], span.last_frame)
        else:
            joined.append([span.first_frame, span.last_frame])
    return joined


def _outline(mask: Mask) -> dict[str, Any]:
    """As an SVG path through the centres of its edge's pixels, to be filled by the even-odd rule."""
    pixels = mask.patch.view(np.uint8)
    rings, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.x, mask.y))
    path = "".join(f"M{' '.join(map(str, ring.ravel().tolist()))}Z" for ring in rings)
    return {"path": path, "box": mask.box, "area": mask.area}
