"""Mapping several data sets into one vocabulary, and that onto a detector's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from masklet.errors import MaskletError
from masklet.structures.tracks import NO_CLASS
from masklet.training.data.datasets import DataSet, choose_classes
from masklet.vocabulary import COMPUTER_MOUSE, concept, find_class, match_classes


def remapped(sets: Sequence[DataSet], rename: Mapping[str, str], ignore: Sequence[str]) -> list[DataSet]:
    """With classes under other names, which merges those that get the same, and others as ignore regions."""
    listed = list(dict.fromkeys(label for data in sets for label in data.listed))
    names = {concept(find_class(old, listed)): new.strip() for old, new in rename.items()}
    ignored = {concept(find_class(name, listed)) for name in ignore}
    return [
        data.relabelled(lambda label: None if concept(label) in ignored else names.get(concept(label), label))
        for data in sets
    ]


def with_two_mice(sets: Sequence[DataSet], known: Sequence[str]) -> tuple[list[DataSet], list[str]]:
    """Beside a keyboard, a mouse is the computer's. If any set means the animal, those get another name."""

    def apart(label: str) -> str:
        return COMPUTER_MOUSE if concept(label) == "mouse" else label

    others = {concept(label) for data in sets if "keyboard" not in data.listed for label in data.labels}
    if not others & {"mouse", COMPUTER_MOUSE} and COMPUTER_MOUSE not in known:
        return list(sets), list(known)
    renamed = [data.relabelled(apart) if "keyboard" in data.listed else data for data in sets]
    return renamed, list(map(apart, known) if "keyboard" in known and COMPUTER_MOUSE not in known else known)


def thinned(data: DataSet, classes: Sequence[str]) -> DataSet:
    """Open Images has so many people that a picture must show another of the classes, if there is one."""
    others = {
        label for label, name in match_classes(data.listed, classes).items() if concept(name) != "person"
    }
    if not (data.is_open_images and others):
        return data
    return replace(data, videos=[tracks for tracks in data.videos if any(t.label in others for t in tracks)])


@dataclass(frozen=True)
class Outputs:
    """A detector keeps all of its outputs, and gains one for each class that it lacks."""

    taught: tuple[str, ...]
    classes: tuple[str, ...]
    """Those that are taught, then the others that it knows, on which it can still be measured."""
    labels: list[str]
    new: list[str]

    @classmethod
    def plan(
        cls,
        known: Sequence[str],
        learned: Sequence[DataSet],
        held_out: Sequence[DataSet],
        wanted: str | Sequence[str] | None,
    ) -> "Outputs":
        for data in (*learned, *held_out):
            if data.listed == [NO_CLASS]:
                raise MaskletError(
                    f"{data.path} has no classes: name its objects with `rename` {NO_CLASS}=NAME"
                )
            if not data.labels:
                raise MaskletError(f"{data.path} has no object that isn't ignored")
        chosen = choose_classes(learned, wanted)
        present = {name for data in learned for name in match_classes(data.labels, chosen).values()}
        taught = tuple(name for name in chosen if name in present)
        old = match_classes(taught, known)
        new = [name for name in taught if name not in old]
        others = [label for label in dict.fromkeys(known) if label not in ("N/A", *old.values())]
        return cls(taught, (*taught, *others), [*known, *new], new)

    @property
    def columns(self) -> list[int]:
        """For each class, its output."""
        names = match_classes(self.classes, self.labels)
        return [self.labels.index(names[name]) for name in self.classes]

    def complete(self, data: DataSet, classes: Sequence[str]) -> NDArray[np.bool_]:
        """For each output, whether all such objects in the set's pictures are labelled.

        A set is taken to label the classes that it has objects of, and to show no new class unlabelled.
        """
        labelled = {*match_classes(data.labels, classes).values(), *self.new} if not data.sparse else set()
        columns = [
            column for name, column in zip(self.classes, self.columns, strict=True) if name in labelled
        ]
        return np.isin(np.arange(len(self.labels)), columns)
