"""Serve one result to the page: its track table, its masks by range of frames, and its corrections."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from masklet.errors import MaskletError, describe_error, unknown_name_error
from masklet.rendering import colour_of
from masklet.results import result_folder
from masklet.results.editor import Editor
from masklet.results.review import review_items
from masklet.store import Store
from masklet.store.track_table import Span, TrackTable
from masklet.structures.masks import Mask
from masklet.structures.tracks import MaskRow, Tracks
from masklet.utils.files import short_digest
from masklet.viewer.footage import Footage

log = logging.getLogger(__name__)

_MAX_RANGE_FRAMES = 256
_CORRECTION_ARGUMENTS: dict[str, dict[str, type]] = {
    "merge": {"track": int, "other": int},
    "split": {"track": int, "frame": int},
    "relabel": {"track": int, "label": str},
    "delete": {"track": int},
    "undo": {"step": int},
}


class _Snapshot(NamedTuple):
    """A snapshot is a result at one moment. `revision` changes whenever its tracks do."""

    store: Store
    track_table: TrackTable
    tracks: Tracks
    revision: str


class ViewerSession:
    """Answers the page's requests about one result.

    It follows the store, which other programs may correct or replace meanwhile.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._store: Store | None = None
        self._snapshot: _Snapshot | None = None
        self._footage: Footage | None = None
        self._footage_key: list[Any] = []
        self._writer: threading.Thread | None = None

    def _refresh(self) -> _Snapshot:
        """Return the result as it is now, read anew only if the store has changed."""
        with self._lock:
            self._store = store = self._store.refreshed() if self._store else Store.open(self._path)
            if not self._snapshot or self._snapshot.store is not store:
                track_table = store.track_table()
                meta = store.meta
                revision = short_digest(meta["fingerprint"], meta["settings"], track_table.corrections)
                self._snapshot = _Snapshot(store, track_table, store.tracks(track_table), revision)
            return self._snapshot

    @property
    def footage(self) -> Footage:
        """The result's frames, opened anew if its source has changed or could not be read."""
        with self._lock:
            snapshot = self._refresh()
            key = [snapshot.store.meta[name] for name in ("source", "files", "settings")]
            if not self._footage or self._footage_key != key or self._footage.problem:
                self._footage = Footage(snapshot.tracks.video, snapshot.store, self._path.parent)
                self._footage_key = key
            return self._footage

    def video(self) -> dict[str, Any]:
        """Return the video's size and timestamps, and any problem with its footage."""
        snapshot = self._refresh()
        footage = self.footage
        if not self._writer:  # an earlier server may have been killed before its tables were done
            self._start_writing()
        info = snapshot.tracks.video
        return {
            "width": info.width,
            "height": info.height,
            "aspect": footage.shape[1] / footage.shape[0],
            "times": info.times.round(4).tolist(),
            "numbers": info.frame_numbers and list(info.frame_numbers),
            "problem": footage.problem,
            "damage": snapshot.store.meta["damage"],
        }

    def table(self) -> dict[str, Any]:
        """Return the tracks without their masks, the classes, and the corrections in force."""
        snapshot = self._refresh()
        tracks = [
            {
                "id": track.id,
                "label": track.label,
                "confidence": track.confidence,
                "first": track.first_frame,
                "last": track.last_frame,
                "frames": track.num_frames,
                "colour": "#{:02x}{:02x}{:02x}".format(*colour_of(track.id)),
                "stretches": _frame_ranges(snapshot.track_table.spans[track.id]),
            }
            for track in snapshot.tracks
        ]
        corrections = [{"step": each.step, "text": str(each)} for each in snapshot.track_table.corrections]
        return {
            "revision": snapshot.revision,
            "classes": snapshot.tracks.classes,
            "tracks": tracks,
            "corrections": corrections,
        }

    def review_items(self) -> list[dict[str, Any]]:
        """Return the items of the "Check these" list."""
        snapshot = self._refresh()
        return [item._asdict() for item in review_items(snapshot.store, snapshot.track_table)]

    def masks(self, start: int, stop: int) -> list[list[dict[str, Any]]]:
        """Return the mask outlines of each frame from `start` up to but not including `stop`."""
        if not 0 <= start < stop <= start + _MAX_RANGE_FRAMES:
            raise MaskletError(f"a range has 1 to {_MAX_RANGE_FRAMES} frames")
        return [
            [{"id": id} | _outline(rle.decode()) for id, rle in zip(frame.ids, frame.masks, strict=True)]
            for frame in self._refresh().tracks.frames(start, stop)
        ]

    def frame(self, index: int) -> bytes:
        """Return a frame as JPEG."""
        if not 0 <= index < self._refresh().tracks.video.num_frames:
            raise MaskletError(f"there is no frame {index}")
        return self.footage.frame(index)

    def thumbnail(self, id: int) -> bytes:
        """Return a track's thumbnail as JPEG, from the one of a few frames in which it is largest."""
        tracks = self._refresh().tracks.select([id])
        indices = np.linspace(tracks[id].first_frame, tracks[id].last_frame, 9).astype(int).tolist()
        frames = filter(None, (next(tracks.frames(index, index + 1)) for index in indices))
        best = max(frames, key=lambda frame: frame.masks[0].area)
        return self.footage.thumbnail(best.index, best.masks[0].decode())

    def correct(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Apply a correction, and return the new table.

        The request's `revision` is that of the table that the user was looking at, and must still be
        current.
        """
        if (kind := str(request.get("kind"))) not in _CORRECTION_ARGUMENTS:
            raise unknown_name_error("correction", kind, _CORRECTION_ARGUMENTS)
        if any(
            type(request.get(name)) is not expected for name, expected in _CORRECTION_ARGUMENTS[kind].items()
        ):
            raise MaskletError(f"a {kind} takes {' and '.join(_CORRECTION_ARGUMENTS[kind])}")
        with self._lock:
            if request.get("revision") != self._refresh().revision:
                raise MaskletError("the tracks were changed elsewhere, and are shown anew: look again")
            editor = Editor(self._path.parent, self._refresh().store, writes_tables=False)
            new_id = getattr(editor, kind)(*(request[name] for name in _CORRECTION_ARGUMENTS[kind]))
            self._snapshot = None
            self._start_writing()
            return self.table() | {"made": new_id}

    def close(self) -> None:
        """Wait until the CSV files are written."""
        if self._writer and self._writer.is_alive():
            log.info("Finishing the tables of %s", self._path.parent)
            self._writer.join()

    def _start_writing(self) -> None:
        self._writer = threading.Thread(target=self._write_tables, args=[self._refresh()])
        self._writer.start()

    def _write_tables(self, snapshot: _Snapshot) -> None:
        """Write a snapshot's CSV files, and give up once a later correction makes them outdated.

        This runs on a thread of its own, since the files of a long video take a while.
        """

        def is_outdated() -> bool:
            latest = self._snapshot
            return latest is None or latest.revision != snapshot.revision

        @contextmanager
        def placing() -> Iterator[None]:
            with self._lock, result_folder.locked(self._path.parent):
                if self._refresh().revision != snapshot.revision:
                    raise _CancelledError
                yield

        try:
            result_folder.write_tables(self._path.parent, _cancellable(snapshot.tracks, is_outdated), placing)
        except _CancelledError:
            pass
        except (MaskletError, OSError) as error:
            log.warning("The correction is saved, but not the tables: %s", describe_error(error))


class _CancelledError(Exception):
    """Raised on a writer's thread to abandon its half-written file."""


def _cancellable(tracks: Tracks, is_cancelled: Callable[[], bool]) -> Tracks:
    """Return the same tracks, with a reader that raises `_CancelledError` once `is_cancelled()` is true."""

    def read(start: int, stop: int) -> Iterator[MaskRow]:
        for frame in tracks.frames(start, stop):
            if is_cancelled():
                raise _CancelledError
            for id, mask, score, origin in zip(
                frame.ids, frame.masks, frame.scores, frame.origins, strict=True
            ):
                yield MaskRow(frame.index, id, mask, score, origin)

    return Tracks(tracks.video, tracks.classes, tracks, read)


def _frame_ranges(spans: list[Span]) -> list[tuple[int, int]]:
    """Return the first and last frame of each run of spans that touch."""
    ranges: list[tuple[int, int]] = []
    for span in spans:
        if ranges and span.first_frame <= ranges[-1][1] + 1:
            first, last = ranges.pop()
            ranges.append((first, max(last, span.last_frame)))
        else:
            ranges.append((span.first_frame, span.last_frame))
    return ranges


def _outline(mask: Mask) -> dict[str, Any]:
    """Return a mask's box, area and outline.

    The outline is an SVG path through the centres of its edge pixels, to be filled by the even-odd rule.
    """
    pixels = mask.patch.view(np.uint8)
    contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.x, mask.y))
    path = "".join(f"M{' '.join(map(str, contour.ravel().tolist()))}Z" for contour in contours)
    return {"path": path, "box": mask.box, "area": mask.area}
