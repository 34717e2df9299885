"""Sharing the processor's cores between threads that each run networks.

Our graphs are small, so two calls side by side, each on half of the cores, finish sooner than one after the
other on all of them. A thread that has nothing to run beside it keeps them all.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_IS_SHARING = ContextVar("is_sharing", default=False)


def is_sharing_cores() -> bool:
    """Return whether this thread's networks are to leave half of the cores to other threads."""
    return _IS_SHARING.get()


@contextmanager
def sharing_cores(is_sharing: bool) -> Iterator[None]:
    """Say whether this thread shares the cores during a block."""
    token = _IS_SHARING.set(is_sharing)
    try:
        yield
    finally:
        _IS_SHARING.reset(token)


def sharing_executor(num_threads: int, is_sharing: bool = True) -> ThreadPoolExecutor:
    """Return an executor whose threads share the cores."""
    return ThreadPoolExecutor(num_threads, initializer=_IS_SHARING.set, initargs=(is_sharing,))
