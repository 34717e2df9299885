import numpy as np
import pytest
from timm.data import ImageNetInfo

from masklet import MaskletError
from masklet.vocabulary import VOCABULARIES, Vocabulary, find_class, match_classes
from masklet.vocabulary.concepts import IMAGENET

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
    assert [len(set(classes)) for classes in VOCABULARIES.values()] == [80, 40, 40, 25]
    assert len(IMAGENET["dog"]) == 118


def test_youtube_vis_2019_is_in_its_files_order(data):
    import masklet

    tracks = masklet.load_all(data / "crossings/instances.json")["crossing-1"]
    assert tracks.classes == VOCABULARIES["ytvis2019"]


def test_a_detector_with_other_labels_brings_its_own_vocabulary():
    assert Vocabulary(None, ["N/A", "rat", "person"]).classes == ("rat", "person")
    assert Vocabulary(None, ["N/A", "sofa", "person"]).classes == COCO


def test_an_unknown_class_gets_a_suggestion():
    with pytest.raises(MaskletError, match="unknown class 'persons'; did you mean person"):
        find_class("persons", COCO)
