"""`edit`: correcting a result's tracks."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import index
from pathlib import Path
from typing import Self

from masklet.errors import MaskletError, file_errors_explained, missing_file_error
from masklet.results import result_folder
from masklet.store import Store
from masklet.store.discovery import find_stores
from masklet.store.track_table import Correction, TrackTable
from masklet.structures.tracks import Tracks
from masklet.utils.files import PathLike
from masklet.utils.outputs import STORE_NAME
from masklet.vocabulary import find_class

_MAX_LABEL = 200


@file_errors_explained()
def edit(result: PathLike) -> "Editor":
    """Open one video's result for corrections."""
    stores = list(find_results(Path(result)).values())
    if len(stores) > 1:
        raise MaskletError(f"{result} holds {len(stores)} videos: name one's folder")
    (store := Store.open(stores[0])).check_complete()
    return Editor(stores[0].parent, store)


def find_results(path: Path) -> dict[str, Path]:
    if not path.exists():
        raise missing_file_error(path)
    if not (stores := {name: store for name, store in find_stores(path).items() if store.name == STORE_NAME}):
        raise MaskletError(f"{path} holds no result of masklet run")
    return stores


class Editor:
    """Each call is saved at once, in one transaction, and the CSV files are written anew.

    In a `with` block they are written once, at its end, which is quicker on a long video.
    """

    def __init__(self, folder: Path, store: Store, writes_tables: bool = True) -> None:
        self.folder, self._opened, self._writes_tables = folder, store, writes_tables

    def __enter__(self) -> Self:
        self._writes_tables = False
        return self

    def __exit__(self, *_: object) -> None:
        self._writes_tables = True
        self.write_tables()

    @property
    def tracks(self) -> Tracks:
        return self._store().tracks()

    @property
    def corrections(self) -> list[Correction]:
        """Those in force, the earliest first."""
        return self._store().corrections()

    def merge(self, track: int, other: int) -> None:
        """`other` becomes a part of `track`, and takes its id and label. They must share no frame."""
        self._add(lambda _, __: Correction(0, "merge", index(track), index(other)))

    def split(self, track: int, frame: int) -> int:
        """From this frame on, as `tracks.csv` numbers it, the track has the id that is returned."""

        def correction(store: Store, track_table: TrackTable) -> Correction:
            return Correction(
                0, "split", index(track), track_table.next_id, bisect_left(store.numbers, frame)
            )

        return self._add(correction).other

    def relabel(self, track: int, label: str) -> None:
        """The label may be a new class."""
        if not 0 < len(label := label.strip()) <= _MAX_LABEL or not label.isprintable():
            raise MaskletError(f"a label must be one line of 1 to {_MAX_LABEL} characters")

        def correction(store: Store, track_table: TrackTable) -> Correction:
            name = label
            with suppress(MaskletError):  # Dog is dog, but sedan need not be car
                known = find_class(
                    label, [*store.meta["classes"], *(t.label for t in track_table.tracks.values())]
                )
                name = known if known.casefold() == label.casefold() else label
            return Correction(0, "relabel", index(track), label=name)

        self._add(correction)

    def delete(self, track: int) -> None:
        self._add(lambda _, __: Correction(0, "delete", index(track)))

    def undo(self, step: int | None = None) -> None:
        """Take back the correction with this `step`, or the last. No later one may rest on it."""
        with self._changing() as store:
            made = store.corrections()
            if not (chosen := [each for each in made if step in (None, each.step)]):
                raise MaskletError("there is no such correction to undo")
            if resting := _resting_on(chosen[-1], made, store.track_table(corrected=False)):
                raise MaskletError(f"a later correction rests on that one: first undo “{resting}”")
            result_folder.drop_tables(self.folder)
            store.remove_correction(chosen[-1].step)

    @file_errors_explained()
    def write_tables(self) -> None:
        with result_folder.locked(self.folder):
            result_folder.write_tables(self.folder, self.tracks)

    def _add(self, make: Callable[[Store, TrackTable], Correction]) -> Correction:
        with self._changing() as store:
            track_table = store.track_table()
            track_table.apply(correction := make(store, track_table))
            result_folder.drop_tables(self.folder)  # first, so that a stale one never outlives a crash
            store.add_correction(correction)
        return correction

    @contextmanager
    def _changing(self) -> Iterator[Store]:
        with file_errors_explained(), result_folder.locked(self.folder):
            yield self._store()
        if self._writes_tables:
            self.write_tables()

    def _store(self) -> Store:
        self._opened = self._opened.refreshed()
        return self._opened


def _resting_on(undone: Correction, made: list[Correction], track_table: TrackTable) -> Correction | None:
    """One that would fail without it, or reach other frames than the user meant."""
    reshaped = {undone.track, undone.other} if undone.kind in ("merge", "split") else set()
    for correction in reversed(made):
        if correction.step > undone.step and reshaped & {correction.track, correction.other}:
            return correction
    for correction in (each for each in made if each != undone):
        try:
            track_table.apply(correction)
        except MaskletError:
            return correction
    return None
