"""Mapping several datasets into one vocabulary, and that onto a detector's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from masklet.errors import MaskletError
from masklet.structures.tracks import NO_CLASS
from masklet.training.data.datasets import Dataset, choose_classes
from masklet.vocabulary import COMPUTER_MOUSE, concept, find_class, match_classes


def remap_classes(
    datasets: Sequence[Dataset], rename: Mapping[str, str], ignore: Sequence[str]
) -> list[Dataset]:
    """Rename classes, which merges those that get one name, and turn others into ignore regions."""
    declared = list(dict.fromkeys(label for data in datasets for label in data.declared_labels))
    names = {concept(find_class(old, declared)): new.strip() for old, new in rename.items()}
    ignored = {concept(find_class(name, declared)) for name in ignore}
    return [
        data.relabelled(lambda label: None if concept(label) in ignored else names.get(concept(label), label))
        for data in datasets
    ]


def disambiguate_mouse(datasets: Sequence[Dataset], known: Sequence[str]) -> tuple[list[Dataset], list[str]]:
    """Rename the computer's mouse in the datasets and the `known` labels, if any dataset means the animal.

    A mouse is the computer's wherever a keyboard is listed too.
    """

    def as_computer_mouse(label: str) -> str:
        return COMPUTER_MOUSE if concept(label) == "mouse" else label

    others = {
        concept(label) for data in datasets if "keyboard" not in data.declared_labels for label in data.labels
    }
    if not others & {"mouse", COMPUTER_MOUSE} and COMPUTER_MOUSE not in known:
        return list(datasets), list(known)
    renamed = [
        data.relabelled(as_computer_mouse) if "keyboard" in data.declared_labels else data
        for data in datasets
    ]
    if "keyboard" in known and COMPUTER_MOUSE not in known:
        return renamed, list(map(as_computer_mouse, known))
    return renamed, list(known)


def drop_person_only_images(data: Dataset, classes: Sequence[str]) -> Dataset:
    """Keep only the images of Open Images that show one of the classes other than a person.

    It has so many people that they would swamp the rest. If no other class is wanted, all images are kept.
    """
    others = {
        label
        for label, name in match_classes(data.declared_labels, classes).items()
        if concept(name) != "person"
    }
    if not (data.is_open_images and others):
        return data
    return replace(data, videos=[tracks for tracks in data.videos if any(t.label in others for t in tracks)])


@dataclass(frozen=True)
class DetectorOutputs:
    """The outputs of a fine-tuned detector: all of its old ones, and one for each class that it lacked."""

    trained: tuple[str, ...]
    """The classes that it is trained on."""
    classes: tuple[str, ...]
    """The trained classes, then the others that it knows, on which it can still be validated."""
    labels: list[str]
    """The label of each output."""
    new: list[str]
    """The trained classes that it did not know."""

    @classmethod
    def plan(
        cls,
        known: Sequence[str],
        training: Sequence[Dataset],
        held_out: Sequence[Dataset],
        wanted: str | Sequence[str] | None,
    ) -> "DetectorOutputs":
        """Choose the outputs of a detector that has the `known` labels."""
        for data in (*training, *held_out):
            if data.declared_labels == [NO_CLASS]:
                raise MaskletError(
                    f"{data.path} has no classes: name its objects with `rename` {NO_CLASS}=NAME"
                )
            if not data.labels:
                raise MaskletError(f"{data.path} has no object that isn't ignored")
        chosen = choose_classes(training, wanted)
        present = {name for data in training for name in match_classes(data.labels, chosen).values()}
        trained = tuple(name for name in chosen if name in present)
        old = match_classes(trained, known)
        new = [name for name in trained if name not in old]
        others = [label for label in dict.fromkeys(known) if label not in ("N/A", *old.values())]
        return cls(trained, (*trained, *others), [*known, *new], new)

    @property
    def columns(self) -> list[int]:
        """The index of the output of each of `classes`."""
        names = match_classes(self.classes, self.labels)
        return [self.labels.index(names[name]) for name in self.classes]

    def exhaustive(self, data: Dataset, classes: Sequence[str]) -> NDArray[np.bool_]:
        """Return for each output whether the dataset labels every object of that class.

        A dataset that isn't sparse is taken to label the classes that it has objects of, and to show no new
        class unlabelled.
        """
        labelled = {*match_classes(data.labels, classes).values(), *self.new} if not data.sparse else set()
        columns = [
            column for name, column in zip(self.classes, self.columns, strict=True) if name in labelled
        ]
        return np.isin(np.arange(len(self.labels)), columns)
