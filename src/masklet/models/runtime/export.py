"""Exporting a checkpoint to the cache: its compiled graphs, and its metadata.

That runs in a process of its own, so that the gigabytes which PyTorch takes are given back before tracking.
"""

import io
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from masklet.errors import first_line
from masklet.models.runtime import cache, openvino_core
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import Arrays, GraphSpec
from masklet.models.runtime.precision import TOLERANCES, output_error
from masklet.utils.telemetry import import_hub, import_openvino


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

    def write(self, folder: Path, path: Path) -> None:
        model, reference = self._convert(folder)
        compiled, precision, error = self._compile(model, self.precision), self.precision, 0.0
        if precision != "f32":
            error = output_error(self.spec, compiled(list(self.examples)).to_tuple(), reference)
            if error > TOLERANCES[precision] or _has_slow_int8_kernels(compiled):
                compiled, precision = self._compile(model, "f32"), "f32"
        compiled.export_model(blob := io.BytesIO())
        cache.write(path, {"precision": precision, "error": error}, blob.getbuffer())

    def _convert(self, folder: Path) -> tuple[Any, Arrays]:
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
        if precision == "int8" and self.spec.int8_layers:
            quantize(model, self.spec.int8_layers, self.examples)
        return openvino_core.core().compile_model(model, "CPU", cpu_options(precision))


def _has_slow_int8_kernels(compiled: Any) -> bool:
    """Return whether a linear layer got oneDNN's generic int8 kernel, as on AVX2, where f32 is quicker."""
    layers = (node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops())
    kernels = {(layer["layerType"].astype(str), layer["primitiveType"].astype(str)) for layer in layers}
    return ("FullyConnected", "jit_gemm_I8") in kernels


def cpu_options(precision: str) -> dict[str, Any]:
    """Return OpenVINO's options for a graph. What an int8 graph leaves unquantised runs in f32."""
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "ENABLE_CPU_PINNING": False,  # our other threads share the cores
    }


def run(task: GraphTask | MetadataTask, checkpoint: Checkpoint, path: Path) -> cache.Entry:
    """Do a task for a checkpoint in a new process, and return the entry that it wrote at `path`."""
    if cause := _run_child(task, checkpoint.folder, path):
        raise checkpoint.unusable(cause)
    if not (entry := cache.read(path)):
        raise checkpoint.unusable(f"{path} was written but cannot be read back; set MASKLET_CACHE")
    return entry


def _run_child(task: GraphTask | MetadataTask, folder: Path, path: Path) -> str | None:
    """Run the process, and return why it failed if it did."""
    command = [sys.executable, "-Pc", f"from {__name__} import main; main()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe, messages = subprocess.PIPE, b""
    with (
        suppress(BrokenPipeError),  # it died before it read the task
        subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
        ) as child,
    ):
        assert child.stdin
        assert child.stdout
        pickle.dump((task, folder, path), child.stdin)
        child.stdin.flush()  # and it stays open, since the child exits when it closes
        messages = child.stdout.read()
        child.wait()
    if child.returncode == 1 and (lines := messages.decode(errors="replace").splitlines()):
        return lines[-1]
    return "its compilation was killed" if child.returncode else None


def _exit_with_parent() -> None:
    """End this process when standard input closes, which it does however the parent ends."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a pending read of it would block imports

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(2)

    threading.Thread(target=wait, daemon=True).start()


def main() -> None:
    """Do the task on standard input. On failure, the last line of standard error is the cause."""
    task, folder, path = pickle.load(sys.stdin.buffer)
    _exit_with_parent()
    import_hub()
    try:
        task.write(folder, path)
    except Exception as error:
        sys.stdout.flush()
        sys.exit(f"\n{first_line(error)}")
