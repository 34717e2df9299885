"""Exporting a checkpoint to the cache: its compiled graphs, and its metadata.

Each task runs in the `worker`'s process.
"""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from masklet.models.runtime import cache, openvino_core, worker
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import Arrays, GraphSpec
from masklet.models.runtime.precision import output_error
from masklet.utils.telemetry import import_openvino


class MetadataTask(NamedTuple):
    """Caches what a function says of a checkpoint's folder."""

    describe: Callable[[Path], dict[str, Any]]

    def write(self, folder: Path, path: Path) -> None:
        cache.write(path, self.describe(folder))


class GraphTask(NamedTuple):
    """Compiles a graph for this processor: in `precision` if that passes the check, and otherwise in f32."""

    load: Callable[[Path], Any]
    spec: GraphSpec
    examples: Arrays
    """Inputs that fix the graph's shapes, and on which a reduced precision is checked."""
    precision: str
    tolerance: float = 0.0
    calibration: Sequence[Arrays] = ()
    """The inputs from which int8 takes its ranges."""

    def write(self, folder: Path, path: Path) -> None:
        model, reference = self.convert(folder)
        compiled, precision, error = self._compile(model, self.precision), self.precision, 0.0
        if precision != "f32":
            error = output_error(self.spec, compiled(list(self.examples)).to_tuple(), reference)
            if error > self.tolerance:
                compiled, precision = self._compile(model, "f32"), "f32"
        compiled.export_model(blob := io.BytesIO())
        cache.write(path, {"precision": precision, "error": error}, blob.getbuffer())

    def convert(self, folder: Path) -> tuple[Any, Arrays]:
        """Trace the graph to an OpenVINO model, and return that with PyTorch's outputs for the examples."""
        import torch

        forward = self.spec.forward

        class Traced(torch.nn.Module):
            def __init__(self, module: torch.nn.Module) -> None:
                super().__init__()
                self.module = module

            def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
                return forward(self.module, *inputs)

        traced, inputs = Traced(self.load(folder)).eval(), tuple(map(torch.tensor, self.examples))
        with torch.no_grad():
            reference = [output.numpy() for output in traced(*inputs)]
            shapes = [
                [-1 if axis in free else length for axis, length in enumerate(tensor.shape)]
                for tensor, free in zip(inputs, self.spec.free_axes or [()] * len(inputs), strict=True)
            ]
            return import_openvino().convert_model(traced, example_input=inputs, input=shapes), reference

    def _compile(self, model: Any, precision: str) -> Any:
        from masklet.models.runtime.quantize import quantize

        model = model.clone()
        if precision == "int8":
            quantize(model, self.calibration, self.spec.float_layers)
        return openvino_core.core().compile_model(model, "CPU", cpu_options(precision))


def cpu_options(precision: str) -> dict[str, Any]:
    """Return OpenVINO's options for a graph. What an int8 graph leaves unquantised runs in f32."""
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "ENABLE_CPU_PINNING": False,  # our other threads share the cores
    }


def run(task: GraphTask | MetadataTask, checkpoint: Checkpoint, path: Path) -> cache.Entry:
    """Do a task for a checkpoint in the worker's process, and return the entry that it wrote at `path`."""
    if cause := worker.call(task.write, checkpoint.folder, path):
        raise checkpoint.unusable(cause)
    if not (entry := cache.read(path)):
        raise checkpoint.unusable(f"{path} was written but cannot be read back; set MASKLET_CACHE")
    return entry
