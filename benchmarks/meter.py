"""Where a run's time goes. Threads overlap, so calls are counted during the run and timed alone after it."""

import timeit
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from masklet.models.runtime import backends

_items: Counter[tuple[str, tuple[int, ...]]] = Counter()
_replays: dict[tuple[str, tuple[int, ...]], Callable[[], object]] = {}
_load_graph = backends.load_graph


def _load_counted(checkpoint: Any, source: str, examples: Sequence[Any], device: str) -> backends.Graph:
    graph, key = _load_graph(checkpoint, source, examples, device), (source, examples[0].shape)
    _replays[key] = partial(graph, *examples)

    def run(*inputs: Any) -> tuple[Any, ...]:
        _items[key] += len(inputs[-1])
        return graph(*inputs)

    return run


def install() -> None:
    """Count the calls of every graph that this process loads from now on."""
    backends.load_graph = _load_counted


def reset() -> None:
    _items.clear()


def seconds() -> dict[str, float]:
    """By kind of graph, what its calls take with the processor to themselves."""
    totals: dict[str, float] = {}
    for key, count in _items.items():
        median = sorted(timeit.repeat(_replays[key], number=1, repeat=7))[3]
        totals[key[0]] = totals.get(key[0], 0) + count * median
    return totals
