"""Running a graph on a CPU, compiled by OpenVINO and kept in the cache."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from queue import LifoQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklet.models.runtime import cache, export, openvino_core, precision
from masklet.models.runtime.checkpoints import Checkpoint
from masklet.models.runtime.graphs import Arrays, Graph, GraphSpec
from masklet.utils.cores import is_sharing_cores
from masklet.utils.files import short_digest
from masklet.utils.telemetry import import_openvino

log = logging.getLogger(__name__)


def compiled_graph(
    checkpoint: Checkpoint,
    load: Callable[[Path], Any],
    spec: GraphSpec,
    examples: Arrays,
    calibration: Iterable[Arrays],
) -> Graph:
    """Load a graph from the cache, after compiling and checking it if this processor has no sound copy."""
    wanted = precision.cpu_precision()
    wanted = wanted if (spec.allows_int8 if wanted == "int8" else spec.allows_half) else "f32"
    name = f"{spec.name}-{'x'.join(map(str, examples[0].shape))}-{wanted}"
    key = short_digest([example.shape for example in examples], precision.processor_id())
    path = checkpoint.cache / f"{name}-{key}" / cache.GRAPH
    if not (entry := cache.read(path)):
        _ = checkpoint.folder  # any download comes first, with its own message
        samples = list(calibration) if wanted == "int8" else []
        tolerance = precision.tolerance(
            wanted, is_measured=spec.measured_backbone in (None, checkpoint.backbone)
        )
        log.info("Compiling the %s %s (once): %s", checkpoint.role, checkpoint.name, name)
        entry = export.run(
            export.GraphTask(load, spec, examples, wanted, tolerance, samples), checkpoint, path
        )
        if entry.metadata["precision"] != wanted:
            precision.log_fallback(spec, entry.metadata["error"], f"in {wanted}", "in f32")
    cache.use(path.parent)
    graph = _CompiledGraph(entry)
    return graph.item_by_item if spec.is_batched else graph.run


class _CompiledGraph:
    """Runs a compiled graph of the cache. It holds the entry, whose mapped bytes are the graph's weights."""

    def __init__(self, entry: cache.Entry) -> None:
        self._entry = entry
        self._idle: dict[bool, LifoQueue[Any]] = {False: LifoQueue(), True: LifoQueue()}
        for is_sharing in (False, True, True):  # one request for all cores, and one for each half
            self._idle[is_sharing].put(None)  # which is made when it is first needed

    def run(self, *inputs: NDArray[Any]) -> tuple[Any, ...]:
        idle = self._idle[is_sharing_cores()]
        request = idle.get()
        try:
            request = request or self._new_request()
            return request.infer(inputs, share_inputs=True).to_tuple()
        finally:
            idle.put(request)

    def _new_request(self) -> Any:
        blob = import_openvino().Tensor(self._entry.data, shared_memory=True)
        options = export.cpu_options(self._entry.metadata["precision"])
        if is_sharing_cores():
            options["INFERENCE_NUM_THREADS"] = max(openvino_core.num_threads() // 2, 1)
        return openvino_core.core().import_model(blob, "CPU", options).create_infer_request()

    def item_by_item(self, *inputs: NDArray[Any]) -> tuple[Any, ...]:
        """Run on each item of the last input in turn, since a CPU gains nothing from batches."""
        *shared, batch = inputs
        items = [self.run(*shared, item[None]) for item in batch]
        return items[0] if len(items) == 1 else tuple(map(np.concatenate, zip(*items, strict=True)))
