"""A graph is one function of a network. This describes one without PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]

Graph = Callable[..., tuple[Any, ...]]
"""A loaded graph: arrays in, float32 arrays out, from any thread.

The inputs are like the examples that it was loaded with, apart from their free axes and any batch.
"""


def _call(module: Any, *inputs: Any) -> tuple[Any, ...]:
    return module(*inputs)


@dataclass(frozen=True)
class GraphSpec:
    """What a graph computes, and in which precisions it may. Its functions must be picklable."""

    name: str
    forward: Callable[..., tuple[Any, ...]] = _call
    """Computes the output tensors, given the network's PyTorch module and then the input tensors."""
    allows_int8: bool = True
    float_layers: Sequence[str] = ()
    """Parts of the names of the linear layers that int8 leaves in f32."""
    measured_backbone: str | None = None
    """The checkpoint whose accuracy in int8 is known. All but it and its fine-tunings are checked harder."""
    allows_half: bool = True
    """Whether it may run in bf16 or float16."""
    free_axes: Sequence[Sequence[int]] = ()
    """For each input, the axes that may have another length than the example's."""
    is_batched: bool = True
    """Whether its last input is a batch of any length, and so are its outputs."""
    keep_on_device: bool = False
    """Whether its outputs stay on a CUDA device as tensors, since only other graphs read them."""
    align: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]] | None = None
    """Puts two runs' outputs into one order for the precision check, if theirs is arbitrary."""
