"""The command with toy networks, for tests that need it in a process of its own."""

import os
import resource
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

from masklet.cli import main
from masklet.store import Store
from tests import scenes

ROOT = Path(__file__).parent.parent


def start(*arguments, **environment):
    """`SIGNAL` is sent at the store's `AT`th SQL statement. `ROOM` is the bytes that a file may have."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(int(v)) for k, v in environment.items()}
    command = [sys.executable, "-m", "tests.toy_command", *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def _sabotage(number, at):
    statements, connect = count(1), Store.__init__

    def traced(store, path):
        connect(store, path)
        store._db.set_trace_callback(lambda _: next(statements) == at and os.kill(os.getpid(), number))

    Store.__init__ = traced


if __name__ == "__main__":
    scenes.install()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    if "SIGNAL" in os.environ:
        _sabotage(int(os.environ["SIGNAL"]), int(os.environ["AT"]))
    if room := int(os.environ.get("ROOM", 0)):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    main()
