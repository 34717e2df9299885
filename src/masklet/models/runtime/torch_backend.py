"""Running a graph through PyTorch, in a reduced precision only as far as that agrees with f32."""

import math
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime import precision
from masklet.models.runtime.graphs import Arrays, Graph, GraphSpec
from masklet.utils.lockstep import call_batched

_MPS_LOCK = threading.RLock()  # PyTorch's MPS backend kills the process if two threads use it at once


def torch_graph(module: Any, spec: GraphSpec, device: str, half: bool = False) -> Graph:
    """Move a PyTorch module to `device`, and run a graph of it in f32 or under half-precision autocast."""
    return _TorchGraph(module, spec, device, half)


class _TorchGraph:
    """Runs the calls that objects in lockstep make with the same shapes as one batch.

    The first such batch is checked against a single call. If it fails, calls run one by one from then on.
    """

    def __init__(self, module: Any, spec: GraphSpec, device: str, half: bool) -> None:
        self._spec = spec
        self._forward = partial(spec.forward, module)
        self._device = device
        self._kind = device.partition(":")[0]
        self._half = half
        self._lock: AbstractContextManager[Any] = _MPS_LOCK if self._kind == "mps" else nullcontext()
        self._can_batch: bool | None = None
        with self._lock:
            module.to(device)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return call_batched(self._run_all, tuple(each.shape for each in inputs), inputs)

    def _run_all(self, calls: Sequence[Arrays]) -> list[tuple[Any, ...]]:
        if len(calls) > 1 and self._can_batch is None:
            self._can_batch = self._check_batch(calls)
        return self._run(calls) if self._can_batch else [self._run([call])[0] for call in calls]

    def _check_batch(self, calls: Sequence[Arrays]) -> bool:
        try:
            batched, single = (_to_numpy(self._run(each)[-1]) for each in (calls, calls[-1:]))
            error = precision.output_error(self._spec, batched, single)
        except RuntimeError:  # an operator that this device can't batch, or too little memory
            error = math.inf
        if error > precision.TOLERANCES["f32"]:
            precision.log_fallback(self._spec, error, "in batches", "on one object at a time")
        return error <= precision.TOLERANCES["f32"]

    def _run(self, calls: Sequence[Arrays]) -> list[tuple[Any, ...]]:
        """Run calls of the same shapes at once, and return the outputs of each."""
        import torch

        autocast = torch.autocast(self._kind, torch.float16) if self._half else nullcontext()
        with self._lock, torch.inference_mode(), autocast:
            inputs = [self._stacked(arrays) for arrays in zip(*calls, strict=True)]
            outputs: Sequence[Any]
            if len(calls) == 1:
                outputs = [each[None] for each in self._forward(*(each[0] for each in inputs))]
            elif self._spec.is_batched and len(inputs) == 1:
                outputs = [x.unflatten(0, (len(calls), -1)) for x in self._forward(inputs[0].flatten(0, 1))]
            else:
                outputs = torch.vmap(self._forward)(*inputs)
            is_kept = self._spec.keep_on_device and self._kind == "cuda"
            return list(zip(*(outputs if is_kept else _to_numpy(outputs)), strict=True))

    def _stacked(self, arrays: Sequence[Any]) -> Any:
        import torch

        is_kept = torch.is_tensor(arrays[0])
        tensor = torch.stack(list(arrays)) if is_kept else torch.tensor(np.stack(arrays), device=self._device)
        return tensor.float() if tensor.is_floating_point() and not self._half else tensor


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
