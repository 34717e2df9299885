"""Bringing the store of an earlier release up to today's format, one version at a time."""

import json
import sqlite3
from collections.abc import Callable

import safetensors.numpy

from masklet.errors import MaskletError
from masklet.store import checksums
from masklet.store.schema import COLUMNS, FORMAT_VERSION, TRACK_EXTENTS, DamagedStoreError
from masklet.store.track_table import CORRECTION_KINDS
from masklet.structures.masks import Rle, checked_areas
from masklet.structures.tracks import Origin


def migrate(db: sqlite3.Connection) -> None:
    """Upgrade a store in one transaction, if it is of an earlier format."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        for step in range(version, FORMAT_VERSION):
            _STEPS[step](db)
            db.execute(f"PRAGMA user_version = {step + 1}")


def _add_checksums(db: sqlite3.Connection) -> None:
    """Format 1 has no checksums, so its values are checked against each other before they get some."""
    checksums.verify_structure(db)
    try:
        _check_types(db)
        _check_values(db)
    except (ValueError, TypeError, LookupError, MaskletError, safetensors.SafetensorError) as error:
        raise DamagedStoreError("it holds values that masklet cannot have written") from error
    checksums.create(db)


def _check_types(db: sqlite3.Connection) -> None:
    for table, columns in COLUMNS.items():
        types = dict(db.execute("SELECT name, lower(type) FROM pragma_table_info(?)", [table]))
        for column in columns:
            query = f"SELECT 1 FROM {table} WHERE typeof({column}) NOT IN (?, 'null')"
            _require(not db.execute(query, [types[column]]).fetchone())


def _check_values(db: sqlite3.Connection) -> None:
    def column(name: str, table: str) -> list[str]:
        return [value for (value,) in db.execute(f"SELECT DISTINCT {name} FROM {table}")]

    meta = {key: json.loads(value) for key, value in db.execute("SELECT key, value FROM meta")}
    _require({"name", "source", "files", "feed", "fingerprint", "classes"} <= meta.keys())
    _require({"fps", "start", "end"} <= meta["settings"].keys())
    _require("damage" in meta or not meta.get("complete"))

    masks = db.execute("SELECT counts FROM masks")
    while batch := masks.fetchmany(256):
        _require(all(checked_areas([Rle(counts, meta["height"], meta["width"]) for (counts,) in batch])))
    _require(set(column("origin", "masks")) <= set(Origin))
    _require(set(column("kind", "corrections")) <= set(CORRECTION_KINDS))
    for (features,) in db.execute("SELECT summary FROM tracklets"):
        safetensors.numpy.load(features)
    for label, scores in db.execute("SELECT label, scores FROM tracks"):
        _require(label in json.loads(scores))

    frames = db.execute("SELECT frame, number, time FROM frames ORDER BY frame").fetchall()
    for index, (frame, number, time) in enumerate(frames):
        _require(frame == index and 0 <= time < 1e9)
        _require(index == 0 or number > frames[index - 1][1])
    stated = db.execute("SELECT track, first_frame, last_frame, num_frames FROM tracks").fetchall()
    _require(sorted(stated) == sorted(db.execute(TRACK_EXTENTS)))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


_STEPS: dict[int, Callable[[sqlite3.Connection], None]] = {1: _add_checksums}
"""By the version that each one starts from."""
