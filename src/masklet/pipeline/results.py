"""A result's folder: what may be reused or replaced, and the files drawn from its store."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError
from masklet.files import replacing
from masklet.formats import tables
from masklet.render import write_overlay
from masklet.store import FILE_NAME, Store
from masklet.tracks import Tracks
from masklet.video import Video

_TABLES = {"tracks.csv": tables.write_masks, "objects.csv": tables.write_objects}
_OVERLAY = "overlay.mp4"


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
    for name in (*_TABLES, _OVERLAY, FILE_NAME, f"{FILE_NAME}-journal"):
        (folder / name).unlink(missing_ok=True)
    return Store.create(folder / FILE_NAME, meta)


def write_files(folder: Path, tracks: Tracks, video: Video | None, advance: Callable[[], None]) -> None:
    """Write whichever of the tables and, given the video, the overlay are missing."""
    for name, write in _TABLES.items():
        if not (folder / name).exists():
            with replacing(folder / name) as scratch:
                write([tracks], scratch)
    if video and not (folder / _OVERLAY).exists():
        write_overlay(tracks, video, folder / _OVERLAY, advance)
