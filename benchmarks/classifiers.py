"""Measure ImageNet classifiers' accuracy on COCO's ground-truth objects of the classes that ImageNet has."""

import time

import numpy as np

import masklet
from benchmarks import common
from masklet.models import ImageNetClassifier
from masklet.settings import DEFAULT_CLASSIFIER
from masklet.video.folders import read_images
from masklet.vocabulary import VOCABULARIES, Vocabulary


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--models", nargs="+", default=[DEFAULT_CLASSIFIER, "google/vit-base-patch16-224"])
    options = parser.parse_args()
    vocabulary = Vocabulary("coco", VOCABULARIES["coco"])
    known = np.array(vocabulary.classes)[vocabulary.from_imagenet(np.ones(1000)) > 0]
    objects = []
    for part in ("train2017", "val2017"):
        for tracks in masklet.load_all(options.data / f"coco/annotations/instances_{part}.json").values():
            (frame,) = tracks.frames()
            (file_name,) = tracks.video.frame_names or ()
            (image,) = read_images([options.data / "coco" / part / file_name])
            pairs = zip(frame.tracks, frame.masks, strict=True)
            objects += [(t.label, image, m.decode()) for t, m in pairs if t.label in known and m.area > 32**2]
    rows = []
    for name in options.models:
        classifier = ImageNetClassifier(name, "cpu")
        start = time.perf_counter()
        predicted = [vocabulary.from_imagenet(classifier(image, mask)).argmax() for _, image, mask in objects]
        milliseconds = 1000 * (time.perf_counter() - start) / len(objects)
        accuracy = np.mean(np.array(vocabulary.classes)[predicted] == [label for label, _, _ in objects])
        rows.append((name, 100 * accuracy, round(milliseconds)))
    print(f"{common.processor()}; {len(objects)} objects\n")
    common.print_table(("Classifier", "Accuracy (%)", "ms a crop"), rows)


if __name__ == "__main__":
    main()
