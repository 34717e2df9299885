"""Spreading a collection over a Ray cluster: a task for each video, and a model for each worker."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from masklet.errors import MaskletError, first_line
from masklet.pipeline.batch import Batch, Outcome
from masklet.pipeline.ray_node import connecting_to
from masklet.settings import NETWORKS, Options
from masklet.utils.telemetry import quiet_ray

_RETRIES = 3  # of a video whose worker died; each goes on from its last stored window
_CORES = 4  # for a worker: one video gains little from more

_loaded: dict[str, Batch] = {}
"""A worker keeps its networks from one task to the next."""


def spread(batch: Batch, videos: Mapping[str, Path], address: str) -> Iterator[Outcome]:
    """A program that has connected to Ray already keeps its connection."""
    ray = quiet_ray()
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(ray, address)
            stack.callback(ray.shutdown)
        task = ray.remote(max_retries=_RETRIES, max_calls=0, **_needs(ray, batch.device))(_attempt)
        shared = _with_whole_paths(batch)
        pending = {task.remote(shared, name, path.absolute()): name for name, path in videos.items()}
        stack.callback(lambda: [ray.cancel(each, force=True) for each in pending])
        while pending:
            ((done,), _) = ray.wait(list(pending))
            name = pending.pop(done)
            try:
                error, skipped = ray.get(done)
            except ray.exceptions.RayError as fault:
                error, skipped = f"its worker failed: {first_line(getattr(fault, 'cause', fault))}", False
            yield Outcome(videos[name], batch.output / name, error, skipped)


def _connect(ray: Any, address: str) -> None:
    if address in ("", "local"):  # Ray would start a head, which probes for a cloud whatever we switch off
        raise MaskletError("`ray` needs a running cluster's address, or auto; start one with masklet node")
    with connecting_to(address):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)


def _needs(ray: Any, device: str) -> dict[str, float]:
    """A GPU each if there are any. Otherwise some cores, few enough that there are two workers."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if device.startswith("cuda") or (device == "auto" and any(node.get("GPU") for node in nodes)):
        return {"num_gpus": 1}
    cores = [int(node.get("CPU", 0)) for node in nodes]
    return {"num_cpus": max(min(_CORES, sum(cores) // 2, *filter(None, cores)), 1)}


def _with_whole_paths(batch: Batch) -> Batch:
    """A worker has another working folder."""
    settings: Any = dict(batch.settings)
    for role in NETWORKS:
        if settings.get(role) and os.path.isdir(settings[role]):  # noqa: PTH112
            settings[role] = str(Path(settings[role]).absolute())
    return replace(batch, output=batch.output.absolute(), settings=Options(**settings))  # type: ignore[typeddict-item]


def _attempt(batch: Batch, name: str, source: Path) -> tuple[str | None, bool]:
    outcome = _loaded.setdefault(repr(batch), batch).attempt(name, source)
    return outcome.error, outcome.skipped
