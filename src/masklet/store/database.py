"""Reading and writing the frames, masks, tracks and corrections of one video's result."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from masklet.errors import MaskletError
from masklet.store.connection import Connection
from masklet.store.schema import TRACK_EXTENTS
from masklet.store.track_table import Correction, Span, TrackTable, track_assigner
from masklet.structures.frames import Window
from masklet.structures.masks import Rle
from masklet.structures.tracklets import Tracklets
from masklet.structures.tracks import MaskRow, Origin, Track, Tracks, VideoInfo, length_weighted
from masklet.utils.files import atomic_write

_BATCH = 256  # frames are read this many at a time, so that a slow reader never holds up a correction


class Store:
    """An open result."""

    def __init__(self, connection: Connection) -> None:
        self.path, self._connection = connection.path, connection
        self.close, self.verify, self._query = connection.close, connection.verify, connection.query

    @classmethod
    def open(cls, path: Path) -> "Store":
        return cls(Connection.open(path))

    @classmethod
    def create(cls, path: Path | None, meta: Mapping[str, Any]) -> "Store":
        """With no path it is a temporary file, which SQLite deletes once nothing refers to the store."""
        if path is None:
            store = cls(Connection.create(None))
            store.update(**meta)
            return store
        with atomic_write(path) as scratch, closing(cls(Connection.create(scratch))) as store:
            store.update(**meta)
        return cls.open(path)

    def refreshed(self) -> "Store":
        """Return this store, or open it anew if another program has changed or replaced its file."""
        return self if self.path is None or self._connection.is_current else Store.open(self.path)

    @property
    def meta(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self._connection.meta().items()}

    @property
    def complete(self) -> bool:
        return self.meta.get("complete", False)

    def check_complete(self) -> None:
        self.verify()
        if not self.complete:
            raise MaskletError(f"{self.path} is unfinished: run the same command again to complete it")

    @property
    def num_frames(self) -> int:
        return next(self._query("SELECT coalesce(max(frame) + 1, 0) FROM frames"))[0]

    def features(self, tracklet: int) -> bytes | None:
        return next(self._query("SELECT summary FROM tracklets WHERE tracklet = ?", tracklet), [None])[0]

    def all_features(self) -> Iterator[tuple[int, bytes]]:
        return self._query("SELECT tracklet, summary FROM tracklets ORDER BY tracklet")

    @property
    def last_shot(self) -> int:
        return next(self._query("SELECT shot FROM frames ORDER BY frame DESC LIMIT 1"), [0])[0]

    @property
    def num_skipped(self) -> int:
        """How many of the source's frames lie between those that are stored."""
        ends = "SELECT number - frame FROM frames ORDER BY frame {} LIMIT 1"
        return next(self._query(f"SELECT coalesce(({ends.format('DESC')}) - ({ends.format('ASC')}), 0)"))[0]

    @property
    def numbers(self) -> Sequence[int]:
        """Each frame's, in the source."""
        numbers = (number for (number,) in self._query("SELECT number FROM frames ORDER BY frame"))
        return list(numbers) if self.num_skipped else range(first := next(numbers), first + self.num_frames)

    @property
    def timestamps(self) -> list[float | None]:
        return [pts_seconds for (pts_seconds,) in self._query("SELECT stamp FROM frames ORDER BY frame")]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return (meta := self.meta)["height"], meta["width"]

    def rows(self, start: int, stop: int) -> Iterator[MaskRow]:
        """The masks of a range of frames, in order of frame, with each one's tracklet in place of a track."""
        query = "SELECT * FROM masks WHERE frame >= ? AND frame < ? ORDER BY frame"
        for first in range(start, stop, _BATCH):
            batch = list(self._query(query, first, min(first + _BATCH, stop)))
            for frame, tracklet, counts, score, origin in batch:
                yield MaskRow(frame, tracklet, Rle(counts, *self.shape), score, Origin(origin))

    def update(self, **meta: Any) -> None:
        with self._connection.transaction() as db:
            _set_meta(db, meta)

    def add_window(
        self, window: Window, tracklets: Tracklets, all_features: Mapping[int, bytes], **meta: Any
    ) -> None:
        """All of a window or none of it, so that a killed run can go on from the last one."""
        frames = [(s.index, s.number, s.time, window.shot, s.name, s.pts_seconds) for s in window.frames]
        with self._connection.transaction() as db:
            db.executemany("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?)", frames)
            db.executemany("REPLACE INTO tracklets VALUES (?, ?)", all_features.items())
            self._insert_masks(db, tracklets)
            _set_meta(db, meta)

    def add_masks(self, tracklets: Tracklets, **meta: Any) -> None:
        with self._connection.transaction() as db:
            self._insert_masks(db, tracklets)
            _set_meta(db, meta)

    def _insert_masks(self, db: sqlite3.Connection, tracklets: Tracklets) -> None:
        """A method sees square pixels, so its masks are fitted to the video's own."""
        masks = sorted(
            (observation.frame, tracklet, mask.encode().counts, observation.score, observation.origin.value)
            for tracklet, observations in tracklets.items()
            for observation in observations
            if (mask := observation.mask.resized(self.shape)).area
        )
        db.executemany("INSERT INTO masks VALUES (?, ?, ?, ?, ?)", masks)

    def finish(self, tracks: Iterable[Track], spans: Iterable[Span], **meta: Any) -> None:
        """Each track's frames are found here, since a span may have frames where its object is hidden."""
        described = {t.id: (t.label, t.confidence, json.dumps(t.scores)) for t in tracks}
        stored_spans = [(s.track, s.tracklet, s.first_frame, s.last_frame, s.strength) for s in spans]
        with self._connection.transaction() as db:
            db.executemany("INSERT INTO spans VALUES (?, ?, ?, ?, ?)", stored_spans)
            rows = [(*extent, *described[extent[0]]) for extent in db.execute(TRACK_EXTENTS)]
            db.executemany("INSERT INTO tracks VALUES (?1, ?5, ?6, ?2, ?3, ?4, ?7)", rows)
            _set_meta(db, meta | {"complete": True, "state": None})

    def corrections(self) -> list[Correction]:
        query = "SELECT step, kind, track, other, frame, label FROM corrections ORDER BY step"
        return [Correction(*row) for row in self._query(query)]

    def add_correction(self, correction: Correction) -> None:
        """It is given the next step."""
        values = correction.kind, correction.track, correction.other, correction.frame, correction.label
        with self._connection.transaction() as db:
            db.execute("INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?)", values)

    def remove_correction(self, step: int) -> None:
        with self._connection.transaction() as db:
            db.execute("DELETE FROM corrections WHERE step = ?", [step])

    def track_table(self, corrected: bool = True) -> TrackTable:
        """The method's own tracks, with the user's corrections replayed on them."""
        self.check_complete()

        def shown(span: Span) -> list[int]:
            query = "SELECT frame FROM masks WHERE tracklet = ? AND frame BETWEEN ? AND ?"
            return [
                frame for (frame,) in self._query(query, span.tracklet, span.first_frame, span.last_frame)
            ]

        tracks = (
            Track(id, label, confidence, first, last, count, json.loads(scores), {})
            for id, label, confidence, first, last, count, scores in self._query("SELECT * FROM tracks")
        )
        track_table = TrackTable(
            tracks, (Span(*row) for row in self._query("SELECT * FROM spans")), shown, self.numbers
        )
        for correction in self.corrections() if corrected else ():
            track_table.apply(correction)
        return track_table

    def tracks(self, track_table: TrackTable | None = None) -> Tracks:
        """As they are now: later corrections don't change them."""
        track_table, meta = track_table or self.track_table(), self.meta
        names = [
            name for (name,) in self._query("SELECT name FROM frames WHERE name NOT NULL ORDER BY frame")
        ]
        video = VideoInfo(
            meta["name"],
            *self.shape,
            np.fromiter((time for (time,) in self._query("SELECT time FROM frames ORDER BY frame")), float),
            names or None,
            Path(meta["source"]) if meta["source"] else None,
            meta["fingerprint"],
            numbers if (numbers := self.numbers)[-1] >= len(numbers) else None,
            own_times=not meta["settings"]["fps"],
        )
        owned = track_assigner(chain.from_iterable(track_table.spans.values()))
        table = [
            replace(
                track, benchmark_scores=length_weighted(track.scores, track.num_frames / video.num_frames)
            )
            for track in track_table.tracks.values()
        ]
        classes = dict.fromkeys([*meta["classes"], *(track.label for track in table)])
        return Tracks(video, list(classes), table, lambda start, stop: owned(self.rows(start, stop)))


def _set_meta(db: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    db.executemany(
        "REPLACE INTO meta VALUES (?, ?)", ((key, json.dumps(value)) for key, value in meta.items())
    )
