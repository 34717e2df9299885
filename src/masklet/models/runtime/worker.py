"""The process in which graphs are compiled, so that the gigabytes which PyTorch takes are given back.

Importing PyTorch takes longer than most compilations, so the process waits a moment for the next one.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from masklet.errors import first_line
from masklet.utils.telemetry import import_hub

_IDLE_SECONDS = 3


class _Worker:
    """The parent's side. Each call runs with the parent's environment, folder and import path as they are."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._calls = 0

    def call(self, function: Callable[..., None], *arguments: Any) -> str | None:
        """Call a picklable function in the process, and return why it failed if it did."""
        with self._lock:
            self._calls += 1
            if not self._process or self._process.poll() is not None:
                self._process = _start()
            process = self._process
            assert process.stdin
            assert process.stdout
            cause: str | None = "its compilation was killed"
            try:
                with suppress(BrokenPipeError, EOFError):
                    request = pickle.dumps((function, arguments))
                    pickle.dump((dict(os.environ), Path.cwd(), sys.path, request), process.stdin)
                    process.stdin.flush()
                    cause = pickle.load(process.stdout)
            finally:
                if cause:
                    self._stop(self._calls)
            timer = threading.Timer(_IDLE_SECONDS, self._stop, [self._calls])
            timer.daemon = True
            timer.start()
            return cause

    def _stop(self, calls: int) -> None:
        """End the process, unless it has been called again since it had that many calls."""
        with self._lock:
            if self._process and calls == self._calls:
                process, self._process = self._process, None
                with suppress(BrokenPipeError), process:
                    process.kill()


call = _Worker().call


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-Pc", f"from {__name__} import main; main()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def main() -> None:
    """Answer the calls on standard input. Exit when it closes, which it does however the parent ends."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    for stream in (0, 1):  # libraries may print, and on Windows a pending read would block imports
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    calls: queue.SimpleQueue[tuple[dict[str, str], Path, list[str], bytes]] = queue.SimpleQueue()

    def receive() -> None:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=receive, daemon=True).start()
    while True:
        environment, folder, sys.path[:], request = calls.get()
        try:
            os.environ.clear()
            os.environ.update(environment)
            os.chdir(folder)
            import_hub()
            function, arguments = pickle.loads(request)
            function(*arguments)
            pickle.dump(None, answers)
        except Exception as error:
            pickle.dump(first_line(error) or repr(error), answers)
