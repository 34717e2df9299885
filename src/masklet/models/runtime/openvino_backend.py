"""Running a graph on a CPU, compiled by OpenVINO and kept in the cache."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime import cache, export, openvino_core, precision
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import Arrays, Graph, GraphSpec
from masklet.utils.files import short_digest
from masklet.utils.telemetry import import_openvino

log = logging.getLogger(__name__)


def compiled_graph(
    checkpoint: Checkpoint, load: Callable[[Path], Any], spec: GraphSpec, examples: Arrays
) -> Graph:
    """Load a graph from the cache, after compiling and checking it if this processor has no sound copy."""
    wanted = _allowed_precision(spec, checkpoint)
    name = f"{spec.name}-{'x'.join(map(str, examples[0].shape))}-{wanted}"
    key = short_digest([example.shape for example in examples], precision.processor_id())
    path = checkpoint.cache / f"{name}-{key}" / cache.GRAPH
    if not (entry := cache.read(path)):
        _ = checkpoint.folder  # any download comes first, with its own message
        log.info("Compiling the %s %s (once): %s", checkpoint.role, checkpoint.name, name)
        entry = export.run(export.GraphTask(load, spec, examples, wanted), checkpoint, path)
        if entry.metadata["error"] > precision.TOLERANCES[wanted]:
            precision.log_fallback(spec, entry.metadata["error"], f"in {wanted}", "in f32")
    cache.use(path.parent)
    return _CompiledGraph(entry)


def _allowed_precision(spec: GraphSpec, checkpoint: Checkpoint) -> str:
    wanted = precision.cpu_precision()
    allows_int8 = spec.int8_layers is not None and spec.int8_backbone in (None, checkpoint.backbone)
    return wanted if (allows_int8 if wanted == "int8" else spec.allows_half) else "f32"


class _CompiledGraph:
    """Runs a compiled graph of the cache. It holds the entry, whose mapped bytes are the graph's weights."""

    def __init__(self, entry: cache.Entry) -> None:
        openvino = import_openvino()
        blob = openvino.Tensor(entry.data, shared_memory=True)
        options = export.cpu_options(entry.metadata["precision"])
        self._request = openvino_core.core().import_model(blob, "CPU", options).create_infer_request()
        self._entry = entry
        self._busy = threading.Lock()

    def __call__(self, *inputs: NDArray[Any]) -> tuple[Any, ...]:
        *shared, batch = inputs
        with self._busy:  # a CPU gains nothing from batches, so the graph takes one item at a time
            items = [self._request.infer([*shared, item[None]]).to_tuple() for item in batch]
        return items[0] if len(items) == 1 else tuple(map(np.concatenate, zip(*items, strict=True)))
