import json

import numpy as np
import pytest
from timm.data import ImageNetInfo

import masklet
from masklet import MaskletError
from masklet.vocabulary import VOCABULARIES, Vocabulary, concept, find_class, match_classes
from masklet.vocabulary.concepts import IMAGENET
from tests import toys
from tests.scenes import walk

COCO = VOCABULARIES["coco"]
NAMES = [name.split(",")[0] for name in ImageNetInfo().label_descriptions()]


def scores(vocabulary, detected, classified):
    vocabulary = Vocabulary(vocabulary, COCO)
    detector = np.array([detected.get(label, 0) for label in COCO])
    classifier = vocabulary.from_imagenet(np.array([classified.get(name, 0) for name in NAMES]))
    fused = dict(zip(vocabulary.classes, vocabulary.fuse(detector, classifier), strict=True))
    return fused, vocabulary.membership(detector, classifier)


@pytest.mark.parametrize(
    ("vocabulary", "detected", "classified", "label"),
    [
        ("ytvis2019", "bird", "drake", "duck"),
        ("ytvis2019", "dog", "red fox", "fox"),
        ("ytvis2019", "bear", "giant panda", "giant_panda"),
        ("ytvis2019", "dog", "beagle", "dog"),
        ("ytvis2019", "person", "gorilla", "ape"),
        ("ytvis2019", "person", "beagle", "person"),
        ("ytvis2019", "kite", "hammerhead", "shark"),
        ("ytvis2019", "cat", "hamster", "mouse"),
        ("ytvis2021", "person", "gorilla", "monkey"),
        ("ytvis2021", "bird", "bald eagle", "bird"),
        ("ytvis2021", "frisbee", "plate", "flying_disc"),
        ("ovis", "bird", "drake", "Poultry"),
        ("ovis", "bus", "trolleybus", "Vehical"),
        ("coco", "bird", "drake", "bird"),
    ],
)
def test_the_classifier_names_what_the_detector_cannot(vocabulary, detected, classified, label):
    fused, membership = scores(vocabulary, {detected: 0.95}, {classified: 0.7})
    assert max(fused, key=fused.get) == label
    assert membership >= 0.7


def test_scores_are_the_mean_of_both_networks_or_the_detectors_alone():
    fused, _ = scores("coco", {"dog": 0.6, "person": 0.3}, {"beagle": 0.5, "pug": 0.3, "tabby": 0.1})
    assert (fused["dog"], fused["cat"], fused["person"]) == pytest.approx((0.7, 0.05, 0.3))


def test_a_computer_mouse_and_a_bench_are_not_in_youtube_vis():
    for name, imagenet in (("mouse", "mouse"), ("bench", "park bench")):
        fused, membership = scores("ytvis2019", {name: 1}, {imagenet: 1})
        assert max(fused.values()) == membership == 0
    shared = match_classes(COCO, VOCABULARIES["ytvis2019"])
    assert len(shared) == 19
    assert (shared["car"], shared["motorcycle"]) == ("sedan", "motorbike")


def test_the_vocabularies_have_their_published_sizes():
    assert [len(set(classes)) for classes in VOCABULARIES.values()] == [80, 40, 40, 25, 130]
    assert len(IMAGENET["dog"]) == 118


def test_youtube_vis_2019_is_in_its_files_order(data):
    tracks = masklet.load_all(data / "crossings/instances.json")["crossing-1"]
    assert tracks.classes == VOCABULARIES["ytvis2019"]


def test_a_detector_with_other_labels_brings_its_own_vocabulary():
    assert Vocabulary(None, ["N/A", "rat", "person"]).classes == ("rat", "person")
    assert Vocabulary(None, ["N/A", "sofa", "person"]).classes == COCO


def test_an_unknown_class_gets_a_suggestion():
    with pytest.raises(MaskletError, match="unknown class 'persons'; did you mean person"):
        find_class("persons", COCO)


@pytest.mark.parametrize(
    ("detected", "classified", "label"),
    [
        ({"dog": 0.99}, {"red fox": 0.5, "kit fox": 0.4}, "fox"),
        ({"dog": 0.4, "sheep": 0.3, "person": 0.1}, {"wallaby": 0.85}, "kangaroo"),
        ({"bird": 0.99}, {"goldfish": 0.9}, "fish"),
        ({"kite": 0.99}, {"stingray": 0.9}, "fish"),
        ({"cat": 0.99}, {"hamster": 0.9}, "rodent"),
    ],
)
def test_the_default_names_an_animal_that_the_classifier_is_sure_of(detected, classified, label):
    fused, membership = scores(None, detected, classified)
    assert (max(fused, key=fused.get), membership) == (label, pytest.approx(1))
    assert fused[label] > 0.7
    assert label not in scores("coco", detected, classified)[0]


@pytest.mark.parametrize(
    ("detected", "classified"),
    [
        ({"dog": 0.99}, {"timber wolf": 0.7, "Siberian husky": 0.1}),
        ({"dog": 0.99}, {"dingo": 0.99}),
        ({"cow": 0.6}, {"hog": 0.4, "hartebeest": 0.3, "llama": 0.3}),
        ({"bird": 0.99}, {"drake": 0.99}),
        ({"person": 0.99}, {"chimpanzee": 1}),
        ({"person": 0.45, "dog": 0.55}, {"macaque": 1}),
        ({"mouse": 0.99}, {"hamster": 0.99}),
        ({"kite": 0.99}, {"red fox": 0.99}),
        ({"elephant": 0.9}, {"hippopotamus": 0.94}),  # a rhinoceros
    ],
)
def test_otherwise_the_default_scores_as_coco_does(detected, classified):
    fused, _ = scores(None, detected, classified)
    assert fused == pytest.approx(dict.fromkeys(fused, 0) | scores("coco", detected, classified)[0])


def test_every_further_animal_has_imagenet_classes_and_a_name_of_its_own():
    classes = Vocabulary(None, COCO).classes
    assert classes[:80] == COCO
    assert len(set(map(concept, classes))) == len(classes)
    assert all(max(IMAGENET[concept(name)]) < NAMES.index("abacus") for name in classes[80:])


def test_the_further_animals_match_those_of_youtube_vis():
    shared = match_classes(VOCABULARIES["coco+animals"], VOCABULARIES["ytvis2019"])
    names = [shared.get(label) for label in ("fox", "giant panda", "seal", "rodent", "mouse")]
    assert names == ["fox", "giant_panda", "earless_seal", "mouse", None]


def test_a_fox_is_a_dog_only_to_coco_or_to_one_who_asks_for_dogs_alone(tmp_path):
    class Detector(toys.Detector):
        labels = COCO

        def __call__(self, image):
            found = super().__call__(image)
            ids = [COCO.index("dog")] * len(found)
            return masklet.Detections.from_class_ids(found.boxes, found.confidences, ids, len(COCO))

    class Classifier(toys.Classifier):
        def __call__(self, image, mask):
            return np.float32([name == "red fox" for name in NAMES])

    def run(**options):
        return toys.run(
            walk("red", range(20, 50, 5)), detector=Detector(), classifier=Classifier(), **options
        )

    options = [
        {},
        {"classes": ["fox"]},
        {"classes": ["dog", "fox"]},
        {"classes": ["dog"]},
        {"vocabulary": "coco"},
    ]
    assert [track.label for each in options for track in run(**each)] == ["fox"] * 3 + ["dog"] * 2
    masklet.export(run(), tmp_path / "set.json", "coco")
    document = json.loads((tmp_path / "set.json").read_bytes())
    names = {category["id"]: category["name"] for category in document["categories"]}
    assert tuple(names[id] for id in range(1, 81)) == COCO
    assert {names[annotation["category_id"]] for annotation in document["annotations"]} == {"fox"}
