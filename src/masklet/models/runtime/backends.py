"""Loading a network's graphs with the right backend: OpenVINO on a CPU, and PyTorch on a GPU."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from masklet.errors import unknown_name_error
from masklet.models.runtime import cache, export, openvino_backend, torch_backend
from masklet.models.runtime.calibration import calibration_images
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import Arrays, Graph, GraphSpec
from masklet.utils.lockstep import out_of_step

Module = TypeVar("Module")

_CPU_BACKENDS = ("openvino", "torch")


def cpu_backend() -> str:
    """Return `$MASKLET_BACKEND`, or else openvino."""
    backend = os.environ.get("MASKLET_BACKEND") or _CPU_BACKENDS[0]
    if backend not in _CPU_BACKENDS:
        raise unknown_name_error("MASKLET_BACKEND", backend, _CPU_BACKENDS)
    return backend


def load_module(checkpoint: Checkpoint, load: Callable[[Path], Module]) -> Module:
    """Load a checkpoint's PyTorch module in this process, in evaluation mode."""
    module: Any = checkpoint.read(load)
    return module.eval()


def cached_metadata(checkpoint: Checkpoint, describe: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """Return what `describe` says of a checkpoint's folder. It is cached, so a later run needs no PyTorch."""
    if cpu_backend() == "torch":
        return checkpoint.read(describe)
    path = checkpoint.cache / "card.json"
    return (cache.read(path) or export.run(export.MetadataTask(describe), checkpoint, path)).metadata


class Network(Generic[Module]):
    """A checkpoint on a device. All of its PyTorch graphs share one copy of the weights.

    `load` makes the PyTorch module of the checkpoint's folder. It must be picklable, and import PyTorch only
    when it is called.
    """

    def __init__(self, checkpoint: Checkpoint, load: Callable[[Path], Module], device: str) -> None:
        self._checkpoint = checkpoint
        self._load = load
        self._device = device
        self._graphs: dict[tuple[str, Hashable], Graph] = {}
        self._loading = threading.RLock()  # one graph's examples may come from another

    def graph(
        self,
        spec: GraphSpec,
        key: Hashable,
        examples: Callable[[], Arrays],
        calibration: Iterable[Arrays] | None = None,
    ) -> Graph:
        """Return the graph for the input shapes that `key` stands for, and load it the first time."""
        with self._loading:
            if (spec.name, key) not in self._graphs:
                graph = out_of_step(lambda: self.load_graph(spec, examples(), calibration))
                self._graphs[spec.name, key] = graph
            return self._graphs[spec.name, key]

    def load_graph(
        self, spec: GraphSpec, examples: Arrays, calibration: Iterable[Arrays] | None = None
    ) -> Graph:
        """Load a graph for inputs like `examples`.

        A reduced precision is checked on them, so they must derive from `precision.probe_images`. int8 takes
        its ranges from `calibration`, which a graph that takes only an image may leave out.
        """
        if self._device == "mps":
            return torch_backend.mps_graph(
                self._module, load_module(self._checkpoint, self._load), spec, examples
            )
        if self._device != "cpu":
            return torch_backend.half_precision_graph(self._module, spec, examples, self._device)
        if cpu_backend() == "torch":
            return torch_backend.torch_graph(self._module, spec, "cpu")
        calibration = calibration or calibration_images(examples[0].shape)
        return openvino_backend.compiled_graph(self._checkpoint, self._load, spec, examples, calibration)

    @cached_property
    def _module(self) -> Module:
        return load_module(self._checkpoint, self._load)
