"""A graph is one function of a network. This describes one without PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]

Graph = Callable[..., tuple[Any, ...]]
"""A loaded graph: arrays in, float32 arrays out, from any thread.

The inputs are like the examples that it was loaded with, apart from their free axes. The last may also be a
batch of any length.
"""


class Int8Layers(Enum):
    """Which layers of a graph are quantized."""

    CONVOLUTIONS = auto()
    LINEAR = auto()


def _call(module: Any, *inputs: Any) -> tuple[Any, ...]:
    return module(*inputs)


@dataclass(frozen=True)
class GraphSpec:
    """What a graph computes, and in which precisions it may. Its functions must be picklable."""

    name: str
    forward: Callable[..., tuple[Any, ...]] = _call
    """Computes the output tensors, given the network's PyTorch module and then the input tensors."""
    int8_layers: Int8Layers | None = None
    int8_backbone: str | None = None
    """If given, int8 applies only to this checkpoint and its fine-tunings, where its accuracy is known."""
    allows_half: bool = True
    """Whether it may run in bf16 or float16."""
    free_axes: Sequence[Sequence[int]] = ()
    """For each input, the axes that may have another length than the example's."""
    keep_on_device: bool = False
    """Whether its outputs stay on a CUDA device as tensors, since only other graphs read them."""
    align: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]] | None = None
    """Puts two runs' outputs into one order for the precision check, if theirs is arbitrary."""
