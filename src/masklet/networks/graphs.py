"""Running a network: compiled by OpenVINO on a CPU, or by PyTorch on any device."""

import logging
import os
import platform
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.errors import unknown
from masklet.networks import cache
from masklet.networks.checkpoints import Checkpoint
from masklet.networks.telemetry import quiet_openvino

log = logging.getLogger(__name__)

PRECISIONS = ("bf16", "int8", "f32")

# By checkpoint or by sources: the graphs whose accuracy in int8 has been measured, and what makes them so.
_SURVIVE_INT8: dict[tuple[str | None, str], str] = {
    ("facebook/detr-resnet-50", "Detect"): "quantise_convolutions",
    ("facebook/sam2.1-hiera-tiny", "Encode"): "quantise_linears",
    ("timm/resnet50.a1_in1k", "Classify"): "quantise_convolutions",
    ("masklet.hevis.network", "Encode"): "quantise_convolutions",
}

Graph = Callable[..., tuple[Any, ...]]
"""Arrays in, float32 arrays out, from any thread.

The inputs are like the examples that it was loaded with, except that the last may be a batch of any
length. The outputs of `Encode` stay on their device, since only `Decode` reads them.
"""


def load_graph(checkpoint: Checkpoint, source: str, examples: Sequence[NDArray[Any]], device: str) -> Graph:
    """The class named `source` among the checkpoint's sources, ready to run on `device`."""
    if device == "cpu":
        return compiled_graph(checkpoint, source, examples)
    return torch_graph(checkpoint, source, device)


def cpu_precision() -> str:
    """bf16 where the processor has it, else int8 on x86 and f32 on others; or `$MASKLET_PRECISION`."""
    if wanted := os.environ.get("MASKLET_PRECISION"):
        if wanted not in PRECISIONS:
            raise unknown("MASKLET_PRECISION", wanted, PRECISIONS)
        return wanted
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return "f32"
    abilities = quiet_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bf16" if "BF16" in abilities else "int8"


def compiled_graph(checkpoint: Checkpoint, source: str, examples: Sequence[NDArray[Any]]) -> Graph:
    """Convert once for these input shapes, then load from the cache."""
    precision = cpu_precision()
    quantiser = _SURVIVE_INT8.get((checkpoint.body, source), _SURVIVE_INT8.get((checkpoint.sources, source)))
    quantiser = quantiser if precision == "int8" else None
    shape = "x".join(map(str, examples[0].shape))
    path = checkpoint.cache / f"{source}-{shape}{'-int8' if quantiser else ''}" / cache.GRAPH
    if not path.exists():
        checkpoint.fetch()
        log.info("Compiling the %s %s (once): %s", checkpoint.role, checkpoint.name, path.parent.name)
        inputs = [(example.shape, example.dtype.name) for example in examples]
        checkpoint.derive(path, sources=checkpoint.sources, source=source, inputs=inputs, quantiser=quantiser)
    cache.use(path.parent)
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "CACHE_DIR": str(path.parent),  # as compiled for this processor, it loads up to six times faster
        "ENABLE_CPU_PINNING": False,  # our other threads share the cores
    }
    request = quiet_openvino().Core().compile_model(path, "CPU", options).create_infer_request()
    busy = threading.Lock()

    def run(*inputs: NDArray[Any]) -> tuple[Any, ...]:
        with busy:  # a CPU gains nothing from batches, so the graph takes one item at a time
            items = [request.infer([*inputs[:-1], item[None]]).to_tuple() for item in inputs[-1]]
        return items[0] if len(items) == 1 else tuple(map(np.concatenate, zip(*items, strict=True)))

    return run


def torch_graph(checkpoint: Checkpoint, source: str, device: str) -> Graph:
    return module_graph(checkpoint.module(source).to(device), source, device)


def module_graph(module: Any, source: str, device: str) -> Graph:
    """Run a PyTorch module that is on the device, in half precision on CUDA."""
    import torch

    half = device.startswith("cuda")

    def run(*inputs: Any) -> tuple[Any, ...]:
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=half):
            outputs = module(*(x if torch.is_tensor(x) else torch.tensor(x, device=device) for x in inputs))
        return tuple(x if source == "Encode" else x.float().cpu().numpy() for x in outputs)

    return run
