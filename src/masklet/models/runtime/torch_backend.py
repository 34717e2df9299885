"""Running a graph through PyTorch, in a reduced precision only as far as that agrees with f32."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime import precision
from masklet.models.runtime.graphs import Arrays, Graph, GraphSpec

_MPS_LOCK = threading.RLock()  # PyTorch's MPS backend kills the process if two threads use it at once


def torch_graph(module: Any, spec: GraphSpec, device: str, half: bool = False) -> Graph:
    """Move a PyTorch module to `device`, and run a graph of it in f32 or under half-precision autocast."""
    import torch

    kind = torch.device(device).type
    lock: AbstractContextManager[Any] = _MPS_LOCK if kind == "mps" else nullcontext()
    with lock:
        module.to(device)

    def to_tensor(array: Any) -> torch.Tensor:
        tensor = array.to(device) if torch.is_tensor(array) else torch.tensor(array, device=device)
        return tensor.float() if tensor.is_floating_point() and not half else tensor

    def run(*inputs: Any) -> tuple[Any, ...]:
        autocast = torch.autocast(kind, torch.float16) if half else nullcontext()
        with lock, torch.inference_mode(), autocast:
            outputs = spec.forward(module, *map(to_tensor, inputs))
            return tuple(outputs) if spec.keep_on_device and kind == "cuda" else _to_numpy(outputs)

    return run


def half_precision_graph(module: Any, spec: GraphSpec, examples: Arrays, device: str) -> Graph:
    """Run a graph on CUDA in half precision if that agrees with f32 on `examples`, and otherwise in f32."""
    full = torch_graph(module, spec, device)
    if not spec.allows_half or precision.requested_precision() == "f32":
        return full
    half = torch_graph(module, spec, device, half=True)
    if (error := _error(half, full, spec, examples)) <= precision.TOLERANCES["f16"]:
        return half
    precision.log_fallback(spec, error, "in half precision", "in f32")
    return full


def mps_graph(module: Any, spare_module: Any, spec: GraphSpec, examples: Arrays) -> Graph:
    """Run a graph on MPS if it agrees with `spare_module` on the CPU, and otherwise run that one."""
    on_mps, on_cpu = torch_graph(module, spec, "mps"), torch_graph(spare_module, spec, "cpu")
    if (error := _error(on_mps, on_cpu, spec, examples)) <= precision.TOLERANCES["f32"]:
        return on_mps
    precision.log_fallback(spec, error, "on MPS", "on the CPU")
    return on_cpu


def _error(graph: Graph, reference: Graph, spec: GraphSpec, examples: Arrays) -> float:
    return precision.output_error(spec, _to_numpy(graph(*examples)), _to_numpy(reference(*examples)))


def _to_numpy(outputs: Sequence[Any]) -> tuple[NDArray[Any], ...]:
    return tuple(x if isinstance(x, np.ndarray) else x.float().cpu().numpy() for x in outputs)
