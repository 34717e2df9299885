"""Running a network: compiled by OpenVINO on a CPU, or by PyTorch on any device."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime import cache, export, precision
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.utils.telemetry import quiet_openvino

log = logging.getLogger(__name__)

# By checkpoint or by sources: the graphs whose accuracy in int8 has been measured, and what makes them so.
_SURVIVE_INT8: dict[tuple[str | None, str], str] = {
    ("facebook/detr-resnet-50", "Detect"): "quantize_convolutions",
    ("facebook/sam2.1-hiera-tiny", "Encode"): "quantize_linears",
    ("timm/resnet50.a1_in1k", "Classify"): "quantize_convolutions",
    ("masklet.trackers.hevis.network", "Encode"): "quantize_convolutions",
}
# In bf16, SAM 2's memory attention loses objects in plain view. Each frame's error feeds the next.
_ALWAYS_F32 = ("Recall",)

_MPS_LOCK = threading.RLock()  # PyTorch's MPS backend kills the process if two threads use it at once

Graph = Callable[..., tuple[Any, ...]]
"""Arrays in, float32 arrays out, from any thread.

The inputs are like the examples that it was loaded with, except that the last may be a batch of any
length. On CUDA the outputs of `Encode` stay on the device, since only other graphs read them.
"""


def load_graph(checkpoint: Checkpoint, source: str, examples: Sequence[NDArray[Any]], device: str) -> Graph:
    """Load the class named `source` among the checkpoint's sources, ready to run on `device`.

    A reduced precision is checked on `examples`, so they must come from `precision.probe_images`.
    """
    if device == "cpu":
        return compiled_graph(checkpoint, source, examples)
    return checked_graph(checkpoint.module(source), source, examples, device)


def compiled_graph(checkpoint: Checkpoint, source: str, examples: Sequence[NDArray[Any]]) -> Graph:
    """Load a graph from the cache, after compiling and checking it if this processor has no sound copy."""
    wanted = "f32" if source in _ALWAYS_F32 else precision.cpu_precision()
    quantizer = _SURVIVE_INT8.get((checkpoint.body, source), _SURVIVE_INT8.get((checkpoint.sources, source)))
    if wanted == "int8" and not quantizer:
        wanted = "f32"
    name = f"{source}-{'x'.join(map(str, examples[0].shape))}-{wanted}"
    path = checkpoint.cache / f"{name}-{precision.processor_id()}" / cache.GRAPH
    if not (entry := cache.read(path)):
        _ = checkpoint.folder
        log.info("Compiling the %s %s (once): %s", checkpoint.role, checkpoint.name, name)
        task = export.GraphTask(checkpoint.sources, source, examples, wanted, quantizer)
        entry = checkpoint.derive(path, task)
        if entry.metadata["precision"] != wanted:
            _log_fallback(source, f"in {wanted}", entry.metadata["error"], "in f32")
    cache.use(path.parent)
    return _BlobGraph(entry)


class _BlobGraph:
    """Runs a compiled graph of the cache. It holds the entry, whose mapped bytes are the graph's weights."""

    def __init__(self, entry: cache.Entry) -> None:
        openvino = quiet_openvino()
        blob = openvino.Tensor(entry.data, shared_memory=True)
        options = export.cpu_options(entry.metadata["precision"])
        self._request = openvino.Core().import_model(blob, "CPU", options).create_infer_request()
        self._entry = entry
        self._busy = threading.Lock()

    def __call__(self, *inputs: NDArray[Any]) -> tuple[Any, ...]:
        with self._busy:  # a CPU gains nothing from batches, so the graph takes one item at a time
            items = [self._request.infer([*inputs[:-1], item[None]]).to_tuple() for item in inputs[-1]]
        return items[0] if len(items) == 1 else tuple(map(np.concatenate, zip(*items, strict=True)))


def checked_graph(module: Any, source: str, examples: Sequence[Any], device: str) -> Graph:
    """Run a PyTorch module on a GPU, as far as it agrees with f32 on `examples`.

    On CUDA it runs in half precision, or else in f32. On MPS it runs in f32, or else on the CPU.
    """
    if device != "mps" and (source in _ALWAYS_F32 or precision.requested_precision() == "f32"):
        return module_graph(module, source, device)
    safe_device = "cpu" if device == "mps" else device
    reference = _to_numpy(module_graph(module, source, safe_device)(*examples))
    graph = module_graph(module, source, device, half=device != "mps")
    error = precision.output_error(source, _to_numpy(graph(*examples)), reference)
    if error <= precision.TOLERANCES["f32" if device == "mps" else "f16"]:
        return graph
    if device == "mps":
        _log_fallback(source, "on MPS", error, "on the CPU")
    else:
        _log_fallback(source, "in half precision", error, "in f32")
    return module_graph(module, source, safe_device)


def torch_graph(checkpoint: Checkpoint, source: str, device: str) -> Graph:
    """Run the class named `source` among the checkpoint's sources through PyTorch, in f32."""
    return module_graph(checkpoint.module(source), source, device)


def module_graph(module: Any, source: str, device: str, half: bool = False) -> Graph:
    """Move a PyTorch module to `device`, and run it there in f32 or under half-precision autocast."""
    import torch

    kind = torch.device(device).type
    lock: AbstractContextManager[Any] = _MPS_LOCK if kind == "mps" else nullcontext()
    with lock:
        module.to(device)

    def to_tensor(array: Any) -> torch.Tensor:
        tensor = array.to(device) if torch.is_tensor(array) else torch.tensor(array, device=device)
        return tensor.float() if tensor.is_floating_point() and not half else tensor

    def run(*inputs: Any) -> tuple[Any, ...]:
        with lock, torch.inference_mode(), torch.autocast(kind, torch.float16) if half else nullcontext():
            outputs = module(*map(to_tensor, inputs))
            return tuple(outputs) if source == "Encode" and kind == "cuda" else _to_numpy(outputs)

    return run


def _to_numpy(outputs: Sequence[Any]) -> tuple[NDArray[Any], ...]:
    return tuple(x if isinstance(x, np.ndarray) else x.float().cpu().numpy() for x in outputs)


def _log_fallback(source: str, tried: str, error: float, fallback: str) -> None:
    log.warning("The graph %s is off by %.0f%% %s, so it runs %s", source, 100 * error, tried, fallback)
