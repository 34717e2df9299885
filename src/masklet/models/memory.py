"""Finding an object again by what it looked like in earlier frames, with SAM 2's video memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from masklet.models.runtime import backends
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.precision import PROBE_BOX, probe_images
from masklet.models.segmenter import cut_mask, region_around, within_region
from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage, crop, resize
from masklet.structures.masks import Mask


@dataclass(frozen=True)
class Reading:
    """One answer to where an object is."""

    logits: FloatArray
    """Across the region that was looked at."""
    iou: float
    """What the network expects of the mask."""
    pointer: FloatArray


class Memory:
    """Looks at squares of `size` pixels, and recalls an object by `count` memories of it."""

    def __init__(self, name: str, size: int, count: int, device: str) -> None:
        checkpoint, self.side, self.count = Checkpoint(name, "segmenter"), 32 * round(size / 32), count
        video = replace(checkpoint, sources="masklet.models.modules.memory_sources")

        def load(
            checkpoint: Checkpoint, source: str, *examples: Any
        ) -> tuple[backends.Graph, tuple[Any, ...]]:
            graph = backends.load_graph(checkpoint, source, examples, device)
            return graph, graph(*examples)

        self.encode, features = load(checkpoint, "Encode", probe_images(self.side, self.side))
        self.prompt, (logits, _, pointers, _) = load(video, "Prompt", *features, PROBE_BOX)
        self.memorise, (memory,) = load(video, "Memorise", features[0], pointers[0, 0], logits[:, 0])
        self.recall, _ = load(video, "Recall", memory.repeat(count, 0), *features)

    def look(self, image: RgbImage, boxes: FloatArray) -> "Glance":
        """Encode the part of the picture around (n, 4) boxes."""
        return Glance(self, image, boxes)


class Glance:
    """The encoded part of one frame."""

    def __init__(self, network: Memory, image: RgbImage, boxes: FloatArray) -> None:
        self._network, self._frame_shape = network, (image.shape[0], image.shape[1])
        self._region = region_around(boxes, *self._frame_shape)
        self._features = network.encode(resize(crop(image, self._region), network.side, network.side)[None])

    def prompt(self, box: FloatArray) -> list[Reading]:
        """The four readings of a box, its favourite first."""
        logits, ious, pointers, _ = self._network.prompt(
            *self._features, within_region(box[None], self._region)
        )
        return list(map(Reading, logits[0], ious[0].tolist(), pointers[0]))

    def recall(self, first: FloatArray, recent: Sequence[FloatArray]) -> Reading | None:
        """By the prompted frame's memory and later ones, the latest first. None if it is out of view."""
        memories = np.array(
            [first, *recent, *[first] * self._network.count][: self._network.count], np.float32
        )
        logits, ious, pointers, presence = (out[0] for out in self._network.recall(memories, *self._features))
        best = 1 + ious[1:].argmax()  # the first reading is trained for prompts alone
        return Reading(logits[best], float(ious[best]), pointers[best]) if presence[0] > 0 else None

    def memorise(self, reading: Reading) -> FloatArray:
        (memory,) = self._network.memorise(self._features[0], reading.pointer, reading.logits[None])
        return memory[0].astype(np.float16)

    def mask(self, reading: Reading) -> Mask:
        cells = Mask.from_array(reading.logits > 0)
        corner, size = np.tile(self._region[:2], 2), np.subtract(self._region[2:], self._region[:2])
        box = corner + np.multiply(cells.box, np.tile(size / reading.logits.shape[::-1], 2))
        return cut_mask(reading.logits, self._region, box, self._frame_shape)
