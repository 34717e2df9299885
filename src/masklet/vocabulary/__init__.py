"""Classify a track: map the detector's and the classifier's scores to the classes that the user chose."""

from collections.abc import Collection, Sequence

import numpy as np

from masklet.errors import unknown_name_error
from masklet.structures.arrays import FloatArray
from masklet.vocabulary.classes import COCO, COCO_AND_ANIMALS, COCO_UNUSED, MORE_ANIMALS, VOCABULARIES
from masklet.vocabulary.concepts import (
    ALTERNATIVES,
    ANIMAL_STAND_INS,
    BIRDS,
    IMAGENET,
    PARENTS,
    SHAPE_STAND_INS,
    SWIMMERS_AND_FLIERS,
    concept,
)

__all__ = [
    "COMPUTER_MOUSE",
    "VOCABULARIES",
    "Vocabulary",
    "concept",
    "find_class",
    "match_classes",
    "parse_class_names",
]

COMPUTER_MOUSE = "computer mouse"
"""In a list of classes that has this one, a plain "mouse" is the animal."""

# The probability that the classifier must give an alternative class to tie with the detector's own label.
_DETECTOR_PRIOR = 0.1
_UNVERIFIABLE_DETECTOR_PRIOR = 0.3  # for a class such as person, which the classifier cannot confirm
_SURE_PROBABILITY = 0.8  # the classifier's, over a track, for an animal that COCO lacks to be its label


def match_classes(labels: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """Map each label to the class of the same name, or else of the same concept, such as sedan to car.

    Labels that match no class are left out.
    """
    class_by_concept = {concept(name): name for name in reversed(classes)}
    all_names = {*labels, *classes}
    # COCO, known by its keyboard, means the computer's mouse. YouTube-VIS, known by its panda, the animal.
    one_has_keyboard = ("keyboard" in labels) != ("keyboard" in classes)
    if one_has_keyboard and "giant_panda" in all_names and COMPUTER_MOUSE not in all_names:
        if "keyboard" in labels and "mouse" in classes:
            class_by_concept.setdefault("rodent", "mouse")
        labels = [label for label in labels if label != "mouse"]
    found = {label: label if label in classes else class_by_concept.get(concept(label)) for label in labels}
    return {label: name for label, name in found.items() if name is not None}


def parse_class_names(given: str | Sequence[str] | None) -> list[str]:
    """Return the names that a user gave for `classes`, as a list or with commas, without blank ones."""
    names = given.split(",") if isinstance(given, str) else given
    return [name for name in names or () if name.strip()]


def find_class(name: str, classes: Sequence[str]) -> str:
    """Return the class that a user means by `name`, whatever its case and underscores, or raise an error."""
    if not (matches := [label for label in classes if concept(label) == concept(name)]):
        raise unknown_name_error("class", name, classes)
    return name.strip() if name.strip() in matches else matches[0]


def _concepts(labels: Sequence[str]) -> list[str]:
    """Return each label's concept. Beside a "computer mouse", a plain "mouse" is a rodent."""
    two_mice = {"mouse": "rodent", COMPUTER_MOUSE: "mouse"} if COMPUTER_MOUSE in labels else {}
    return [two_mice.get(concept(label), concept(label)) for label in labels]


class Vocabulary:
    """A vocabulary is a list of classes, with the maps to it from a detector's labels and from ImageNet.

    With no `name`, a detector of all of COCO's classes gets those and the animals that COCO lacks, one of
    only some gets COCO's, and one that goes beyond COCO's gets its own labels. With `own` the classes are
    always the detector's. In the methods, `detected` holds a score for each of the detector's labels and
    `classified` one for each class, as `from_imagenet` gives them.
    """

    def __init__(self, name: str | None, detector_labels: Sequence[str], own: bool = False) -> None:
        if name is not None and name not in VOCABULARIES:
            raise unknown_name_error("vocabulary", name, VOCABULARIES)
        labels = _concepts(detector_labels)
        self.name = name or (COCO_AND_ANIMALS if set(COCO) <= set(labels) else "coco")
        self.classes = VOCABULARIES[self.name]
        beyond_coco = not set(labels) <= set(map(concept, COCO + COCO_UNUSED))
        own = own or (name is None and beyond_coco)
        if own:
            self.name = "detector"
            self.classes = tuple(dict.fromkeys(label for label in detector_labels if label != "N/A"))
        self._columns = {meaning: column for column, meaning in enumerate(_concepts(self.classes))}
        if name in ("ytvis2019", "ytvis2021"):  # their mouse is the animal, and COCO's the computer's
            self._columns["rodent"] = self._columns.pop("mouse")

        self._imagenet = np.zeros((1000, len(self.classes)), np.float32)
        for meaning, indices in IMAGENET.items():
            if (column := self._column(meaning)) is not None:
                self._imagenet[list(indices), column] = 1
        if name is None and self.name == "coco":  # a detector of some of COCO's classes is given no others
            self._imagenet *= np.isin(
                range(len(self.classes)), [self._columns.get(each, -1) for each in labels]
            )
        self._classifiable = self._imagenet.sum(0) > 0

        # For each animal that only the classifier can name: the classes that it may replace.
        self._stand_ins: dict[int, list[int]] = {}
        for animal in map(concept, MORE_ANIMALS if self.name == COCO_AND_ANIMALS else ()):
            if animal not in labels:
                stand_ins = ANIMAL_STAND_INS + (SHAPE_STAND_INS if animal in SWIMMERS_AND_FLIERS else ())
                self._stand_ins[self._columns[animal]] = [self._columns[each] for each in stand_ins]

        # For each label: the classes that it may stand for, their priors, and the prior that it is none.
        self._candidates = np.zeros((len(labels), len(self.classes)), np.float32)
        self._priors = np.zeros_like(self._candidates)
        self._no_class_priors = np.full(len(labels), _DETECTOR_PRIOR, np.float32)
        # The detector's own labels match by spelling, so that synonyms such as car and sedan stay apart.
        exact = {label: column for column, label in enumerate(self.classes)} if own else {}
        for row, (label, spelling) in enumerate(zip(labels, detector_labels, strict=True)):
            self._add_label(row, label, exact.get(spelling, self._column(label)), set(labels))

    def _column(self, meaning: str | None) -> int | None:
        """Return the index of a concept's class, or else of its nearest ancestor's, or None."""
        while meaning is not None and meaning not in self._columns:
            meaning = PARENTS.get(meaning)
        return None if meaning is None else self._columns[meaning]

    def _add_label(self, row: int, label: str, column: int | None, detector_concepts: set[str]) -> None:
        """Fill in one detector label's candidates and priors. `column` is its own class, if it has one."""
        alternatives = [
            name
            for name in ALTERNATIVES.get(label, ())
            if name in self._columns
            and name not in detector_concepts
            and self._columns[name] not in self._stand_ins
        ]
        self._candidates[row, [self._columns[name] for name in alternatives]] = 1
        if column is not None:
            self._candidates[row, column] = 1
            self._no_class_priors[row] = 0
            self._priors[row, column] = (
                _DETECTOR_PRIOR if self._classifiable[column] else _UNVERIFIABLE_DETECTOR_PRIOR
            )
        elif birds := [self._columns[name] for name in alternatives if name in BIRDS]:
            self._priors[row, birds] = _DETECTOR_PRIOR / len(birds)

    def is_settled(self, detected: FloatArray) -> bool:
        """Return whether the detector's scores decide the class, whatever the classifier would say.

        That is so if it is sure of a class that ImageNet lacks and that gives way to no other: a person.
        """
        columns = np.flatnonzero(self._candidates[detected.argmax()]).tolist()
        return bool(
            detected.max() > 0.5
            and len(columns) == 1
            and not self._classifiable[columns[0]]
            and not any(columns[0] in each for each in self._stand_ins.values())
        )

    def from_imagenet(self, probabilities: FloatArray) -> FloatArray:
        """Sum the classifier's 1,000 probabilities into the classes that they belong to."""
        return probabilities @ self._imagenet

    def from_detector(self, detected: FloatArray, classified: FloatArray) -> FloatArray:
        """Share each label's score among its candidate classes, in proportion to the classifier's scores."""
        weights = self._candidates * classified + self._priors
        return detected @ (weights / (weights.sum(1) + self._no_class_priors)[:, None])

    def fuse(
        self,
        detected: FloatArray,
        classified: FloatArray,
        classifier_weight: float = 0.5,
        wanted: Collection[str] | None = None,
    ) -> FloatArray:
        """Return each class's score: the networks' weighted mean, or the detector's if ImageNet lacks it.

        In `coco+animals`, an animal that the detector lacks scores 0 unless the classifier is sure of it and
        the best other class is one that stands in for it. It then takes the detector's scores of all such
        classes. It must also be among the `wanted` classes, so that asking for dogs alone never loses one.
        """
        weight = classifier_weight * self._classifiable.astype(np.float32)
        by_detector = self.from_detector(detected, classified)
        fused = (1 - weight) * by_detector + weight * classified
        fused[list(self._stand_ins)] = 0
        animal = max(self._stand_ins, key=classified.__getitem__, default=None)
        if (
            animal is not None
            and classified[animal] >= _SURE_PROBABILITY
            and fused.argmax() in self._stand_ins[animal]
            and (wanted is None or self.classes[animal] in wanted)
        ):
            stand_ins = self._stand_ins[animal]
            fused[stand_ins] = (weight * classified)[stand_ins]
            fused[animal] = (1 - weight[animal]) * by_detector[stand_ins].sum() + weight[animal] * classified[
                animal
            ]
        return fused

    def membership(self, detected: FloatArray, classified: FloatArray) -> float:
        """Return the probability that an object is of any of these classes, by the more confident network."""
        by_detector = self.from_detector(detected, classified).sum() / max(detected.sum(), 1e-9)
        return float(min(max(by_detector, classified.max()), 1))
