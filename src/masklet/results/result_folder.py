"""A result's folder: what may be reused or replaced, and the files drawn from its store."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from masklet.errors import MaskletError
from masklet.formats import tables
from masklet.rendering import write_styled
from masklet.store import Store
from masklet.store.connection import UnreadableStoreError
from masklet.store.metadata import Metadata
from masklet.structures.tracks import Tracks
from masklet.utils.files import atomic_write, file_digest, remove_leftovers
from masklet.utils.outputs import OBJECTS_TABLE, OVERLAY, STORE_NAME, TRACKS_TABLE, OutputGuard
from masklet.video import Video, footage_files

log = logging.getLogger(__name__)

_TABLES = {TRACKS_TABLE: tables.write_masks, OBJECTS_TABLE: tables.write_objects}
_DRAWN = (*_TABLES, OVERLAY)
_JOURNAL, _LOCK = f"{STORE_NAME}-journal", ".lock"
_DIGESTS = ".drawn"
"""Lists the SHA-256 of each file drawn from the store, to tell it from a user's file of that name."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder and hold its lock. If no result is put there, the folders that this made are removed."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (lock := FileLock(folder / _LOCK, thread_local=False)).acquire(timeout=1)
    except Timeout:
        raise MaskletError(f"another run is writing {folder}") from None
    try:
        remove_leftovers(folder)
        yield
    finally:
        lock.release()
        if made and not (folder / STORE_NAME).exists():
            with suppress(OSError):
                for name in (_LOCK, _DIGESTS):
                    (folder / name).unlink(missing_ok=True)
                for each in made:
                    each.rmdir()


def is_finished(folder: Path) -> bool:
    """Return whether a folder holds a finished result."""
    return (folder / STORE_NAME).exists() and Store.open(folder / STORE_NAME).complete


def matching_store(folder: Path, video: Video, settings: dict[str, Any]) -> Store | None:
    """Return the folder's store, finished or not, or None if it has none.

    Raises:
        MaskletError: If the store is of another video or of other settings.
    """
    if not (folder / STORE_NAME).exists():
        _check_replaceable(folder, _DRAWN, [video.path], overwrite=False)
        return None
    store = Store.open(folder / STORE_NAME)
    meta = store.meta
    stored = meta["settings"]
    if (
        "config" not in meta
        and settings.get("vocabulary") == "coco+animals"
        and stored.get("vocabulary") == "coco"
    ):
        stored = stored | {"vocabulary": "coco+animals"}  # format 1 records the default under its name then
    if video.fingerprint is None or meta["fingerprint"] != video.fingerprint:
        difference = "of other footage" if video.fingerprint else "already"
    elif changed := [name for name in settings | stored if stored.get(name) != settings.get(name)]:
        difference = f"with other settings ({', '.join(changed)})"
    else:
        store.verify()
        return store
    raise MaskletError(f"{folder} holds a result {difference}; give `overwrite=True` to replace it")


def create(folder: Path | None, meta: Metadata) -> Store:
    """Make a new store in place of any result in the folder. Other files there are left alone."""
    if folder is None:
        return Store.create(None, meta)
    sources, corrections = [meta["source"]], []
    if (folder / STORE_NAME).exists():
        try:
            with closing(Store.open(folder / STORE_NAME)) as store:
                sources.append(store.meta["source"])
                corrections = store.corrections()
        except UnreadableStoreError:
            _set_aside_unreadable(folder, meta["source"])
    _check_replaceable(folder, _DRAWN, [Path(source) for source in sources if source])
    for name in _DRAWN:
        (folder / name).unlink(missing_ok=True)
    if corrections:  # they are a user's own work, and fit no other tracks than those that they were made on
        kept = (folder / STORE_NAME).rename(folder / f"{_unused_stem(folder, 'corrected')}.sqlite")
        log.warning("The result that had corrections is kept as %s", kept)
    for name in (STORE_NAME, _JOURNAL):
        (folder / name).unlink(missing_ok=True)
    (folder / _DIGESTS).write_bytes(b"")
    return Store.create(folder / STORE_NAME, meta)


def discard(folder: Path) -> None:
    """Delete a store that held only a command's work in progress, and its folder if that is then empty."""
    for name in (STORE_NAME, _DIGESTS, _LOCK):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _set_aside_unreadable(folder: Path, source: str | None) -> None:
    """Rename a store that may hold corrections, and its drawn files, which may be all that is left."""
    paths = [folder / name for name in (STORE_NAME, _JOURNAL, *_DRAWN) if (folder / name).exists()]
    guard = _guard([Path(source) if source else None])
    for path in paths:
        guard.check_replaceable(path, own=True)
    stem = _unused_stem(folder, "unreadable")
    for path in paths:
        path.rename(folder / f"{stem}.{path.name}")
    log.warning("The result that could not be read is kept as %s", folder / f"{stem}.{STORE_NAME}")


def _unused_stem(folder: Path, kind: str) -> str:
    return next(f"{kind}-{number}" for number in count(1) if not any(folder.glob(f"{kind}-{number}.*")))


def drop_tables(folder: Path) -> None:
    """Delete the CSV files. If the user has changed one, raise `MaskletError` and delete neither."""
    _check_replaceable(folder, _TABLES)
    for name in _TABLES:
        (folder / name).unlink(missing_ok=True)


def write_tables(
    folder: Path, tracks: Tracks, placing: Callable[[], AbstractContextManager[None]] = nullcontext
) -> None:
    """Write the CSV files that are missing. Each takes its name inside the context that `placing` gives."""
    for name, write in _TABLES.items():
        if not (folder / name).exists():
            with ExitStack() as held, atomic_write(folder / name) as scratch:
                write([tracks], scratch)
                held.enter_context(placing())
                _note_drawn(folder, scratch)


def write_overlay(
    folder: Path, store: Store, tracks: Tracks, video: Video, advance: Callable[[], None]
) -> None:
    """Draw the overlay if it is missing, or was drawn with other corrections."""
    steps = [correction.step for correction in store.corrections()]
    if not (folder / OVERLAY).exists() or store.meta.get("drawn", []) != steps:
        _check_replaceable(folder, [OVERLAY], [video.path])
        with atomic_write(folder / OVERLAY) as scratch:
            write_styled(tracks, (frame.image for frame in video.frames()), scratch, advance)
            _note_drawn(folder, scratch)
        store.update(drawn=steps)


def _guard(sources: Iterable[Path | None], overwrite: bool = True) -> OutputGuard:
    return OutputGuard("run", footage_files(*sources), overwrite)


def _check_replaceable(
    folder: Path, names: Iterable[str], sources: Iterable[Path | None] = (), overwrite: bool = True
) -> None:
    guard, digests = _guard(sources, overwrite), _drawn_digests(folder)
    for path in (folder / name for name in names):
        guard.check_replaceable(path, own=path.is_file() and file_digest(path).hex().encode() in digests)


def _drawn_digests(folder: Path) -> list[bytes]:
    """Read the list of drawn files. A store that came without one is taken to have drawn those beside it."""
    if (folder / _DIGESTS).exists():
        return (folder / _DIGESTS).read_bytes().split()
    drawn = [folder / name for name in _DRAWN if (folder / name).is_file() and (folder / STORE_NAME).exists()]
    return [file_digest(path).hex().encode() for path in drawn]


def _note_drawn(folder: Path, file: Path) -> None:
    """Add a file to that list before it takes its name, so that a kill never leaves it unlisted."""
    digests = dict.fromkeys([*_drawn_digests(folder), file_digest(file).hex().encode()])
    with atomic_write(folder / _DIGESTS) as scratch:
        scratch.write_bytes(b"\n".join(digests) + b"\n")
