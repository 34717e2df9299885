"""Noticing damage in a store, since SQLite checks its own structure but not the values in it.

A table's checksum is the sum of its rows' CRC-32. Triggers update it in the transaction of each write.
"""

import sqlite3
import zlib
from collections.abc import Iterable

from masklet.store.schema import CHECKSUMS_TABLE, COLUMNS, DamagedStoreError


def register(db: sqlite3.Connection) -> None:
    """Give a connection the SQL function that the rest of this module uses."""
    db.create_function("row_crc", -1, _row_crc, deterministic=True)


def create(db: sqlite3.Connection) -> None:
    """Add the table of checksums, for the rows that the other tables hold now."""
    db.execute(CHECKSUMS_TABLE)
    for table in COLUMNS:
        db.execute(f"INSERT INTO checksums SELECT ?, {_total(table)}", [table])


def maintain(db: sqlite3.Connection) -> None:
    """Make this connection's inserts and deletions update the checksums. Nothing is added to the file."""
    db.execute("PRAGMA recursive_triggers = ON")  # or REPLACE would delete rows unnoticed
    for table in COLUMNS:
        for event, sign, row in (("INSERT", "+", "new"), ("DELETE", "-", "old")):
            db.execute(f"""
                CREATE TEMP TRIGGER IF NOT EXISTS {table}_{event} AFTER {event} ON main.{table} BEGIN
                    UPDATE checksums SET value = value {sign} {_crc(table, row)} WHERE name = '{table}';
                END
            """)


def verify(db: sqlite3.Connection, tables: Iterable[str]) -> None:
    """Raise `DamagedStoreError` unless these tables match their checksums."""
    for table in tables:
        query = f"SELECT value = {_total(table)} FROM checksums WHERE name = ?"
        if db.execute(query, [table]).fetchall() != [(1,)]:
            raise DamagedStoreError(f"its {table} table is not as it was written")


def verify_structure(db: sqlite3.Connection) -> None:
    """Raise `DamagedStoreError` unless SQLite's pages and indices are sound."""
    if db.execute("PRAGMA main.integrity_check(1)").fetchall() != [("ok",)]:
        raise DamagedStoreError("it fails SQLite's integrity check")


def _total(table: str) -> str:
    return f"(SELECT coalesce(sum({_crc(table, table)}), 0) FROM {table})"


def _crc(table: str, row: str) -> str:
    return f"row_crc({', '.join(f'{row}.{column}' for column in COLUMNS[table])})"


def _row_crc(*values: float | str | bytes | None) -> int:
    """Return the CRC-32 of a row's values, each as its bytes or its text and then a comma."""
    crc = 0
    for value in values:
        crc = zlib.crc32(b",", zlib.crc32(value if isinstance(value, bytes) else str(value).encode(), crc))
    return crc
