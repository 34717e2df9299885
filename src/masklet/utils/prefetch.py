"""Run an iterator one item ahead, or its jobs one behind, to keep a second core busy."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from masklet.utils.cores import is_sharing_cores, sharing_executor

Item = TypeVar("Item")


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, computing each on another thread while the last one is used. No item may be None."""
    with sharing_executor(1, is_sharing_cores()) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item


def run_behind(jobs: Iterator[Callable[[], Item]]) -> Iterator[Item]:
    """Yield the results of jobs, each of which runs on another thread while the next is prepared.

    A job starts once the last result has been used. If preparing fails, the running job is finished first.
    """
    with sharing_executor(1) as executor:
        running = None
        for job in jobs:
            if running:
                yield running.result()
            running = executor.submit(job)
        if running:
            yield running.result()
