"""Each network on a GPU, as `run` uses it there, against the same weights in float32 on the CPU."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

import masklet
from benchmarks import common
from masklet import models
from masklet.models.runtime import backends
from masklet.structures.images import RgbImage
from masklet.structures.masks import Mask
from masklet.video import read_frames

Scenes = Sequence[tuple[RgbImage, Sequence[Mask]]]
Work = Callable[[Scenes], list[Any]]
DEFAULTS = masklet.Settings()


def boxes(masks: Sequence[Mask]) -> np.ndarray:
    return np.array([mask.box for mask in masks], np.float32)


def detector(device: str) -> Work:
    detect = models.Detector(DEFAULTS.detector, 448, device)
    return lambda scenes: [found[found.confidences > 0.5].boxes for found in detect([p for p, _ in scenes])]


def segmenter(device: str) -> Work:
    sam = models.Segmenter(DEFAULTS.segmenter, [(512, 512)], device)
    return lambda scenes: [
        readings[0][0] for p, masks in scenes for readings in sam.look(p, boxes(masks)).masks(boxes(masks))
    ]


def memory(device: str) -> Work:
    sam = models.Memory(DEFAULTS.segmenter, 448, 3, device)

    def recall(image: RgbImage, masks: Sequence[Mask]) -> Mask:
        first = sam.look(image, boxes(masks))
        moved = sam.look(np.roll(image, 8, 1), boxes(masks))
        return moved.mask(moved.recall(first.memorise(first.prompt(boxes(masks)[0])[0]), []))

    return lambda scenes: [recall(*scene) for scene in scenes]


def classifier(device: str) -> Work:
    classify = models.Classifier(DEFAULTS.classifier, device)
    return lambda scenes: [classify(image, mask) for image, masks in scenes for mask in masks]


def reid(device: str) -> Work:
    embed = models.Embedder(DEFAULTS.reid, device)
    return lambda scenes: [embed(image, mask) for image, masks in scenes for mask in masks]


def furthest_corner(found: np.ndarray, wanted: np.ndarray) -> float:
    return np.abs(found[:, None] - wanted).max(2).min(0).max()


NETWORKS = {
    detector: ("pixels that a box's edge moves", furthest_corner),
    segmenter: ("1 − IoU of a mask", lambda a, b: 1 - a.iou(b)),
    memory: ("1 − IoU of a mask", lambda a, b: 1 - a.iou(b)),
    classifier: ("change of a probability", lambda a, b: np.abs(a - b).max()),
    reid: ("1 − cosine", lambda a, b: 1 - a @ b),
}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--networks", nargs="+", choices=[each.__name__ for each in NETWORKS])
    options = parser.parse_args()
    print(common.processor(options.device), end="\n\n")
    truth = masklet.load(options.data / "crossings/truth/crossing-1")
    images = read_frames(replace(truth.video, source=common.videos(options.data, "crossings")["crossing-1"]))
    frames = zip(images, truth.frames(), strict=True)
    scenes = [(image, [mask.decode() for mask in frame.masks]) for image, frame in frames][::9]
    rows = []
    for load, (name, difference) in NETWORKS.items():
        if options.networks and load.__name__ not in options.networks:
            continue
        with mock.patch.object(
            backends, "compiled_graph", lambda c, source, _: backends.torch_graph(c, source, "cpu")
        ):
            wanted = load("cpu")(scenes)
        work = load(options.device)
        differences = [difference(*pair) for pair in zip(work(scenes), wanted, strict=True)]
        start = time.perf_counter()
        for _ in range(5):
            work(scenes)
        milliseconds = 1000 * (time.perf_counter() - start) / (5 * len(scenes))
        rows.append(
            (load.__name__, milliseconds, name, f"{np.median(differences):.2g}", f"{max(differences):.2g}")
        )
    common.print_table(("Network", "ms a frame", "Difference", "Median", "Largest"), rows)


if __name__ == "__main__":
    main()
