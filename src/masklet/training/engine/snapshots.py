"""Snapshots: all that an interrupted run needs to resume exactly, in one safetensors file."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn
from torch.optim import Optimizer

from masklet.utils.files import atomic_write


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: Any) -> None:
    """Write tensors atomically as safetensors, with metadata as JSON."""
    with atomic_write(path) as scratch:
        plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        scratch.write_bytes(safetensors.torch.save(plain, {"facts": json.dumps(metadata)}))


def save(path: Path, module: nn.Module, optimiser: Optimizer, **metadata: Any) -> None:
    """Write a snapshot of a module's and an optimiser's state."""
    tensors = {f"module/{name}": tensor for name, tensor in module.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    write_tensors(path, tensors, **metadata)


def restore(path: Path, module: nn.Module, optimiser: Optimizer) -> dict[str, Any] | None:
    """Load a snapshot and return its metadata. If its keys differ from the module's, return None."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    with safetensors.safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            group, name = key.split("/")
            groups[group][name] = file.get_tensor(key).clone()
        metadata = json.loads(file.metadata()["facts"])
    if groups["module"].keys() != module.state_dict().keys():
        return None
    module.load_state_dict(groups.pop("module"))
    state = {int(index): tensors for index, tensors in groups.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return metadata
