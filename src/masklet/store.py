"""`tracks.sqlite`: one video's result. `docs/results.md` describes the tables."""

import json
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from masklet.errors import MaskletError
from masklet.files import replacing
from masklet.ledger import Correction, Ledger, Span, attribution
from masklet.masks import Rle
from masklet.tracks import Origin, Row, Track, Tracks, VideoInfo, length_weighted
from masklet.windows import Pieces, Window

FILE_NAME = "tracks.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"mskl")

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE frames (
    frame INTEGER PRIMARY KEY, number INTEGER NOT NULL, time REAL NOT NULL, shot INTEGER NOT NULL, name TEXT,
    stamp REAL
);
CREATE TABLE masks (
    frame INTEGER NOT NULL, tracklet INTEGER NOT NULL, counts TEXT NOT NULL, score REAL NOT NULL,
    origin TEXT NOT NULL, PRIMARY KEY (frame, tracklet)
);
CREATE INDEX masks_by_tracklet ON masks (tracklet, frame);
CREATE TABLE tracklets (tracklet INTEGER PRIMARY KEY, summary BLOB NOT NULL);
CREATE TABLE tracks (
    track INTEGER PRIMARY KEY, label TEXT NOT NULL, confidence REAL NOT NULL, first_frame INTEGER NOT NULL,
    last_frame INTEGER NOT NULL, num_frames INTEGER NOT NULL, scores TEXT NOT NULL
);
CREATE TABLE spans (
    track INTEGER NOT NULL, tracklet INTEGER NOT NULL, first_frame INTEGER NOT NULL,
    last_frame INTEGER NOT NULL, strength REAL, PRIMARY KEY (tracklet, first_frame)
);
CREATE TABLE corrections (
    step INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, track INTEGER NOT NULL,
    other INTEGER NOT NULL, frame INTEGER NOT NULL, label TEXT NOT NULL
);
COMMIT;
"""
_BATCH = 256  # frames are read this many at a time, so that a slow reader never holds up a correction


class Store:
    """An open result. Whatever SQLite raises, such as a full disk, becomes a `MaskletError`."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        with self._explained():
            # From Python 3.12, threads that share a cached statement garble each other's rows.
            self._db = sqlite3.connect(path or "", check_same_thread=False, cached_statements=0)
        self.close = weakref.finalize(self, self._db.close)

    @classmethod
    def open(cls, path: Path) -> "Store":
        store = cls(path)
        ((application, version),) = store._query("SELECT * FROM pragma_application_id, pragma_user_version")
        if application != _APPLICATION_ID:
            raise MaskletError(f"{path} is not a masklet result")
        if version > FORMAT_VERSION:
            raise MaskletError(f"{path} has format version {version}: it needs a newer masklet")
        return store

    @classmethod
    def create(cls, path: Path | None, meta: Mapping[str, Any]) -> "Store":
        """With no path it is a temporary file, which SQLite deletes once nothing refers to the store."""
        if path is None:
            return cls(None)._initialise(meta)
        with replacing(path) as scratch:
            cls(scratch)._initialise(meta).close()
        return cls(path)

    def _initialise(self, meta: Mapping[str, Any]) -> "Store":
        with self._explained():
            self._db.executescript(_SCHEMA)
        self.update(**meta)
        return self

    @property
    def meta(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self._query("SELECT key, value FROM meta")}

    @property
    def complete(self) -> bool:
        return self.meta.get("complete", False)

    def check_complete(self) -> None:
        if not self.complete:
            raise MaskletError(f"{self.path} is unfinished: run the same command again to complete it")

    @property
    def num_frames(self) -> int:
        return next(self._query("SELECT coalesce(max(frame) + 1, 0) FROM frames"))[0]

    def summary(self, tracklet: int) -> bytes | None:
        return next(self._query("SELECT summary FROM tracklets WHERE tracklet = ?", tracklet), [None])[0]

    def summaries(self) -> Iterator[tuple[int, bytes]]:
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
    def stamps(self) -> list[float | None]:
        return [stamp for (stamp,) in self._query("SELECT stamp FROM frames ORDER BY frame")]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return (meta := self.meta)["height"], meta["width"]

    def rows(self, start: int, stop: int) -> Iterator[Row]:
        """The masks of a range of frames, in order of frame, with each one's tracklet in place of a track."""
        query = "SELECT * FROM masks WHERE frame >= ? AND frame < ? ORDER BY frame"
        for first in range(start, stop, _BATCH):
            batch = list(self._query(query, first, min(first + _BATCH, stop)))
            for frame, tracklet, counts, score, origin in batch:
                yield Row(frame, tracklet, Rle(counts, *self.shape), score, Origin(origin))

    def update(self, **meta: Any) -> None:
        with self._explained(), self._db:
            self._set(meta)

    def add_window(self, window: Window, pieces: Pieces, summaries: Mapping[int, bytes], **meta: Any) -> None:
        """All of a window or none of it, so that a killed run can go on from the last one."""
        frames = [(s.index, s.number, s.time, window.shot, s.name, s.stamp) for s in window.stills]
        with self._explained(), self._db:
            self._db.executemany("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?)", frames)
            self._db.executemany("REPLACE INTO tracklets VALUES (?, ?)", summaries.items())
            self.add_masks(pieces, **meta)

    def add_masks(self, pieces: Pieces, **meta: Any) -> None:
        """A method sees square pixels, so its masks are fitted to the video's own."""
        masks = sorted(
            (sighting.frame, tracklet, mask.encode().counts, sighting.score, sighting.origin.value)
            for tracklet, piece in pieces.items()
            for sighting in piece
            if (mask := sighting.mask.resized(self.shape)).area
        )
        with self._explained(), self._db:
            self._db.executemany("INSERT INTO masks VALUES (?, ?, ?, ?, ?)", masks)
            self._set(meta)

    def finish(self, tracks: Iterable[Track], spans: Iterable[Span], **meta: Any) -> None:
        """Each track's frames are found here, since a span may have frames where its object is hidden."""
        described = {t.id: (t.label, t.confidence, json.dumps(t.scores)) for t in tracks}
        extents = """
            SELECT track, min(frame), max(frame), count(*) FROM spans CROSS JOIN masks USING (tracklet)
            WHERE frame BETWEEN first_frame AND last_frame GROUP BY track
        """
        with self._explained(), self._db:
            self._db.executemany("INSERT INTO spans VALUES (?, ?, ?, ?, ?)", spans)
            rows = [(*extent, *described[extent[0]]) for extent in self._query(extents)]
            self._db.executemany("INSERT INTO tracks VALUES (?1, ?5, ?6, ?2, ?3, ?4, ?7)", rows)
            self._set(meta | {"complete": True, "state": None})

    def corrections(self) -> list[Correction]:
        return [Correction(*row) for row in self._query("SELECT * FROM corrections ORDER BY step")]

    def add_correction(self, correction: Correction) -> None:
        """It is given the next step."""
        with self._explained(), self._db:
            self._db.execute("INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?)", correction[1:])

    def remove_correction(self, step: int) -> None:
        with self._explained(), self._db:
            self._db.execute("DELETE FROM corrections WHERE step = ?", [step])

    def ledger(self, corrected: bool = True) -> Ledger:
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
        ledger = Ledger(
            tracks, (Span(*row) for row in self._query("SELECT * FROM spans")), shown, self.numbers
        )
        for correction in self.corrections() if corrected else ():
            ledger.apply(correction)
        return ledger

    def tracks(self, ledger: Ledger | None = None) -> Tracks:
        """As they are now: later corrections don't change them."""
        ledger, meta = ledger or self.ledger(), self.meta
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
        owned = attribution(chain.from_iterable(ledger.spans.values()))
        table = [
            replace(
                track, benchmark_scores=length_weighted(track.scores, track.num_frames / video.num_frames)
            )
            for track in ledger.tracks.values()
        ]
        classes = dict.fromkeys([*meta["classes"], *(track.label for track in table)])
        return Tracks(video, list(classes), table, lambda start, stop: owned(self.rows(start, stop)))

    def _set(self, meta: Mapping[str, Any]) -> None:
        self._db.executemany("REPLACE INTO meta VALUES (?, ?)", ((k, json.dumps(v)) for k, v in meta.items()))

    def _query(self, query: str, *values: Any) -> Iterator[Any]:
        with self._explained():
            yield from self._db.execute(query, values)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise MaskletError(f"cannot use {self.path or 'the temporary result'}: {error}") from error
