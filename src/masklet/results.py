"""A result's folder: what may be reused or replaced, and the files drawn from its store."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from masklet.drawing import write_styled
from masklet.errors import MaskletError
from masklet.files import SCRATCH, replacing
from masklet.formats import tables
from masklet.store import FILE_NAME, Store
from masklet.tracks import Tracks
from masklet.video import Video

log = logging.getLogger(__name__)

_TABLES = {"tracks.csv": tables.write_masks, "objects.csv": tables.write_objects}
_OVERLAY, _LOCK = "overlay.mp4", ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock however its holder ends. Folders that come to hold no result go again."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (lock := FileLock(folder / _LOCK, thread_local=False)).acquire(timeout=1)
    except Timeout:
        raise MaskletError(f"another run is writing {folder}") from None
    try:
        yield
    finally:
        lock.release()
        if made and not (folder / FILE_NAME).exists():
            with suppress(OSError):
                (folder / _LOCK).unlink(missing_ok=True)
                for each in made:
                    each.rmdir()


def tidy(folder: Path) -> None:
    """Of the half-written files that a killed run left."""
    for litter in folder.glob(SCRATCH):
        litter.unlink(missing_ok=True)


def is_finished(folder: Path) -> bool:
    return (folder / FILE_NAME).exists() and Store.open(folder / FILE_NAME).complete


def reusable(folder: Path, video: Video, settings: dict[str, Any]) -> Store | None:
    """The store there, finished or not, if it is of this video with these settings. Any other is refused."""
    if not (folder / FILE_NAME).exists():
        if taken := [name for name in (*_TABLES, _OVERLAY) if (folder / name).exists()]:
            raise MaskletError(f"{folder / taken[0]} exists already; give --overwrite to replace it")
        return None
    store = Store.open(folder / FILE_NAME)
    meta = store.meta
    if video.fingerprint is None or meta["fingerprint"] != video.fingerprint:
        difference = "of other footage" if video.fingerprint else "already"
    elif changed := [name for name, value in settings.items() if meta["settings"].get(name) != value]:
        difference = f"with other settings ({', '.join(changed)})"
    else:
        return store
    raise MaskletError(f"{folder} holds a result {difference}; give --overwrite to replace it")


def create(folder: Path | None, meta: dict[str, Any]) -> Store:
    """A new store in place of any result in the folder. Other files there are left alone."""
    if folder is None:
        return Store.create(None, meta)
    _keep_corrections(folder)
    for name in (*_TABLES, _OVERLAY, FILE_NAME, f"{FILE_NAME}-journal"):
        (folder / name).unlink(missing_ok=True)
    return Store.create(folder / FILE_NAME, meta)


def _keep_corrections(folder: Path) -> None:
    """They are a user's own work, and fit no other tracks than those that they were made on."""
    if not (path := folder / FILE_NAME).exists():
        return
    try:
        with closing(Store.open(path)) as store:
            made = len(store.corrections())
    except MaskletError:
        return
    if made:
        kept = next(each for n in count(1) if not (each := folder / f"corrected-{n}.sqlite").exists())
        path.rename(kept)
        log.warning("The result that had corrections is kept as %s", kept)


def drop_tables(folder: Path) -> None:
    for name in _TABLES:
        (folder / name).unlink(missing_ok=True)


def write_tables(
    folder: Path, tracks: Tracks, placing: Callable[[], AbstractContextManager[None]] = nullcontext
) -> None:
    """Those that are missing. Each is put in its place within `placing`."""
    for name, write in _TABLES.items():
        if not (folder / name).exists():
            with ExitStack() as held, replacing(folder / name) as scratch:
                write([tracks], scratch)
                held.enter_context(placing())


def write_overlay(
    folder: Path, store: Store, tracks: Tracks, video: Video, advance: Callable[[], None]
) -> None:
    """If it is missing, or was drawn with other corrections."""
    steps = [correction.step for correction in store.corrections()]
    if not (folder / _OVERLAY).exists() or store.meta.get("drawn", []) != steps:
        write_styled(tracks, (still.picture for still in video.stills()), folder / _OVERLAY, advance)
        store.update(drawn=steps)
