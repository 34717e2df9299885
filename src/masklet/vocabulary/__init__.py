"""Naming a track: from the detector's and the classifier's scores to the classes that the user chose."""

from collections.abc import Sequence

import numpy as np

from masklet.errors import unknown_name_error
from masklet.structures.arrays import FloatArray
from masklet.vocabulary.classes import COCO, COCO_UNUSED, VOCABULARIES
from masklet.vocabulary.concepts import BIRDS, IMAGENET, KINDS, WITHIN, concept

__all__ = [
    "COMPUTER_MOUSE",
    "VOCABULARIES",
    "Vocabulary",
    "class_names",
    "concept",
    "find_class",
    "translation",
]

COMPUTER_MOUSE = "computer mouse"
"""In a list that has this, a plain mouse is the animal."""

# The classifier's probability for another kind that it takes to tie with the detector's own word.
_TRUST = 0.1
_TRUST_UNCHECKED = 0.3  # for a class such as person, which the classifier cannot confirm


def translation(labels: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """For each label that has one, the class of that name or else of that meaning: car for sedan."""
    meanings = {concept(name): name for name in reversed(classes)}
    both = {*labels, *classes}
    if (
        ("keyboard" in labels) != ("keyboard" in classes)
        and "giant_panda" in both
        and COMPUTER_MOUSE not in both
    ):
        labels = [label for label in labels if label != "mouse"]  # the computer's is not the animal
    found = {label: label if label in classes else meanings.get(concept(label)) for label in labels}
    return {label: name for label, name in found.items() if name is not None}


def class_names(given: str | Sequence[str] | None) -> list[str]:
    """What a user gave for `classes`, as a list or with commas, less any blanks."""
    return [name for name in (given.split(",") if isinstance(given, str) else given or ()) if name.strip()]


def find_class(name: str, classes: Sequence[str]) -> str:
    """The class that a user means by `name`, whatever its case and underscores."""
    if not (alike := [label for label in classes if concept(label) == concept(name)]):
        raise unknown_name_error("class", name, classes)
    return name.strip() if name.strip() in alike else alike[0]


def _meanings(labels: Sequence[str]) -> list[str]:
    two_mice = {"mouse": "rodent", COMPUTER_MOUSE: "mouse"} if COMPUTER_MOUSE in labels else {}
    return [two_mice.get(concept(label), concept(label)) for label in labels]


class Vocabulary:
    """A list of classes, and how a detector with the given labels and an ImageNet classifier name them.

    With no `name` it is COCO's, or the detector's own labels if they go beyond COCO's or `own` is set.
    """

    def __init__(self, name: str | None, detector_labels: Sequence[str], own: bool = False) -> None:
        if name is not None and name not in VOCABULARIES:
            raise unknown_name_error("vocabulary", name, VOCABULARIES)
        labels = _meanings(detector_labels)
        self.name = name or "coco"
        self.classes = VOCABULARIES[self.name]
        if own := own or (name is None and not set(labels) <= set(map(concept, COCO + COCO_UNUSED))):
            self.name = "detector"
            self.classes = tuple(dict.fromkeys(label for label in detector_labels if label != "N/A"))
        self._columns = {meaning: column for column, meaning in enumerate(_meanings(self.classes))}
        if name in ("ytvis2019", "ytvis2021"):  # their mouse is the animal, and COCO's the computer's
            self._columns["rodent"] = self._columns.pop("mouse")

        self._imagenet = np.zeros((1000, len(self.classes)), np.float32)
        for meaning, indices in IMAGENET.items():
            if (column := self._column(meaning)) is not None:
                self._imagenet[list(indices), column] = 1
        self._classifiable = self._imagenet.sum(0) > 0

        # For each label: the classes that it may be, and how much is granted to each unseen.
        self._kinds = np.zeros((len(labels), len(self.classes)), np.float32)
        self._priors = np.zeros_like(self._kinds)
        self._elsewhere = np.full(len(labels), _TRUST, np.float32)
        exact = {label: column for column, label in enumerate(self.classes) if own}  # car and sedan stay two
        for row, (label, spelled) in enumerate(zip(labels, detector_labels, strict=True)):
            self._add_label(row, label, exact.get(spelled, self._column(label)), set(labels))

    def _column(self, meaning: str | None) -> int | None:
        while meaning is not None and meaning not in self._columns:
            meaning = WITHIN.get(meaning)
        return None if meaning is None else self._columns[meaning]

    def _add_label(self, row: int, label: str, own: int | None, named: set[str]) -> None:
        kinds = [kind for kind in KINDS.get(label, ()) if kind in self._columns and kind not in named]
        self._kinds[row, [self._columns[kind] for kind in kinds]] = 1
        if own is not None:
            self._kinds[row, own], self._elsewhere[row] = 1, 0
            self._priors[row, own] = _TRUST if self._classifiable[own] else _TRUST_UNCHECKED
        elif birds := [self._columns[kind] for kind in kinds if kind in BIRDS]:
            self._priors[row, birds] = _TRUST / len(birds)

    def from_imagenet(self, probabilities: FloatArray) -> FloatArray:
        """Sum the classifier's 1,000 probabilities into the classes that they belong to."""
        return probabilities @ self._imagenet

    def from_detector(self, detected: FloatArray, classified: FloatArray) -> FloatArray:
        """Share each label's score among its kinds, in proportion to the classifier's scores for them."""
        weights = self._kinds * classified + self._priors
        return detected @ (weights / (weights.sum(1) + self._elsewhere)[:, None])

    def fuse(
        self, detected: FloatArray, classified: FloatArray, classifier_weight: float = 0.5
    ) -> FloatArray:
        """Each class's score: the mean of the two networks', or the detector's where ImageNet lacks it."""
        weight = classifier_weight * self._classifiable.astype(np.float32)
        return (1 - weight) * self.from_detector(detected, classified) + weight * classified

    def membership(self, detected: FloatArray, classified: FloatArray) -> float:
        """The probability that an object is of any of these classes, by whichever network says so."""
        by_detector = self.from_detector(detected, classified).sum() / max(detected.sum(), 1e-9)
        return float(min(max(by_detector, classified.max()), 1))
