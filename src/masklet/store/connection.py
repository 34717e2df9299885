"""The SQLite file of a store, which is checked before it is read and upgraded only when it is written."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError, first_line, missing_file_error
from masklet.store import checksums, migrations
from masklet.store.schema import APPLICATION_ID, COLUMNS, FORMAT_VERSION, TABLES, DamagedStoreError

_LOCK_TIMEOUT_SECONDS = 60  # another process may be checking a day of video
_ROWS_PER_FETCH = 256
_FAULTS_OF_THE_SYSTEM = (
    *("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_LOCKED", "SQLITE_PERM"),
    "SQLITE_READONLY",
)


class UnreadableStoreError(MaskletError):
    """A file is damaged, or is no store that this release can read."""


class Connection:
    """An open store. Whatever SQLite raises, such as a full disk, becomes a `MaskletError`.

    With no path it is a temporary file, which SQLite deletes once nothing refers to it.

    Threads may share it, and take turns. Otherwise a writer, whose checksums need Python's global lock while
    it holds SQLite's, would deadlock with a reader that holds Python's and needs SQLite's.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._is_verified = self._is_writable = self._is_a_copy = False
        self._status = self._file_status()
        self._turn = threading.RLock()
        self._closers: list[weakref.finalize[..., Any]] = []
        with self._access():
            self._use(_connect(path))

    @classmethod
    def create(cls, path: Path | None) -> "Connection":
        """Make an empty store of today's format."""
        connection = cls(path)
        header = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
        with connection._access(), connection._db as db:
            db.executescript(f"BEGIN; {header} {TABLES}")
            checksums.create(db)
        return connection

    @classmethod
    def open(cls, path: Path) -> "Connection":
        """Open a store. One of an earlier format is read through an upgraded temporary copy."""
        if not path.exists():
            raise missing_file_error(path)
        connection = cls(path)
        with connection._access():
            query = "SELECT * FROM pragma_application_id, pragma_user_version"
            application, version = connection._db.execute(query).fetchone()
            if application != APPLICATION_ID or version < 1:
                raise UnreadableStoreError(f"{path} is not a masklet result")
            if version > FORMAT_VERSION:
                raise UnreadableStoreError(f"{path} has format version {version}: it needs a newer masklet")
            if version < FORMAT_VERSION:
                connection._db.backup(copy := _connect(None))
                connection._use(copy)
                migrations.migrate(copy)
                connection._is_a_copy = connection._is_verified = True
        return connection

    @property
    def is_current(self) -> bool:
        """Whether nothing but this connection has changed or replaced the file since it was opened."""
        return self._status == self._file_status()

    def close(self) -> None:
        with self._turn:
            for closer in self._closers:
                closer()

    def verify(self) -> None:
        """Raise `UnreadableStoreError` if any part of the store is damaged. It is read through only once."""
        if not self._is_verified:
            with self._access():
                checksums.verify_structure(self._db)
                checksums.verify(self._db, COLUMNS)
            self._is_verified = True

    def meta(self) -> dict[str, str]:
        """Return the `meta` table. This alone is checked, so that looking at a long result stays quick."""
        with self._access():
            if not self._is_verified:
                checksums.verify(self._db, ["meta"])
            return dict(self._db.execute("SELECT key, value FROM meta NOT INDEXED"))

    def query(self, query: str, *values: Any) -> Iterator[Any]:
        """Yield the rows of a query, without keeping other threads waiting between them."""
        self.verify()
        with self._access():
            cursor = self._db.execute(query, values)
        while rows := self._fetch(cursor):
            yield from rows

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the database for inserts and deletions, which are all stored or none."""
        self.verify()
        with self._access():
            if self._is_a_copy:
                migrations.migrate(original := _connect(self.path))
                self._use(original)
                self._is_a_copy = False
            if not self._is_writable:
                checksums.maintain(self._db)
                self._is_writable = True
            was_current = self.is_current
            with self._db:
                yield self._db
        if was_current:
            self._status = self._file_status()

    def _fetch(self, cursor: sqlite3.Cursor) -> list[Any]:
        with self._access():
            return cursor.fetchmany(_ROWS_PER_FETCH)

    def _use(self, db: sqlite3.Connection) -> None:
        """Switch to a database. The one before stays open, since a query may still be reading it."""
        self._db = db
        self._closers.append(weakref.finalize(self, db.close))

    def _file_status(self) -> tuple[int, int] | None:
        if self.path is None or not self.path.exists():
            return None
        stat = self.path.stat()
        return stat.st_ino, stat.st_mtime_ns

    @contextmanager
    def _access(self) -> Iterator[None]:
        """Take this thread's turn, and turn SQLite's errors into ours."""
        name = self.path or "the temporary result"
        try:
            with self._turn:
                yield
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's own message may quote damaged text
            if self._is_verified or getattr(error, "sqlite_errorname", "").startswith(_FAULTS_OF_THE_SYSTEM):
                raise MaskletError(f"cannot use {name}: {first_line(error)}") from error
            cause = error if isinstance(error, DamagedStoreError) else "SQLite cannot read it"
            advice = "restore a copy, or track the video again with `overwrite=True`"
            raise UnreadableStoreError(f"{name} is damaged, since {cause}: {advice}") from error


def _connect(path: Path | None) -> sqlite3.Connection:
    # From Python 3.12, threads that share a cached statement garble each other's rows.
    db = sqlite3.connect(
        path or "", timeout=_LOCK_TIMEOUT_SECONDS, check_same_thread=False, cached_statements=0
    )
    checksums.register(db)
    return db
