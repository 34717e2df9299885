"""Synthetic footage of coloured blocks on a grey texture, and toy networks that understand it."""

from dataclasses import replace

import cv2
import numpy as np

from masklet.models import Detections, Reading
from masklet.pipeline import pipeline
from masklet.structures.masks import Mask
from masklet.video import write_video

HEIGHT, WIDTH = 120, 200
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "yellow": (220, 220, 30)}
LABELS = ["person", "car", "dog", "bird"]
_KINDS = {"red": 0, "green": 0, "blue": 1, "yellow": 2}


def scene(*blocks, shot=0, blind=False):
    """Each block is (colour, x, y), and the last is in front. A blind frame gets no detections."""
    noise = np.random.default_rng(shot).uniform(20, 235, (HEIGHT // 8, WIDTH // 8))
    image = np.repeat(cv2.resize(noise, (WIDTH, HEIGHT))[..., None], 3, 2).astype(np.uint8)
    stripes = np.random.default_rng(0).integers(-25, 25, (8, 6, 1)).repeat(5, 0).repeat(5, 1)
    for colour, x, y in blocks:
        left, right = max(x, 0), min(x + 30, WIDTH)
        if left < right:
            image[y : y + 40, left:right] = (COLOURS[colour] + stripes)[:, left - x : right - x]
    image[:4, :4] = 0 if blind else 255
    return image


def walk(colour, xs, y=40, **options):
    return [scene((colour, x, y), **options) for x in xs]


def save(path, frames, fps=24):
    write_video(path, ((index / fps, frame) for index, frame in enumerate(frames)), fps)
    return path


def install(put=setattr):
    """The toy networks in place of the real ones."""
    for toy in (Detector, Segmenter, Classifier, Embedder, Memory):
        put(pipeline, toy.__name__, toy)


def _pixels(image, colour):
    near = np.abs(image.astype(int) - COLOURS[colour]).max(2) < 60
    return cv2.morphologyEx(near.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0


class Detector:
    labels = LABELS
    batch_size = 3
    capacity = 100
    rescaled = False

    def __init__(self, *_):
        pass

    def __call__(self, images):
        return [self.detect(image) for image in images]

    def detect(self, image):
        boxes, kinds = [], []
        for colour in COLOURS if image[1, 1, 0] > 128 else ():
            _, _, stats, _ = cv2.connectedComponentsWithStats(_pixels(image, colour).view(np.uint8))
            for x, y, width, height, _ in stats[1:]:
                boxes.append((x, y, x + width, y + height))
                kinds.append(_KINDS[colour])
        scores = 0.9 * np.eye(len(LABELS), dtype=np.float32)[kinds]
        return Detections(np.array(boxes, np.float32).reshape(-1, 4), scores.sum(1), scores)


class Segmenter:
    def __init__(self, *_):
        pass

    def look(self, image, boxes):
        return _View(image)


class _View:
    def __init__(self, image):
        self.image = image

    def covers(self, box):
        return True

    def masks(self, boxes):
        return map(self.readings, boxes)

    def readings(self, box):
        """The commonest colour around the box. Like SAM, it answers even where there is nothing."""
        x0, y0, x1, y1 = box.astype(int)
        inside, around = np.zeros((2, *self.image.shape[:2]), bool)
        inside[y0:y1, x0:x1] = around[max(y0 - 4, 0) : y1 + 4, max(x0 - 4, 0) : x1 + 4] = True
        best = max((_pixels(self.image, colour) & around for colour in COLOURS), key=np.sum)
        return [(Mask.from_array(best if best.any() else inside), 0.9)]


class Classifier:
    def __init__(self, *_):
        pass

    def __call__(self, image, mask):
        return np.full(1000, 1e-6, np.float32)


class Embedder(Classifier):
    """As with DINOv2, any two objects look fairly alike."""

    def __call__(self, image, mask):
        vector = image[mask.to_array()].mean(0).astype(np.float32) + 100
        return vector / np.linalg.norm(vector)


class Memory:
    """Remembers a colour. Like SAM, it takes any block for its own once that has gone."""

    count = 3

    def __init__(self, *_):
        pass

    def look(self, image, boxes):
        return _Glance(image)


class _Glance:
    def __init__(self, image):
        self.blocks = [_pixels(image, colour) for colour in COLOURS]

    def reading(self, kind):
        return Reading(np.where(self.blocks[kind], 5.0, -5.0), 0.9, np.array([kind], np.float32))

    def prompt(self, box):
        x0, y0, x1, y1 = box.astype(int)
        return [self.reading(np.argmax([block[y0:y1, x0:x1].sum() for block in self.blocks]))]

    def recall(self, first, recent):
        kinds = [int(first[0]), *range(len(COLOURS))]
        found = next((self.reading(kind) for kind in kinds if self.blocks[kind].any()), None)
        return found and replace(found, iou=0.9 if found.pointer[0] == first[0] else 0.6)

    def memorise(self, reading):
        return reading.pointer

    def mask(self, reading):
        return Mask.from_array(reading.logits > 0)
