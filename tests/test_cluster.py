"""The Ray commands of docs/collections.md, run as they are written, on loopback."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import masklet
from tests import scenes, toy_command, toys
from tests.builders import contents
from tests.scenes import save, walk
from tests.test_docs import blocks

# Ray starts each worker afresh. This gives it a diary, and one death in mid-video.
WORKER = """
import os, signal, sys
if sys.orig_argv[1].endswith("default_worker.py") or "default_worker.py" in " ".join(sys.orig_argv[1:3]):
    from masklet.store import Store

    def note(what):
        with open(os.environ["DIARY"], "a") as diary:
            print(os.getpid(), what, file=diary)

    def add_window(store, window, *rest, original=Store.add_window, **meta):
        name, first = store.meta["name"], window.frames[0].index
        if (name, first) == ("b", 48) and "dies" not in open(os.environ["DIARY"]).read():
            note("dies")
            os.kill(os.getpid(), signal.SIGKILL)
        note(f"{name}:{first}")
        original(store, window, *rest, **meta)

    Store.add_window = add_window

# Under the setting that keeps Ray to loopback, it lets no node join. This lifts only that refusal.
if "--join" in sys.orig_argv:
    from masklet.utils.telemetry import import_ray

    internals = import_ray()._private
    internals.services.get_node_ip_address = lambda *_: "127.0.0.1"
    internals.ray_constants.ENABLE_RAY_CLUSTER = True
"""

COMMAND = """
import os
from masklet.cli import main
from tests import toys

class Detector(toys.Detector):
    loaded = False

    def __call__(self, image):
        if not self.loaded:
            self.loaded = True
            with open(os.environ["DIARY"], "a") as diary:
                print(os.getpid(), "loads", file=diary)
        return super().__call__(image)

main(**toys.models() | {"detector": Detector()})
"""


class Cluster:
    """Runs the page's three commands, with a free port, and a temporary folder for /shared."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        page = blocks("docs/collections.md", "text")[0]
        page = page.replace("head:", "127.0.0.1:").replace("6379", port).replace("/shared", str(folder))
        self.head, self.join, self.run = (
            [sys.executable, "-m", *shlex.split(line, comments=True)] for line in page.splitlines()
        )
        self.run[1:3] = "-c", COMMAND

    def call(self, command, **environment):
        environment = self.environment | environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    @contextmanager
    def node(self, command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, env=self.environment, **pipes) as process:
            try:
                said = ""
                while "Ray runtime started" not in said:
                    said += (line := process.stdout.readline())
                    assert line, said
                assert (self.folder / "home/.ray/auth_token").read_text().strip() not in said
                yield
            finally:
                process.send_signal(signal.SIGTERM)
                process.communicate()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two nodes of one core each. Any web request of theirs would land on `trap`, and fail the tests."""
    folder = tmp_path_factory.mktemp("cluster")
    for name in ("site", "home", "clips"):
        (folder / name).mkdir()
    (folder / "site/sitecustomize.py").write_text(WORKER)
    (folder / "diary").touch()
    for name, colour in zip("abcd", scenes.COLOURS, strict=True):
        save(folder / f"clips/{name}.mp4", walk(colour, range(20, 130, 2)))
    (folder / "clips/bad.mp4").write_bytes(b"not a video")
    with socket.create_server(("127.0.0.1", 0)) as trap:
        with ExitStack() as stack:
            environment = {
                name: value for name, value in os.environ.items() if not name.startswith("RAY_")
            } | {
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to loopback
                "RAY_OVERRIDE_RESOURCES": '{"CPU": 1, "GPU": 0}',
                "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(10**8),
                "RAY_TMPDIR": stack.enter_context(tempfile.TemporaryDirectory()),  # short enough for a socket
                "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
                "PYTHONUNBUFFERED": "1",
                "HOME": str(folder / "home"),
                "PYTHONPATH": os.pathsep.join([str(folder / "site"), str(toy_command.ROOT)]),
                "DIARY": str(folder / "diary"),
                "no_proxy": "127.0.0.1,localhost",
                **dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{trap.getsockname()[1]}"),
            }
            cluster = Cluster(folder, environment)
            stack.enter_context(cluster.node(cluster.head))
            stack.enter_context(cluster.node(cluster.join))
            yield cluster
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_ray_gives_the_same_tracks_though_a_worker_is_killed(cluster, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    done = cluster.call(cluster.run)
    assert (done.returncode, "bad.mp4 as a video" in done.stderr) == (1, True), done.stderr
    assert done.stdout.endswith("5 videos: 4 tracked, 0 finished already, 1 failed\n")
    for name in "abcd":
        assert contents(masklet.load(f"out/{name}")) == contents(toys.run(f"clips/{name}.mp4"))

    diary = [line.split() for line in Path("diary").read_text().splitlines()]
    by_whom = {what: worker for worker, what in diary}
    assert by_whom["b:0"] == by_whom["dies"] != by_whom["b:48"]
    assert [what for _, what in diary].count("b:0") == 1
    assert sorted(worker for worker, what in diary if what == "loads") == sorted(
        {worker for worker, _ in diary}
    )


def test_the_token_is_private(cluster):
    assert (cluster.folder / "home/.ray/auth_token").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("command", ["run", "join"])
@pytest.mark.parametrize("token", ["missing", "wrong"])
def test_a_missing_or_wrong_token_is_one_line(cluster, command, token, tmp_path):
    wrong = {"RAY_AUTH_TOKEN": "0" * 64} if token == "wrong" else {}
    done = cluster.call(getattr(cluster, command), HOME=str(tmp_path), **wrong)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "copy ~/.ray/auth_token from the head" in done.stderr


def test_the_cluster_itself_refuses_a_client_that_sends_no_token(cluster, tmp_path):
    done = cluster.call(cluster.run, HOME=str(tmp_path), RAY_AUTH_MODE="disabled")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert "auth_token" in done.stderr


def test_a_head_whose_port_is_taken_or_an_unknown_option_is_one_line(cluster):
    for command, cause in ((cluster.head, "is in use"), ([*cluster.join, "--no-such"], "--no-such")):
        done = cluster.call(command)
        assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (1, True, 1), done.stderr
