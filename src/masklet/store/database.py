"""Reading and writing the frames, masks, tracks and corrections of one video's result."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from masklet.errors import MaskletError
from masklet.store.connection import Connection
from masklet.store.metadata import Metadata
from masklet.store.schema import TRACK_EXTENTS
from masklet.store.track_table import Correction, Span, TrackTable, track_assigner
from masklet.structures.frames import Window
from masklet.structures.masks import Rle
from masklet.structures.tracklets import Tracklets
from masklet.structures.tracks import MaskRow, Origin, Track, Tracks, length_weighted_scores
from masklet.structures.video_info import VideoInfo
from masklet.utils.files import atomic_write

_BATCH_FRAMES = 256  # masks are read in batches, so that a slow reader never holds up a correction


class Store:
    """An open result. Each method that writes is one transaction."""

    def __init__(self, connection: Connection) -> None:
        self.path = connection.path
        self._connection = connection

    @classmethod
    def open(cls, path: Path) -> "Store":
        return cls(Connection.open(path))

    @classmethod
    def create(cls, path: Path | None, meta: Metadata) -> "Store":
        """Make a store without frames. With no path it is a temporary file, which goes with the store."""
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

    def close(self) -> None:
        self._connection.close()

    def verify(self) -> None:
        """Raise `MaskletError` if the store is damaged. Reading anything but `meta` does so too."""
        self._connection.verify()

    @property
    def meta(self) -> Metadata:
        return cast(Metadata, {key: json.loads(value) for key, value in self._connection.meta().items()})

    @property
    def complete(self) -> bool:
        return self.meta.get("complete", False)

    def check_complete(self) -> None:
        """Raise `MaskletError` if the store is damaged or its run is unfinished."""
        self.verify()
        if not self.complete:
            raise MaskletError(f"{self.path} is unfinished: run the same command again to complete it")

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The height and width of the frames, and of every mask."""
        meta = self.meta
        return meta["height"], meta["width"]

    @property
    def num_frames(self) -> int:
        return self._value("SELECT max(frame) + 1 FROM frames") or 0

    @property
    def last_shot(self) -> int:
        return self._value("SELECT shot FROM frames ORDER BY frame DESC LIMIT 1") or 0

    @property
    def first_number(self) -> int:
        """The first frame's number in the source."""
        return self._value("SELECT number FROM frames WHERE frame = 0") or 0

    @property
    def num_skipped(self) -> int:
        """How many of the source's frames lie between those that are stored."""
        last_offset = self._value("SELECT number - frame FROM frames ORDER BY frame DESC LIMIT 1") or 0
        return last_offset - self.first_number

    @property
    def numbers(self) -> Sequence[int]:
        """Each frame's number in the source."""
        if self.num_skipped:
            return self._column("SELECT number FROM frames ORDER BY frame")
        return range(self.first_number, self.first_number + self.num_frames)

    @property
    def timestamps(self) -> list[float | None]:
        """Each frame's presentation time in seconds, by the video file's own clock."""
        return self._column("SELECT stamp FROM frames ORDER BY frame")

    def features(self, tracklet: int) -> bytes | None:
        """Return a tracklet's serialized `TrackletFeatures`, if it has any yet."""
        return self._value("SELECT summary FROM tracklets WHERE tracklet = ?", tracklet)

    def all_features(self) -> Iterator[tuple[int, bytes]]:
        """Yield each tracklet's id and its serialized `TrackletFeatures`."""
        return self._connection.query("SELECT tracklet, summary FROM tracklets ORDER BY tracklet")

    def rows(self, start: int, stop: int) -> Iterator[MaskRow]:
        """Yield the masks of a range of frames in order, with each one's tracklet in place of a track."""
        query = """
            SELECT frame, tracklet, counts, score, origin FROM masks
            WHERE frame >= ? AND frame < ? ORDER BY frame
        """
        for first in range(start, stop, _BATCH_FRAMES):
            batch = list(self._connection.query(query, first, min(first + _BATCH_FRAMES, stop)))
            for frame, tracklet, counts, score, origin in batch:
                yield MaskRow(frame, tracklet, Rle(counts, *self.shape), score, Origin(origin))

    def extent_and_mean_score(self, tracklet: int) -> tuple[int, int, int, float]:
        """Return a tracklet's first and last frame, its number of masks, and their mean score."""
        query = "SELECT min(frame), max(frame), count(*), avg(score) FROM masks WHERE tracklet = ?"
        ((first, last, count, score),) = self._connection.query(query, tracklet)
        return (first, last, count, score) if count else (0, 0, 0, 0.0)

    def update(self, **meta: Unpack[Metadata]) -> None:
        with self._connection.transaction() as db:
            _set_meta(db, meta)

    def add_window(
        self, window: Window, tracklets: Tracklets, features: Mapping[int, bytes], **meta: Unpack[Metadata]
    ) -> None:
        """Store all of a window or none of it, so that a killed run can go on from the last one."""
        frames = [(f.index, f.number, f.time, window.shot, f.name, f.pts_seconds) for f in window.frames]
        with self._connection.transaction() as db:
            db.executemany("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?)", frames)
            db.executemany("REPLACE INTO tracklets VALUES (?, ?)", features.items())
            self._insert_masks(db, tracklets)
            _set_meta(db, meta)

    def add_masks(self, tracklets: Tracklets, **meta: Unpack[Metadata]) -> None:
        """Store masks ahead of the windows that hold their frames."""
        with self._connection.transaction() as db:
            self._insert_masks(db, tracklets)
            _set_meta(db, meta)

    def finish(self, tracks: Iterable[Track], spans: Iterable[Span], damage: str | None = None) -> None:
        """Store the tracks and mark the store complete.

        Each track's extent is counted from its masks, since its object may be hidden within a span.
        """
        by_id = {track.id: track for track in tracks}
        span_rows = [(s.track, s.tracklet, s.first_frame, s.last_frame, s.strength) for s in spans]
        with self._connection.transaction() as db:
            db.executemany("INSERT INTO spans VALUES (?, ?, ?, ?, ?)", span_rows)
            for id, *extent in db.execute(TRACK_EXTENTS).fetchall():
                track = by_id[id]
                row = id, track.label, track.confidence, *extent, json.dumps(track.scores)
                db.execute("INSERT INTO tracks VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            _set_meta(db, {"complete": True, "state": None, "damage": damage})

    def corrections(self) -> list[Correction]:
        query = "SELECT step, kind, track, other, frame, label FROM corrections ORDER BY step"
        return [Correction(*row) for row in self._connection.query(query)]

    def add_correction(self, correction: Correction) -> None:
        """Append a correction to the log, under the next step."""
        values = correction.kind, correction.track, correction.other, correction.frame, correction.label
        with self._connection.transaction() as db:
            db.execute("INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?)", values)

    def remove_correction(self, step: int) -> None:
        with self._connection.transaction() as db:
            db.execute("DELETE FROM corrections WHERE step = ?", [step])

    def track_table(self, corrected: bool = True) -> TrackTable:
        """Return the run's own tracks, by default with the user's corrections replayed on them."""
        self.check_complete()
        query = "SELECT track, label, confidence, first_frame, last_frame, num_frames, scores FROM tracks"
        tracks = [
            Track(id, label, confidence, first, last, count, json.loads(scores), {})
            for id, label, confidence, first, last, count, scores in self._connection.query(query)
        ]
        query = "SELECT track, tracklet, first_frame, last_frame, strength FROM spans"
        spans = [Span(*row) for row in self._connection.query(query)]
        table = TrackTable(tracks, spans, self._frames_with_a_mask, self.numbers)
        if corrected:
            for correction in self.corrections():
                table.apply(correction)
        return table

    def tracks(self, table: TrackTable | None = None) -> Tracks:
        """Return the tracks as they are now. Later corrections don't change what is returned."""
        table, video = table or self.track_table(), self._video_info()
        tracks = [
            replace(
                each, benchmark_scores=length_weighted_scores(each.scores, each.num_frames / video.num_frames)
            )
            for each in table.tracks.values()
        ]
        classes = list(dict.fromkeys([*self.meta["classes"], *(track.label for track in tracks)]))
        assign_tracks = track_assigner(chain.from_iterable(table.spans.values()))
        return Tracks(video, classes, tracks, lambda start, stop: assign_tracks(self.rows(start, stop)))

    def _video_info(self) -> VideoInfo:
        meta, numbers = self.meta, self.numbers
        return VideoInfo(
            meta["name"],
            *self.shape,
            times=np.array(self._column("SELECT time FROM frames ORDER BY frame"), float),
            frame_names=self._column("SELECT name FROM frames WHERE name NOT NULL ORDER BY frame") or None,
            source=Path(meta["source"]) if meta["source"] else None,
            fingerprint=meta["fingerprint"],
            frame_numbers=numbers if numbers[-1] >= len(numbers) else None,
            has_source_timestamps=not meta["settings"]["fps"],
        )

    def _frames_with_a_mask(self, span: Span) -> list[int]:
        query = "SELECT frame FROM masks WHERE tracklet = ? AND frame BETWEEN ? AND ?"
        return self._column(query, span.tracklet, span.first_frame, span.last_frame)

    def _insert_masks(self, db: sqlite3.Connection, tracklets: Tracklets) -> None:
        """Insert masks at the video's own size, though the tracker saw it stretched to square pixels."""
        rows = sorted(
            (
                int(observation.frame),  # SQLite would store one of NumPy's numbers as bytes
                tracklet,
                mask.encode().counts,
                float(observation.score),
                observation.origin.value,
            )
            for tracklet, observations in tracklets.items()
            for observation in observations
            if (mask := observation.mask.resized(self.shape)).area
        )
        db.executemany("INSERT INTO masks VALUES (?, ?, ?, ?, ?)", rows)

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self._connection.query(query, *values)]

    def _value(self, query: str, *values: Any) -> Any:
        """Return the value of a query's only row, or None if it has no row."""
        return next(iter(self._column(query, *values)), None)


def _set_meta(db: sqlite3.Connection, meta: Metadata) -> None:
    rows = [(key, json.dumps(value)) for key, value in meta.items()]
    db.executemany("REPLACE INTO meta VALUES (?, ?)", rows)
