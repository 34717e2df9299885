"""The program that derives a card or a graph from a checkpoint's folder, and the function that starts it.

It is a process of its own, so that the gigabytes which PyTorch takes are given back before tracking goes on.
"""

import io
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from masklet.errors import first_line
from masklet.models.runtime import cache
from masklet.models.runtime.precision import TOLERANCES, output_error
from masklet.utils.telemetry import quiet_hub, quiet_openvino


class GraphTask(NamedTuple):
    """Describes a graph to compile: the class `source` of the module `sources`."""

    sources: str
    source: str
    examples: Sequence[NDArray[Any]]
    """Inputs that fix the graph's shapes, and on which a reduced precision is checked."""
    precision: str
    quantizer: str | None
    """The function of `quantise` that makes the graph int8."""


def cpu_options(precision: str) -> dict[str, Any]:
    """Return OpenVINO's options for a graph. What an int8 graph leaves unquantised runs in f32."""
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "ENABLE_CPU_PINNING": False,  # our other threads share the cores
    }


def run_process(folder: Path, path: Path, task: GraphTask | None) -> str | None:
    """Have a new process write a graph to `path`, or the card if `task` is None. Return why it failed."""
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
        pickle.dump((folder, path, task), child.stdin)
        child.stdin.flush()  # and it stays open, since the child exits when it closes
        messages = child.stdout.read()
        child.wait()
    if child.returncode == 1 and (lines := messages.decode(errors="replace").splitlines()):
        return lines[-1]
    return "its compilation was killed" if child.returncode else None


def write_graph(folder: Path, path: Path, task: GraphTask) -> None:
    """Compile a graph for this processor: in the task's precision if that passes the check, else in f32."""
    import torch

    from masklet.models.runtime import quantize

    openvino = quiet_openvino()
    module = getattr(import_module(task.sources), task.source)(folder).eval()
    inputs = tuple(map(torch.tensor, task.examples))
    with torch.no_grad():
        model = openvino.convert_model(module, example_input=inputs, input=[tuple(x.shape) for x in inputs])

    def compile_in(precision: str) -> Any:
        copy = model.clone()
        if precision == "int8" and task.quantizer:
            getattr(quantize, task.quantizer)(copy)
        return openvino.Core().compile_model(copy, "CPU", cpu_options(precision))

    precision, error = task.precision, 0.0
    compiled = compile_in(precision)
    if precision != "f32":
        with torch.no_grad():
            reference = [output.numpy() for output in module(*inputs)]
        error = output_error(task.source, compiled(list(task.examples)).to_tuple(), reference)
        if error > TOLERANCES[precision]:
            precision, compiled = "f32", compile_in("f32")
    compiled.export_model(blob := io.BytesIO())
    cache.write(path, {"precision": precision, "error": error}, blob.getbuffer())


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
    folder, path, task = pickle.load(sys.stdin.buffer)
    _exit_with_parent()
    quiet_hub()
    try:
        if task:
            write_graph(folder, path, task)
        else:
            from masklet.models.modules import sources

            cache.write(path, sources.describe(folder))
    except Exception as error:
        sys.stdout.flush()
        sys.exit(f"\n{first_line(error)}")
