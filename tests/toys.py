"""Toy models that understand the blocks of `scenes`, so that everything else runs for real, and quickly.

The functions at the end are masklet's own, with a toy for each model that a test doesn't give.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

import masklet
from masklet import Detections, Mask, MaskCandidate, Settings
from masklet.models import MaskLogits
from masklet.settings import OPTIONS, unused_settings
from masklet.structures.boxes import box_around, box_size
from masklet.structures.images import crop
from tests.scenes import COLOURS, pixels_of

LABELS = ["person", "car", "dog", "bird"]
_CLASS_IDS = {"red": 0, "green": 0, "blue": 1, "yellow": 2}


class Detector:
    identity = "toy"
    labels = LABELS

    def __call__(self, image):
        boxes, class_ids = [], []
        for colour in COLOURS if image[1, 1, 0] > 128 else ():
            _, _, stats, _ = cv2.connectedComponentsWithStats(pixels_of(image, colour).view(np.uint8))
            for x, y, width, height, _ in stats[1:]:
                boxes.append((x, y, x + width, y + height))
                class_ids.append(_CLASS_IDS[colour])
        return Detections.from_class_ids(boxes, [0.9] * len(boxes), class_ids, len(LABELS))


class FixedDetector(Detector):
    """Gives the same detections for every image."""

    def __init__(self, detections):
        self.detections = detections

    def __call__(self, image):
        return self.detections


class Segmenter:
    identity = "toy"

    def encode(self, image, boxes):
        return Embedding(image)

    def encode_regions(self, image, regions, shapes):
        assert all(side % 32 == 0 for shape in shapes for side in shape)
        return [VideoEmbedding(image, np.array(region, float)) for region in regions]


class Embedding:
    def __init__(self, image):
        self.image = image

    def segment(self, boxes):
        return [[MaskCandidate(self._commonest_colour(box), 0.9)] for box in boxes]

    def _commonest_colour(self, box):
        """Like SAM, it answers even where there is nothing."""
        x0, y0, x1, y1 = box.astype(int)
        inside, around = np.zeros((2, *self.image.shape[:2]), bool)
        inside[y0:y1, x0:x1] = around[max(y0 - 4, 0) : y1 + 4, max(x0 - 4, 0) : x1 + 4] = True
        best = max((pixels_of(self.image, colour) & around for colour in COLOURS), key=np.sum)
        return Mask.from_array(best if best.any() else inside)


@dataclass(frozen=True)
class VideoEmbedding:
    """Remembers a colour. Like SAM, it takes any block for its own once that has gone."""

    image: np.ndarray
    region: np.ndarray
    memory: np.ndarray | None = None
    centre: np.ndarray | None = None

    def window(self, region):
        return replace(
            self, region=np.rint(region).clip(np.tile(self.region[:2], 2), np.tile(self.region[2:], 2))
        )

    def attend(self, memories, centre):
        return replace(self, memory=memories[0], centre=centre)

    def decode(self, box):
        blocks = list(self._blocks())
        if box is not None:
            inside = self._filled(box)
            best = max(
                (block for _, block in blocks), key=lambda block: np.sum(block & inside), default=inside
            )
            return [self._logits(best if np.any(best & inside) else inside, 0.9)]
        own = [block for colour, block in blocks if colour == self.memory[0]]
        if not blocks:
            return [self._logits(self._filled(self.region), 0.2, presence=-5)]
        nearest = min(own or [block for _, block in blocks], key=self._distance)
        return [self._logits(nearest, 0.9, presence=10) if own else self._logits(nearest, 0.6, presence=6)]

    def memorize(self, mask):
        shares = [np.sum(pixels_of(self._pixels, colour) & (mask.logits > 0)) for colour in COLOURS]
        return np.array([np.argmax(shares)], np.float32)

    @property
    def _pixels(self):
        return crop(self.image, self.region.astype(int))

    def _blocks(self):
        for index, colour in enumerate(COLOURS):
            count, labels = cv2.connectedComponents(pixels_of(self._pixels, colour).view(np.uint8))
            yield from ((index, labels == label) for label in range(1, count))

    def _distance(self, block):
        return np.linalg.norm(np.argwhere(block).mean(0)[::-1] + self.region[:2] - self.centre)

    def _filled(self, box):
        pixels = np.zeros(self._pixels.shape[:2], bool)
        crop(pixels, np.rint(box - np.tile(self.region[:2], 2)).clip(0).astype(int))[:] = True
        return pixels

    def _logits(self, pixels, iou, presence=10):
        return MaskLogits(np.where(pixels, 5, -5).astype(np.float32), self.region, iou, presence)


class BoxSegmenter(Segmenter):
    """Takes each box for the mask, and recalls an object where expected, which is quick on any footage."""

    def encode(self, image, boxes):
        return _BoxEmbedding(image)

    def encode_regions(self, image, regions, shapes):
        return [_BoxVideoEmbedding(image, np.array(region, float)) for region in regions]


class _BoxVideoEmbedding(VideoEmbedding):
    def decode(self, box):
        return [self._logits(self._filled(box_around(self.centre, self.memory) if box is None else box), 0.9)]

    def memorize(self, mask):
        return box_size(mask.box)


class _BoxEmbedding(Embedding):
    def segment(self, boxes):
        for x0, y0, x1, y1 in boxes.astype(int).tolist():
            yield [MaskCandidate(Mask(np.ones((y1 - y0, x1 - x0), bool), x0, y0, self.image.shape[:2]), 0.9)]


class Classifier:
    identity = "toy"

    def __call__(self, image, mask):
        return np.full(1000, 1e-6, np.float32)


class Embedder:
    """As with DINOv2, any two objects look fairly alike."""

    identity = "toy"

    def __call__(self, image, mask):
        vector = image[mask.to_array()].mean(0).astype(np.float32) + 100
        return vector / np.linalg.norm(vector)


def models():
    return {"detector": Detector(), "segmenter": Segmenter(), "classifier": Classifier(), "reid": Embedder()}


def with_toys(**options):
    """Add a toy for each model that these options use and don't give."""
    unused = unused_settings(Settings(**{name: options[name] for name in options.keys() & OPTIONS}).mode)
    return {role: toy for role, toy in models().items() if role not in unused} | options


def pipeline(**options):
    return masklet.Pipeline(**with_toys(**options))


def run(*arguments, **options):
    return masklet.run(*arguments, **with_toys(**options))


def stream(*arguments, **options):
    return masklet.stream(*arguments, **with_toys(**options))


def run_all(*arguments, **options):
    return masklet.run_all(*arguments, **with_toys(**options))


def redact(*arguments, **options):
    return masklet.redact(*arguments, **{"detector": Detector(), "segmenter": Segmenter()} | options)


def distill(*arguments, **options):
    return masklet.distill(
        *arguments, **{"reid": Embedder()} | with_toys(boxes=options.get("boxes", ())) | options
    )


ENTRY_POINTS = {"Pipeline": pipeline} | {
    each.__name__: each for each in (run, stream, run_all, redact, distill)
}
