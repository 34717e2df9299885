"""Correct a result's tracks: merge, split, relabel, delete and undo."""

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

_MAX_LABEL_CHARACTERS = 200
_NO_STEP = 0  # the store numbers a correction when it saves it


@file_errors_explained()
def edit(result: PathLike) -> "Editor":
    """Open one video's result for corrections.

    Args:
        result: The result's folder, or an output folder that holds just one result.

    Returns:
        An editor that saves each correction as it is made.

    Raises:
        MaskletError: If the path holds no result, an unfinished one, or those of several videos.
    """
    stores = list(find_results(Path(result)).values())
    if len(stores) > 1:
        raise MaskletError(f"{result} holds {len(stores)} videos: name one's folder")
    store = Store.open(stores[0])
    store.check_complete()
    return Editor(stores[0].parent, store)


def find_results(path: Path) -> dict[str, Path]:
    """Return the store of each result under a path, by video name. Raise `MaskletError` if there is none."""
    if not path.exists():
        raise missing_file_error(path)
    stores = {name: store for name, store in find_stores(path).items() if store.name == STORE_NAME}
    if not stores:
        raise MaskletError(f"{path} holds no result of masklet run")
    return stores


class Editor:
    """Corrects the tracks of one video's result. Get one from `edit`.

    Each correction is saved at once, in one transaction, beside the tracker's own output, which never
    changes. The CSV files are then written anew. In a `with` block they are written once, at its end, which
    is quicker on a long video.
    """

    def __init__(self, folder: Path, store: Store, writes_tables: bool = True) -> None:
        self.folder = folder
        self._store = store
        self._writes_tables = writes_tables

    def __enter__(self) -> Self:
        self._writes_tables = False
        return self

    def __exit__(self, *_: object) -> None:
        self._writes_tables = True
        self.write_tables()

    @property
    def tracks(self) -> Tracks:
        """The tracks with the corrections so far. Later corrections don't change the returned object."""
        return self._current_store().tracks()

    @property
    def corrections(self) -> list[Correction]:
        """The corrections in force, the earliest first."""
        return self._current_store().corrections()

    def merge(self, track: int, other: int) -> None:
        """Merge two tracks into one.

        Args:
            track: The id of the track that keeps its id and label.
            other: The id of the track that becomes a part of it.

        Raises:
            MaskletError: If an id is unknown, the ids are the same, or the tracks share a frame.
        """
        self._add(lambda _, __: Correction(_NO_STEP, "merge", index(track), index(other)))

    def split(self, track: int, frame: int) -> int:
        """Split a track in two.

        Args:
            track: The track's id, which the earlier part keeps.
            frame: The first frame of the later part, as `tracks.csv` numbers it.

        Returns:
            The id of the later part.

        Raises:
            MaskletError: If the id is unknown, or one of the parts would be empty.
        """

        def correction(store: Store, track_table: TrackTable) -> Correction:
            frame_index = bisect_left(store.numbers, frame)
            return Correction(_NO_STEP, "split", index(track), track_table.next_id, frame_index)

        return self._add(correction).other

    def relabel(self, track: int, label: str) -> None:
        """Give a track another label.

        Args:
            track: The track's id.
            label: A known class, in any case, or the name of a new one.

        Raises:
            MaskletError: If the id is unknown, or the label is not one line of 1 to 200 characters.
        """
        label = label.strip()
        if not 0 < len(label) <= _MAX_LABEL_CHARACTERS or not label.isprintable():
            raise MaskletError(f"a label must be one line of 1 to {_MAX_LABEL_CHARACTERS} characters")

        def correction(store: Store, track_table: TrackTable) -> Correction:
            name = label
            classes = [*store.meta["classes"], *(each.label for each in track_table.tracks.values())]
            with suppress(MaskletError):  # a new class
                known = find_class(label, classes)
                if known.casefold() == label.casefold():  # "Dog" is "dog", but "sedan" need not be "car"
                    name = known
            return Correction(_NO_STEP, "relabel", index(track), label=name)

        self._add(correction)

    def delete(self, track: int) -> None:
        """Leave a track out of everything that reads the result.

        Args:
            track: The track's id.

        Raises:
            MaskletError: If the id is unknown.
        """
        self._add(lambda _, __: Correction(_NO_STEP, "delete", index(track)))

    def undo(self, step: int | None = None) -> None:
        """Take back a correction.

        Args:
            step: The `step` of one of `corrections`. By default, that of the last.

        Raises:
            MaskletError: If there is no such correction, or a later one depends on it.
        """
        with self._locked_store() as store:
            corrections = store.corrections()
            matching = [each for each in corrections if step is None or each.step == step]
            if not matching:
                raise MaskletError("there is no such correction to undo")
            undone = matching[-1]
            if dependent := _dependent_correction(undone, corrections, store.track_table(corrected=False)):
                raise MaskletError(f"a later correction rests on that one: first undo “{dependent}”")
            result_folder.drop_tables(self.folder)
            store.remove_correction(undone.step)

    @file_errors_explained()
    def write_tables(self) -> None:
        """Write the CSV files that are missing. Every correction deletes the outdated ones."""
        with result_folder.locked(self.folder):
            result_folder.write_tables(self.folder, self.tracks)

    def _add(self, make: Callable[[Store, TrackTable], Correction]) -> Correction:
        """Make a correction from the current tracks, check it by applying it, and save it."""
        with self._locked_store() as store:
            track_table = store.track_table()
            correction = make(store, track_table)
            track_table.apply(correction)
            result_folder.drop_tables(self.folder)  # first, so that a stale one never outlives a crash
            store.add_correction(correction)
        return correction

    @contextmanager
    def _locked_store(self) -> Iterator[Store]:
        """Lock the result for a change, and afterwards write the CSV files unless that is deferred."""
        with file_errors_explained(), result_folder.locked(self.folder):
            yield self._current_store()
        if self._writes_tables:
            self.write_tables()

    def _current_store(self) -> Store:
        self._store = self._store.refreshed()
        return self._store


def _dependent_correction(
    undone: Correction, corrections: list[Correction], track_table: TrackTable
) -> Correction | None:
    """Return a correction that would fail without `undone`, or reach other frames than the user meant.

    `track_table` holds the uncorrected tracks, and the other corrections are replayed on it.
    """
    reshaped = {undone.track, undone.other} if undone.kind in ("merge", "split") else set()
    for correction in reversed(corrections):
        if correction.step > undone.step and reshaped & {correction.track, correction.other}:
            return correction
    for correction in (each for each in corrections if each != undone):
        try:
            track_table.apply(correction)
        except MaskletError:
            return correction
    return None
