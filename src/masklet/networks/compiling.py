"""The program that derives a card or a graph from a checkpoint's folder. `Checkpoint.derive` runs it.

It is a process of its own, so that the gigabytes which PyTorch takes are given back before tracking goes on.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from masklet.errors import first_line
from masklet.files import replacing
from masklet.networks.telemetry import quiet_hub, quiet_openvino


def write_card(folder: Path, path: Path) -> None:
    from masklet.networks import sources

    with replacing(path) as scratch:
        scratch.write_text(json.dumps(sources.describe(folder)), encoding="utf-8")


def write_graph(
    folder: Path, path: Path, sources: str, source: str, inputs: list[Any], quantiser: str | None
) -> None:
    """`inputs` are each one's shape and NumPy type. `quantiser` names a function of `quantise`."""
    import torch

    from masklet.networks import quantise

    openvino = quiet_openvino()
    with torch.no_grad():
        model = openvino.convert_model(
            getattr(import_module(sources), source)(folder).eval(),
            example_input=tuple(torch.zeros(shape, dtype=getattr(torch, kind)) for shape, kind in inputs),
            input=[tuple(shape) for shape, _ in inputs],
        )
    if quantiser:
        getattr(quantise, quantiser)(model)
    # The XML file appears last, since it is what marks the graph as cached.
    with replacing(path) as graph, replacing(path.with_suffix(".bin")) as weights:
        openvino.serialize(model, graph, weights)


def main(folder: str, path: str, graph: str) -> None:
    """On failure, the last line of standard error is the cause."""
    quiet_hub()
    try:
        if task := json.loads(graph):
            write_graph(Path(folder), Path(path), **task)
        else:
            write_card(Path(folder), Path(path))
    except Exception as error:
        sys.exit(f"\n{first_line(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
