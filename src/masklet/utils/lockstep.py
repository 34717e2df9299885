"""Running one function on many objects at once, so that code for one object serves a batch too.

On a CPU the objects' networks then run side by side. A GPU's graph waits until every object has called it or
another, and runs the calls together. Which calls meet depends on the code alone, and never on timing.
"""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from masklet.utils.cores import sharing_cores, sharing_executor

Result = TypeVar("Result")

_MAX_BATCH_SIZE = 32
_MAX_THREADS = 4096  # in effect no limit, since an object that got no thread would keep the others waiting
_MEMBER: ContextVar[tuple["_Group", int] | None] = ContextVar("member", default=None)


def map_in_lockstep(function: Callable[..., Result], *iterables: Iterable[Any]) -> list[Result]:
    """Do what `map` does with iterables of one length, on several threads."""
    jobs = [partial(function, *arguments) for arguments in zip(*iterables, strict=True)]
    if len(jobs) == 1:
        return [jobs[0]()]
    groups = (_Group(jobs[start : start + _MAX_BATCH_SIZE]) for start in range(0, len(jobs), _MAX_BATCH_SIZE))
    return [result for group in groups for result in group.run()]


def call_batched(run_batch: Callable[[list[Any]], Sequence[Result]], key: Hashable, item: Any) -> Result:
    """Return an item's result, from one batch with the items of the same `key` that others in step give."""
    if not (member := _MEMBER.get()):
        return run_batch([item])[0]
    group, rank = member
    future: Future[Result] = Future()
    group.add_thread()
    group.arrive(_Call(rank, run_batch, key, item, future))
    return future.result()


def out_of_step(function: Callable[[], Result]) -> Result:
    """Call a function without waiting for other objects, as is needed while holding a lock."""
    context = copy_context()
    context.run(_MEMBER.set, None)
    return context.run(function)


class _Call(NamedTuple):
    rank: int
    run_batch: Callable[[list[Any]], Sequence[Any]]
    key: Hashable
    item: Any
    future: Future[Any]


class _Group:
    """The jobs of one batch. Two threads take them in turn, and one more for each job that waits in a call.

    The last job to make a call or to end runs all the waiting calls.
    """

    def __init__(self, jobs: Sequence[Callable[[], Any]]) -> None:
        self._unstarted = deque(enumerate(jobs))
        self._outcomes: list[Future[Any]] = [Future() for _ in jobs]
        self._num_running = len(jobs)
        self._calls: list[_Call] = []
        self._lock = threading.Lock()

    def run(self) -> list[Any]:
        self.add_thread()
        with sharing_cores(True):
            self._work()
        wait(self._outcomes)
        return [outcome.result() for outcome in self._outcomes]

    def add_thread(self) -> None:
        if self._unstarted:
            _executor(os.getpid()).submit(self._work)

    def _work(self) -> None:
        with suppress(IndexError):
            while True:
                self._run_job(*self._unstarted.popleft())

    def _run_job(self, rank: int, job: Callable[[], Any]) -> None:
        token = _MEMBER.set((self, rank))
        try:
            self._outcomes[rank].set_result(job())
        except BaseException as error:
            self._outcomes[rank].set_exception(error)
        finally:
            _MEMBER.reset(token)
            self.arrive()

    def arrive(self, *call: _Call) -> None:
        with self._lock:
            self._calls += call
            self._num_running -= 1
            if self._num_running:
                return
            calls, self._calls, self._num_running = self._calls, [], len(self._calls)
        batches = defaultdict(list)
        for each in sorted(calls, key=lambda each: each.rank):
            batches[each.run_batch, each.key].append(each)
        for (run_batch, _), batch in batches.items():
            try:
                results = run_batch([each.item for each in batch])
            except BaseException as error:
                for each in batch:
                    each.future.set_exception(error)
            else:
                for each, result in zip(batch, results, strict=True):
                    each.future.set_result(result)


@cache
def _executor(process_id: int) -> Executor:
    """Return the threads of a process. A forked one has none of its parent's."""
    return sharing_executor(_MAX_THREADS)
