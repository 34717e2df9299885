"""Toy models that understand the blocks of `scenes`, so that everything else runs for real, and quickly.

The functions at the end are masklet's own, with a toy for each model that a test doesn't give.
"""

import cv2
import numpy as np

import masklet
from masklet import Detections, Mask, MaskCandidate, Settings
from masklet.models import MaskLogits
from masklet.settings import OPTIONS, unused_settings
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

    def encode_frame(self, image, boxes):
        return VideoEmbedding(image)


class Embedding:
    def __init__(self, image):
        self.image = image

    def covers(self, box):
        return True

    def segment(self, boxes):
        return [[MaskCandidate(self._commonest_colour(box), 0.9)] for box in boxes]

    def _commonest_colour(self, box):
        """Like SAM, it answers even where there is nothing."""
        x0, y0, x1, y1 = box.astype(int)
        inside, around = np.zeros((2, *self.image.shape[:2]), bool)
        inside[y0:y1, x0:x1] = around[max(y0 - 4, 0) : y1 + 4, max(x0 - 4, 0) : x1 + 4] = True
        best = max((pixels_of(self.image, colour) & around for colour in COLOURS), key=np.sum)
        return Mask.from_array(best if best.any() else inside)


class VideoEmbedding(Embedding):
    """Remembers a colour. Like SAM, it takes any block for its own once that has gone."""

    def __init__(self, image):
        super().__init__(image)
        self.blocks = [pixels_of(image, colour) for colour in COLOURS]

    def prompt(self, box):
        x0, y0, x1, y1 = box.astype(int)
        return [self._logits(np.argmax([block[y0:y1, x0:x1].sum() for block in self.blocks]), 0.9)]

    def memorize(self, mask):
        return mask.pointer

    def recall(self, memories):
        own = int(memories[0][0])
        in_view = [colour for colour in (own, *range(len(COLOURS))) if self.blocks[colour].any()]
        return self._logits(in_view[0], 0.9 if in_view[0] == own else 0.6) if in_view else None

    def to_mask(self, mask):
        return Mask.from_array(mask.logits > 0)

    def _logits(self, colour, iou):
        return MaskLogits(np.where(self.blocks[colour], 5.0, -5.0), iou, np.array([colour], np.float32))


class BoxSegmenter(Segmenter):
    """Takes each box for the mask, which is quick on any footage."""

    def encode(self, image, boxes):
        return _BoxEmbedding(image)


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
