"""Spreading work over a Ray cluster, with a task for each video."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from masklet.errors import MaskletError, first_line
from masklet.pipeline.ray_node import connecting_to
from masklet.utils.telemetry import import_ray

Result = TypeVar("Result")

_MAX_RETRIES = 3  # of a video whose worker died; each goes on from its last stored window
_MAX_CORES = 4  # for a worker: one video gains little from more


def map_on_workers(
    work: Callable[[str, Path], Result], videos: Mapping[str, Path], address: str, device: str
) -> Iterator[tuple[str, Result | MaskletError]]:
    """Call `work(name, path)` for each video, and yield each name with its result, or why its worker failed.

    A program that has connected to Ray already keeps its connection.
    """
    ray = import_ray()
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(ray, address)
            stack.callback(ray.shutdown)
        task = ray.remote(max_retries=_MAX_RETRIES, max_calls=0, **_resources(ray, device))(_call)
        shared_work = ray.put(work)  # once, since it may hold a user's own models
        pending = {task.remote(shared_work, name, path): name for name, path in videos.items()}
        stack.callback(lambda: [ray.cancel(each, force=True) for each in pending])
        while pending:
            (done,), _ = ray.wait(list(pending))
            name = pending.pop(done)
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                result = MaskletError(f"its worker failed: {first_line(getattr(error, 'cause', error))}")
            yield name, result


def _call(work: Callable[[str, Path], Result], name: str, path: Path) -> Result:
    return work(name, path)


def _connect(ray: Any, address: str) -> None:
    if address in ("", "local"):  # Ray would start a head, which probes for a cloud whatever we switch off
        raise MaskletError("`ray` needs a running cluster's address, or auto; start one with masklet node")
    with connecting_to(address):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)


def _resources(ray: Any, device: str) -> dict[str, float]:
    """Return what a task reserves: a GPU if there are any, or else few enough cores for two workers."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if device.startswith("cuda") or (device == "auto" and any(node.get("GPU") for node in nodes)):
        return {"num_gpus": 1}
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU")]
    return {"num_cpus": max(min(_MAX_CORES, sum(cores) // 2, *cores), 1)}
