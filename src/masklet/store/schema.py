"""The tables of a store. A change to them, or to what their values mean, needs a step in `migrations`."""

import sqlite3

APPLICATION_ID = int.from_bytes(b"mskl")
FORMAT_VERSION = 2

CHECKSUMS_TABLE = "CREATE TABLE checksums (name TEXT PRIMARY KEY, value INTEGER NOT NULL)"
TABLES = """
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
"""

COLUMNS = {
    "meta": ("key", "value"),
    "frames": ("frame", "number", "time", "shot", "name", "stamp"),
    "masks": ("frame", "tracklet", "counts", "score", "origin"),
    "tracklets": ("tracklet", "summary"),
    "tracks": ("track", "label", "confidence", "first_frame", "last_frame", "num_frames", "scores"),
    "spans": ("track", "tracklet", "first_frame", "last_frame", "strength"),
    "corrections": ("step", "kind", "track", "other", "frame", "label"),
}

TRACK_EXTENTS = """
SELECT track, min(frame), max(frame), count(*) FROM spans CROSS JOIN masks USING (tracklet)
WHERE frame BETWEEN first_frame AND last_frame GROUP BY track
"""
"""A query for each track's first frame, last frame and number of masks."""


class DamagedStoreError(sqlite3.DatabaseError):
    """A store holds something else than what was written to it."""
