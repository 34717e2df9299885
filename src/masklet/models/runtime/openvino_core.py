"""The one OpenVINO `Core` of a process."""

import threading
from functools import cache
from typing import Any

from masklet.utils.telemetry import import_openvino

_creating = threading.Lock()


def core() -> Any:
    """Return the `Core`, which lasts as long as the process.

    Each `Core`'s CPU plugin gives its thread a stack for signals, and puts the previous one back when it is
    freed. Two that are freed in the order of their creation leave a freed stack in place, and then the next
    signal, such as Ctrl-C, crashes the process.
    """
    with _creating:
        return _create()


@cache
def num_threads() -> int:
    """Return how many threads OpenVINO gives a graph by itself: as a rule, one for each physical core."""
    openvino = import_openvino()
    x = openvino.opset13.parameter([1])
    compiled = core().compile_model(openvino.Model([openvino.opset13.relu(x)], [x]), "CPU")
    return int(compiled.get_property("INFERENCE_NUM_THREADS"))


@cache
def _create() -> Any:
    return import_openvino().Core()
