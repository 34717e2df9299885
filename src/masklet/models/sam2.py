"""SAM 2 for images and for video: one set of weights, and one encoding of a frame for both.

It stands in for the 2019 winner's Box2Seg, and its video memory follows the objects that a user boxed.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from masklet.models.protocols import MaskCandidate, MaskLogits
from masklet.models.regions import input_shape_for, logits_to_mask, region_around, to_region_coordinates
from masklet.models.runtime.backends import Network
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import Graph, GraphSpec, Int8Layers
from masklet.models.runtime.precision import PROBE_BOX, probe_images
from masklet.settings import DEFAULT_SEGMENTER
from masklet.structures.arrays import FloatArray
from masklet.structures.images import RgbImage, crop, resize
from masklet.structures.masks import Mask
from masklet.utils.files import PathLike

if TYPE_CHECKING:
    from torch import Tensor

    from masklet.models.modules.sam2 import Sam2Module

_DECODER_BATCH_SIZE = 32


class Sam2:
    """A `VideoSegmenter` that encodes the region around the boxes, so that small objects get more pixels.

    Args:
        name: A SAM 2.0 or 2.1 checkpoint: a name on the Hugging Face hub, or a folder.
        shapes: The heights and widths at which the encoder may see a region, in multiples of 32 pixels.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
    """

    def __init__(
        self,
        name: PathLike = DEFAULT_SEGMENTER,
        shapes: Sequence[tuple[int, int]] = ((448, 448),),
        device: str = "cpu",
    ) -> None:
        checkpoint = Checkpoint(os.fspath(name), "segmenter")
        checkpoint.fetch()
        network = Network(checkpoint, load_module, device)
        self._graphs = {shape: _Graphs(network, shape) for shape in shapes}
        self.identity = f"{checkpoint.identity} at {list(shapes)}"

    def encode(self, image: RgbImage, boxes: FloatArray) -> "Sam2Embedding":
        """Encode the part of an image around (n, 4) boxes."""
        region = region_around(boxes, *image.shape[:2])
        return Sam2Embedding(self._graphs[input_shape_for(region, list(self._graphs))], image, region)

    def encode_frame(self, image: RgbImage, boxes: FloatArray) -> "Sam2Embedding":
        """Encode a frame around (n, 4) boxes at the first shape, so that all memories have one size."""
        return Sam2Embedding(next(iter(self._graphs.values())), image, region_around(boxes, *image.shape[:2]))


class Sam2Embedding:
    """The encoded region of one frame. Each box in it costs only the small mask decoder."""

    def __init__(self, graphs: "_Graphs", image: RgbImage, region: tuple[int, int, int, int]) -> None:
        self._graphs = graphs
        self._region = region
        self._image_shape = image.shape[0], image.shape[1]
        self._features = graphs.encoder()(resize(crop(image, region), *graphs.shape)[None])

    def covers(self, box: FloatArray) -> bool:
        """Return whether a box of shape (4,) lies in the encoded region."""
        return bool((box[:2] >= self._region[:2]).all() and (box[2:] <= self._region[2:]).all())

    def segment(self, boxes: FloatArray) -> Iterator[list[MaskCandidate]]:
        """Yield four candidates for each of (n, 4) boxes, SAM's favourite first."""
        for box, candidates in zip(boxes, self._decode(boxes), strict=True):
            yield [MaskCandidate(self._mask_near(box, each.logits), each.iou) for each in candidates]

    def prompt(self, box: FloatArray) -> list[MaskLogits]:
        """Return four candidates for a box of shape (4,), SAM's favourite first."""
        return next(self._decode(box[None]))

    def memorize(self, mask: MaskLogits) -> FloatArray:
        """Encode an object in this frame as a memory: float16 of shape (tokens, 64)."""
        (memories,) = self._graphs.memory_encoder()(self._features[0], mask.pointer, mask.logits[None])
        return memories[0].astype(np.float16)

    def recall(self, memories: Sequence[FloatArray]) -> MaskLogits | None:
        """Find an object by its prompted frame's memory, then the latest first. None means out of view."""
        outputs = self._graphs.recaller(len(memories))(np.array(memories, np.float32), *self._features)
        logits, ious, pointers, presence = (output[0] for output in outputs)
        if presence[0] <= 0:
            return None
        best = 1 + ious[1:].argmax()  # the first candidate is trained for prompts alone
        return MaskLogits(logits[best], float(ious[best]), pointers[best])

    def to_mask(self, mask: MaskLogits) -> Mask:
        """Threshold logits at the frame's own resolution."""
        box_in_cells = Mask.from_array(mask.logits > 0).box
        corner = self._region[:2]
        cell_size = np.subtract(self._region[2:], corner) / mask.logits.shape[::-1]
        box = np.tile(corner, 2) + np.multiply(box_in_cells, np.tile(cell_size, 2))
        return self._mask_near(box, mask.logits)

    def _mask_near(self, box: FloatArray, logits: FloatArray) -> Mask:
        return logits_to_mask(logits, self._region, box, self._image_shape)

    def _decode(self, boxes: FloatArray) -> Iterator[list[MaskLogits]]:
        for start in range(0, len(boxes), _DECODER_BATCH_SIZE):
            prompts = to_region_coordinates(boxes[start : start + _DECODER_BATCH_SIZE], self._region)
            for logits, ious, pointers in zip(*self._graphs.decoder()(*self._features, prompts), strict=True):
                yield list(map(MaskLogits, logits, ious.tolist(), pointers))


class _Graphs:
    """SAM 2's graphs for one input shape. Each is loaded when it is first needed.

    A graph's example inputs are what the graphs before it make of the probe image.
    """

    def __init__(self, network: "Network[Sam2Module]", shape: tuple[int, int]) -> None:
        self._network = network
        self.shape = shape

    def encoder(self) -> Graph:
        return self._network.graph(ENCODE, self.shape, lambda: [probe_images(*self.shape)])

    def decoder(self) -> Graph:
        return self._network.graph(DECODE, self.shape, lambda: [*self._probe_features(), PROBE_BOX])

    def memory_encoder(self) -> Graph:
        return self._network.graph(MEMORIZE, self.shape, self._probe_memory_inputs)

    def recaller(self, num_memories: int) -> Graph:
        def examples() -> list[Any]:
            (memory,) = self.memory_encoder()(*self._probe_memory_inputs())
            return [memory.repeat(num_memories, axis=0), *self._probe_features()]

        return self._network.graph(RECALL, (self.shape, num_memories), examples)

    def _probe_features(self) -> tuple[Any, ...]:
        return self.encoder()(probe_images(*self.shape))

    def _probe_memory_inputs(self) -> list[Any]:
        features = self._probe_features()
        logits, _, pointers = self.decoder()(*features, PROBE_BOX)
        return [features[0], pointers[0, 0], logits[:, 0]]


def load_module(folder: Path) -> "Sam2Module":
    """Import PyTorch, and load the module of a checkpoint's folder."""
    from masklet.models.modules.sam2 import Sam2Module

    return Sam2Module(folder)


def _encode(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.encode(*inputs)


def _decode(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.decode(*inputs)


def _memorize(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.memorize(*inputs)


def _recall(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.recall(*inputs)


ENCODE = GraphSpec(
    "encode", _encode, int8_layers=Int8Layers.LINEAR, int8_backbone=DEFAULT_SEGMENTER, keep_on_device=True
)
DECODE = GraphSpec("decode", _decode)
MEMORIZE = GraphSpec("memorize", _memorize)
# In bf16, the memory attention loses objects in plain view, and each frame's error feeds the next.
RECALL = GraphSpec("recall", _recall, always_f32=True)
