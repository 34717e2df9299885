"""Compare each network on a GPU, as `run` uses it there, with the same weights in float32 on the CPU."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import masklet
from benchmarks import common
from masklet.config import PRESETS
from masklet.models import ImageNetClassifier, ReidEmbedder, Sam2, TransformersDetector
from masklet.models.candidates import mask_boxes
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_centre
from masklet.structures.images import RgbImage, network_shape
from masklet.structures.masks import Mask
from masklet.video import read_frames

REPEATS = 5

Samples = Sequence[tuple[RgbImage, Sequence[Mask]]]
"""Frames, each with its ground-truth masks."""
Inference = Callable[[Samples], list[Any]]


def load_detector(device: str) -> Inference:
    detector = TransformersDetector(device=device)

    def infer(samples: Samples) -> list[FloatArray]:
        batch = detector.detect_batch([image for image, _ in samples])
        return [detections.boxes[detections.confidences > 0.5] for detections in batch]

    return infer


def load_segmenter(device: str) -> Inference:
    sam = Sam2(size=512, device=device)

    def segment(image: RgbImage, boxes: FloatArray) -> list[Mask]:
        return [candidates[0].mask for candidates in sam.encode(image, boxes).segment(boxes)]

    return lambda samples: [mask for image, masks in samples for mask in segment(image, mask_boxes(masks))]


def load_memory(device: str) -> Inference:
    sam = Sam2(device=device)

    def recall(image: RgbImage, boxes: FloatArray) -> Mask:
        """Prompt for the first box, and find its object again in a shifted copy of the image."""
        whole, shape = (0, 0, image.shape[1], image.shape[0]), network_shape(*image.shape[:2], 320)
        (prompted,), (shifted,) = (
            sam.encode_regions(each, [whole], [shape]) for each in (image, np.roll(image, 8, axis=1))
        )
        memory = prompted.memorize(prompted.decode(boxes[0])[0])
        recalled = shifted.attend([memory] * PRESETS["balanced"].num_memories, box_centre(boxes[0]))
        return recalled.decode(None)[0].to_mask(image.shape[:2])

    return lambda samples: [recall(image, mask_boxes(masks)) for image, masks in samples]


def load_classifier(device: str) -> Inference:
    classify = ImageNetClassifier(device=device)
    return lambda samples: [classify(image, mask) for image, masks in samples for mask in masks]


def load_reid(device: str) -> Inference:
    embed = ReidEmbedder(device=device)
    return lambda samples: [embed(image, mask) for image, masks in samples for mask in masks]


def largest_edge_shift(boxes: FloatArray, reference: FloatArray) -> float:
    """Return the most pixels by which an edge of a reference box differs from that of its nearest box."""
    return np.abs(boxes[:, None] - reference).max(axis=2).min(axis=0).max()


class Comparison(NamedTuple):
    """How to run a network, and how to measure the difference between two of its outputs."""

    load: Callable[[str], Inference]
    description: str
    difference: Callable[[Any, Any], float]


NETWORKS = {
    "detector": Comparison(load_detector, "pixels that a box's edge moves", largest_edge_shift),
    "segmenter": Comparison(load_segmenter, "1 − IoU of a mask", lambda a, b: 1 - a.iou(b)),
    "memory": Comparison(load_memory, "1 − IoU of a mask", lambda a, b: 1 - a.iou(b)),
    "classifier": Comparison(load_classifier, "change of a probability", lambda a, b: np.abs(a - b).max()),
    "reid": Comparison(load_reid, "1 − cosine", lambda a, b: 1 - a @ b),
}


def outputs_on_cpu(network: str, samples: Samples) -> list[Any]:
    return NETWORKS[network].load("cpu")(samples)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options = parser.parse_args()
    print(common.processor(options.device), end="\n\n")
    truth = masklet.load(options.data / "crossings/truth/crossing-1")
    images = read_frames(replace(truth.video, source=common.videos(options.data, "crossings")["crossing-1"]))
    frames = zip(images, truth.frames(), strict=True)
    samples = [(image, [mask.decode() for mask in frame.masks]) for image, frame in frames][::9]
    with common.worker(environment={"MASKLET_BACKEND": "torch"}) as worker:  # which runs a CPU in float32
        references = {
            name: worker.submit(outputs_on_cpu, name, samples).result() for name in options.networks
        }
    rows = []
    for name, reference in references.items():
        load, description, difference = NETWORKS[name]
        infer = load(options.device)
        differences = [difference(*pair) for pair in zip(infer(samples), reference, strict=True)]
        start = time.perf_counter()
        for _ in range(REPEATS):
            infer(samples)
        milliseconds = 1000 * (time.perf_counter() - start) / (REPEATS * len(samples))
        rows.append(
            (name, milliseconds, description, f"{np.median(differences):.2g}", f"{max(differences):.2g}")
        )
    common.print_table(("Network", "ms a frame", "Difference", "Median", "Largest"), rows)


if __name__ == "__main__":
    main()
