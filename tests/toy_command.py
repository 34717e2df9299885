"""The command with toy models, for tests that need it in a process of its own."""

import os
import resource
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

from masklet.cli import main
from masklet.store import connection
from tests import toys

ROOT = Path(__file__).parent.parent


def start(*arguments, **environment):
    """`SIGNAL` is sent at the store's `AT`th SQL statement. `ROOM` is the bytes that a file may have."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(int(v)) for k, v in environment.items()}
    command = [sys.executable, "-m", "tests.toy_command", *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def _sabotage(number, at):
    statements, connect, latest = count(1), connection._connect, [None]

    def note(statement):
        """SQLite reports a statement again for each trigger that it fires."""
        if (
            statement != latest[0]
            and not statement.startswith(("--", "CREATE TEMP"))
            and next(statements) == at
        ):
            os.kill(os.getpid(), number)
        latest[0] = statement

    def traced(path):
        (db := connect(path)).set_trace_callback(note)
        return db

    connection._connect = traced


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    if "SIGNAL" in os.environ:
        _sabotage(int(os.environ["SIGNAL"]), int(os.environ["AT"]))
    if room := int(os.environ.get("ROOM", 0)):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    main(**toys.models())
