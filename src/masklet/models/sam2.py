"""SAM 2 for images and for video: one set of weights, and one encoding of a region for both.

It stands in for the 2019 winner's Box2Seg, and its video memory is the core of the memory tracker.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from masklet.models.protocols import MaskCandidate
from masklet.models.regions import (
    STEPS_PER_CELL,
    input_shape_for,
    region_around,
    to_region_coordinates,
)
from masklet.models.runtime.backends import Network, cached_metadata
from masklet.models.runtime.calibration import calibration_images
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import Arrays, Graph, GraphSpec
from masklet.models.runtime.precision import PROBE_BOX, probe_images
from masklet.settings import DEFAULT_SEGMENTER
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import Box, box_centre, box_size, expand_box
from masklet.structures.images import RgbImage, crop, resize
from masklet.structures.mask_logits import MaskLogits
from masklet.utils.files import PathLike
from masklet.utils.lockstep import map_in_lockstep

if TYPE_CHECKING:
    from torch import Tensor

    from masklet.models.modules.sam2 import Sam2Module

BOX_CORNERS = np.array([2, 3])
"""The labels of the two points that make a box."""

_NO_POINT = np.array([-1]), np.zeros((1, 1, 2), np.float32)
_DECODER_BATCH_SIZE = 32
_MARGIN = 0.15  # of a box's size
_MEMORY_TOKENS = 80
_R2_STEPS = 0.7548776662, 0.5698402910  # of Roberts's low-discrepancy sequence, which dithers a grid evenly
_PROBE_SHAPE = 288, 256


class Sam2:
    """A `VideoSegmenter`. Each of its graphs takes regions of any size.

    Args:
        name: A SAM 2.0 or 2.1 checkpoint: a name on the Hugging Face hub, or a folder.
        size: The short side, in pixels, at which `encode` sees the region around its boxes.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
    """

    def __init__(self, name: PathLike = DEFAULT_SEGMENTER, size: int = 448, device: str = "cpu") -> None:
        checkpoint = Checkpoint(os.fspath(name), "segmenter")
        checkpoint.fetch()
        self._size = size
        self.identity = f"{checkpoint.identity} at {size}"
        self.has_memory: bool = cached_metadata(checkpoint, describe)["has_memory"]
        """Whether the checkpoint has its video memory. One that was saved for images alone has not."""
        self._graphs = _Graphs(Network(checkpoint, load_module, device), self.has_memory)

    def encode(self, image: RgbImage, boxes: FloatArray) -> "Sam2Embedding":
        """Encode the part of an image around (n, 4) boxes, so that small objects get more pixels."""
        region = region_around(boxes, *image.shape[:2])
        return self.encode_regions(image, [region], [input_shape_for(region, self._size)])[0]

    def encode_regions(
        self, image: RgbImage, regions: Sequence[Box], shapes: Sequence[tuple[int, int]]
    ) -> list["Sam2Embedding"]:
        """Encode regions of an image, each resized to a height and a width that are multiples of 32."""

        def encode(region: Box, shape: tuple[int, int]) -> Sam2Embedding:
            features = self._graphs.encoder()(resize(crop(image, region), *shape)[None])
            return Sam2Embedding(self._graphs, features, np.array(region, float), image.shape[:2])

        return map_in_lockstep(encode, regions, shapes)


@dataclass(frozen=True)
class Sam2Embedding:
    """The features of one region of a frame, at the strides 16, 8 and 4.

    A memory is a float16 array with a row for each kept cell: its token, and then its x and y from the
    middle of the object.
    """

    graphs: "_Graphs"
    features: Sequence[Any]
    region: FloatArray
    frame_shape: tuple[int, ...]
    conditioned: Any = None
    """The coarse features after memory attention, which are then decoded in their place."""

    def window(self, region: FloatArray) -> "Sam2Embedding":
        """Cut out the features of about this part of the region. Even sides keep the shapes few."""
        size = np.clip(2 * np.rint(box_size(region) / self._cell_size / 2), 2, self._grid).astype(int)
        start = np.rint(self._in_cells(box_centre(region)) - size / 2).clip(0, self._grid - size).astype(int)
        features = _cut(self.features, (*start.tolist(), *(start + size).tolist()))
        covered = self.region[:2] + np.array([start, start + size]) * self._cell_size
        return replace(self, features=features, region=covered.ravel())

    def segment(self, boxes: FloatArray) -> Iterator[list[MaskCandidate]]:
        """Yield four candidates for each of (n, 4) boxes, SAM's favourite first.

        Each is cut off a little outside its box, since what lies further away is another object.
        """
        height, width = self.frame_shape
        for start in range(0, len(boxes), _DECODER_BATCH_SIZE):
            batch = boxes[start : start + _DECODER_BATCH_SIZE]
            for box, candidates in zip(batch, self._prompt(batch), strict=True):
                x, y = _MARGIN * box_size(box) + self._cell_size / 2
                near = expand_box(tuple(box.astype(int).tolist()), x, y, height, width)
                yield [
                    MaskCandidate(each.to_mask((height, width)).within(near), each.iou) for each in candidates
                ]

    def decode(self, box: FloatArray | None) -> list[MaskLogits]:
        """Return four candidates for a box of shape (4,) or for the memories alone, SAM's favourite first."""
        return (self._decode(*_NO_POINT) if box is None else self._prompt(box[None]))[0]

    def memorize(self, mask: MaskLogits) -> FloatArray:
        """Encode one of this window's masks as a memory.

        Of a large window it keeps an even scatter of cells, which is denser along the mask's outline.
        """
        (tokens,) = self.graphs.memory_encoder()(self.features[0], mask.logits)
        cells, (columns, rows) = self._cells, self._grid
        is_inside = (mask.logits > 0).reshape(rows, 4, columns, 4)
        is_on_outline = is_inside.any(axis=(1, 3)) & ~is_inside.all(axis=(1, 3))
        kept = np.argsort(cells @ _R2_STEPS % 1 - is_on_outline.ravel() / 2)[:_MEMORY_TOKENS]
        offsets = cells[kept] - self._in_cells(box_centre(mask.box))
        return np.hstack([tokens[kept], offsets]).astype(np.float16)

    def attend(self, memories: Sequence[FloatArray], centre: FloatArray) -> "Sam2Embedding":
        """Return the features conditioned on an object's memories, laid over the point `centre`."""
        (conditioned,) = self.graphs.memory_attention()(*self.attention_inputs(memories, centre))
        return replace(self, conditioned=conditioned)

    def attention_inputs(self, memories: Sequence[FloatArray], centre: FloatArray) -> list[Any]:
        """Return the arguments of `Sam2Module.attend`."""
        tokens, offsets = np.hsplit(np.vstack(memories, dtype=np.float32), [-2])
        ranks = np.repeat(range(len(memories)), list(map(len, memories)))
        cells, places = (
            np.rint(STEPS_PER_CELL * (each - self._grid / 2)).astype(np.int32)
            for each in (self._cells, offsets + self._in_cells(centre))
        )
        return [self.features[0], cells, np.ascontiguousarray(tokens), places, ranks]

    def _prompt(self, boxes: FloatArray) -> list[list[MaskLogits]]:
        points = to_region_coordinates(boxes, self.region).reshape(-1, 2, 2)
        return self._decode(BOX_CORNERS, points)

    def _decode(self, labels: Any, points: FloatArray) -> list[list[MaskLogits]]:
        coarse = self.features[0] if self.conditioned is None else self.conditioned
        outputs = self.graphs.decoder()(coarse, *self.features[1:], labels, points)
        return [
            [
                MaskLogits(logits, self.region, float(iou), float(presence))
                for logits, iou in zip(*candidates, strict=True)
            ]
            for *candidates, (presence,) in zip(*outputs, strict=True)
        ]

    @property
    def _grid(self) -> Any:
        """The columns and the rows of the coarse features."""
        return np.array(self.features[0].shape[1::-1])

    @property
    def _cells(self) -> Any:
        """The column and the row of each."""
        return np.indices(self.features[0].shape[:2]).reshape(2, -1).T[:, ::-1]

    @property
    def _cell_size(self) -> FloatArray:
        return box_size(self.region) / self._grid

    def _in_cells(self, point: FloatArray) -> FloatArray:
        return (point - self.region[:2]) / self._cell_size


class _Graphs:
    """SAM 2's graphs, each of which is loaded when it is first needed.

    A graph is checked and calibrated on what the graphs before it make of the images that the encoder is.
    """

    def __init__(self, network: "Network[Sam2Module]", has_memory: bool) -> None:
        self._network = network
        self._has_memory = has_memory

    def encoder(self) -> Graph:
        return self._network.graph(ENCODE, None, lambda: [probe_images(*_PROBE_SHAPE)])

    def decoder(self) -> Graph:
        def inputs(sample: Sam2Embedding) -> Arrays:
            return [*sample.features, BOX_CORNERS, PROBE_BOX.reshape(1, 2, 2)]

        def calibration() -> Iterator[Arrays]:
            for sample in self._samples():
                yield inputs(sample)
                if self._has_memory:
                    (conditioned,) = self.memory_attention()(*_attention_inputs(sample))
                    yield [conditioned, *sample.features[1:], *_NO_POINT]

        return self._network.graph(DECODE, None, lambda: inputs(self._probe), calibration())

    def memory_encoder(self) -> Graph:
        return self._load(MEMORIZE, lambda sample: [sample.features[0], _disc(sample).logits])

    def memory_attention(self) -> Graph:
        return self._load(ATTEND, _attention_inputs)

    def _load(self, spec: GraphSpec, inputs: Callable[[Sam2Embedding], Arrays]) -> Graph:
        return self._network.graph(spec, None, lambda: inputs(self._probe), map(inputs, self._samples()))

    @property
    def _probe(self) -> Sam2Embedding:
        return self._embedding(self._probe_features)

    @cached_property
    def _probe_features(self) -> Sequence[Any]:
        return self.encoder()(probe_images(*_PROBE_SHAPE))

    def _samples(self) -> Iterator[Sam2Embedding]:
        for (image,) in calibration_images((1, *_PROBE_SHAPE, 3)):
            yield (sample := self._embedding(self.encoder()(image)))
            yield sample.window(PROBE_BOX[0])

    def _embedding(self, features: Sequence[Any]) -> Sam2Embedding:
        return Sam2Embedding(self, features, np.array([0.0, 0, 1, 1]), _PROBE_SHAPE)


def _disc(sample: Sam2Embedding) -> MaskLogits:
    """Return an ellipse in the middle of some features, to stand for a mask."""
    y, x = (np.linspace(-1, 1, 4 * side, dtype=np.float32) for side in sample.features[0].shape[:2])
    return MaskLogits((20 - 30 * np.hypot(x, y[:, None])).clip(-10, 10), sample.region, 1)


def _attention_inputs(sample: Sam2Embedding) -> Arrays:
    return sample.attention_inputs([sample.memorize(_disc(sample))] * 3, box_centre(sample.region))


def _cut(features: Sequence[Any], cells: Box) -> list[Any]:
    """Return the same part of the features at each stride, given in cells of the coarsest."""
    x0, y0, x1, y1 = cells
    return [maps[y0:y1, x0:x1] for maps in features]


def describe(folder: Path) -> dict[str, Any]:
    """Return what must be known of a checkpoint's folder without loading PyTorch."""
    return {"has_memory": json.loads((folder / "config.json").read_bytes()).get("model_type") == "sam2_video"}


def load_module(folder: Path) -> "Sam2Module":
    """Import PyTorch, and load the module of a checkpoint's folder."""
    from masklet.models.modules.sam2 import Sam2Module

    return Sam2Module(folder, **describe(folder))


def _encode(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.encode(*inputs)


def _decode(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.decode(*inputs)


def _memorize(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.memorize(*inputs)


def _attend(sam: "Sam2Module", *inputs: "Tensor") -> tuple["Tensor", ...]:
    return sam.attend(*inputs)


_MAP_AXES = 0, 1
_spec = partial(GraphSpec, measured_backbone=DEFAULT_SEGMENTER)
ENCODE = _spec("encode", _encode, free_axes=[(1, 2)], is_batched=False, keep_on_device=True)
DECODE = _spec(
    "decode", _decode, free_axes=[*3 * [_MAP_AXES], (0,), (1,)], float_layers=["_head", "hypernet"]
)
MEMORIZE = _spec("memorize", _memorize, free_axes=2 * [_MAP_AXES], is_batched=False)
ATTEND = _spec(
    "attend",
    _attend,
    allows_half=False,  # bf16 has lost objects in plain view, and each frame's error feeds the next
    free_axes=[_MAP_AXES, *4 * [(0,)]],
    is_batched=False,
    keep_on_device=True,
)
