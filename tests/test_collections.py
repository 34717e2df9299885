"""Many videos, here and on a Ray cluster on loopback."""

import os
import socket
from pathlib import Path

import pytest

import masklet
from masklet.networks.telemetry import quiet_ray
from tests import scenes, toy_command
from tests.builders import contents
from tests.scenes import save, walk

pytestmark = pytest.mark.usefixtures("toy_networks", "folder")

# Ray starts each worker afresh. This gives it the toy networks, a diary, and one death in mid-video.
WORKER = """
import os, signal, sys
if sys.orig_argv[1].endswith("default_worker.py") or "default_worker.py" in " ".join(sys.orig_argv[1:3]):
    from masklet.store import Store
    from tests import scenes

    def note(what):
        with open(os.environ["DIARY"], "a") as diary:
            print(os.getpid(), what, file=diary)

    def add_window(store, window, *rest, original=Store.add_window, **meta):
        name, first = store.meta["name"], window.stills[0].index
        if (name, first) == ("b", 48) and "dies" not in open(os.environ["DIARY"]).read():
            note("dies")
            os.kill(os.getpid(), signal.SIGKILL)
        note(f"{name}:{first}")
        original(store, window, *rest, **meta)

    Store.add_window, scenes.Detector.__init__ = add_window, lambda *_: note("loads")
    scenes.install()
"""


@pytest.fixture
def clips(folder):
    Path("clips").mkdir()
    for name, colour in zip("abcd", scenes.COLOURS, strict=True):
        save(Path(f"clips/{name}.mp4"), walk(colour, range(20, 130, 2)))
    Path("clips/bad.mp4").write_bytes(b"not a video")


def test_a_folder_loads_once_skips_what_is_done_and_sums_up(cli, clips, monkeypatch):
    loads = []
    monkeypatch.setattr(scenes.Detector, "__init__", lambda *_: loads.append(1))
    cli("run", "clips/c.mp4", "-o", "out")
    status, out, messages = cli("run", "clips", "-o", "out")
    assert (status, len(loads)) == (1, 2)
    assert out.endswith("5 videos: 3 tracked, 1 finished already, 1 failed\n")
    assert messages.endswith("1 of 5 videos failed: bad\n")


def test_a_name_outside_the_outputs_code_page_does_not_end_a_batch(monkeypatch):
    Path("clips").mkdir()
    for name in ("東京", "高雄"):
        save(Path(f"clips/{name}.mp4"), walk("red", range(20, 60, 4)))
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = toy_command.start("run", "clips", "-o", "out", "--no-overlay")
    out, _ = process.communicate()
    assert (process.returncode, out.startswith(r"\u6771\u4eac: 1 person")) == (0, True)
    assert out.endswith("2 videos: 2 tracked, 0 finished already, 0 failed\n")


def test_even_a_fault_of_ours_stops_no_other_video(clips, monkeypatch):
    embed = scenes.Embedder.__call__
    monkeypatch.setattr(scenes.Embedder, "__call__", lambda *a: [embed(*a)][int(embed(*a).argmax() == 2)])
    outcomes = masklet.run_all("clips", "out", overlay=False)
    assert [outcome.folder.name for outcome in outcomes if outcome.error] == ["bad", "c"]
    assert outcomes[3].error == "IndexError: list index out of range"
    assert outcomes[4].tracks[1].label == "dog"


@pytest.fixture
def cluster(folder, monkeypatch):
    """Two cores' worth of workers. Any web request of theirs would land on `trap`, and fail the test."""
    with socket.create_server(("127.0.0.1", 0)) as trap:
        (folder / "site").mkdir()
        (folder / "site/sitecustomize.py").write_text(WORKER)
        (folder / "diary").touch()
        for name, value in {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to loopback
            "PYTHONPATH": os.pathsep.join([str(folder / "site"), str(toy_command.ROOT)]),
            "DIARY": str(folder / "diary"),
            "no_proxy": "127.0.0.1,localhost",
            **dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{trap.getsockname()[1]}"),
        }.items():
            monkeypatch.setenv(name, value)
        quiet_ray()
        from ray.cluster_utils import Cluster

        # Even with reports off, the dashboard's process asks the clouds' metadata addresses where it runs.
        monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        head = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 10**8, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        yield cluster.address
        cluster.shutdown()
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_ray_gives_the_same_tracks_though_a_worker_is_killed(cli, clips, cluster):
    assert cluster.startswith("127.0.0.1:")
    status, out, messages = cli("run", "clips", "-o", "out", "--ray", cluster)
    assert (status, "bad.mp4 as a video" in messages) == (1, True)
    assert out.endswith("5 videos: 4 tracked, 0 finished already, 1 failed\n")
    for name in "abcd":
        assert contents(masklet.load(f"out/{name}")) == contents(masklet.run(f"clips/{name}.mp4"))

    diary = [line.split() for line in Path("diary").read_text().splitlines()]
    by_whom = {what: worker for worker, what in diary}
    assert by_whom["b:0"] == by_whom["dies"] != by_whom["b:48"]
    assert [what for _, what in diary].count("b:0") == 1
    assert sorted(worker for worker, what in diary if what == "loads") == sorted(
        {worker for worker, _ in diary}
    )


def test_masklet_starts_no_cluster_of_its_own(cli, clips, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.delattr(quiet_ray(), "init")
    status, _, messages = cli("run", "clips", "-o", "out", "--ray", "local")
    assert (status, "a running cluster's address" in messages) == (1, True)


def test_an_address_without_a_cluster_is_refused_at_once(cli, clips, monkeypatch):
    monkeypatch.delattr(quiet_ray(), "init")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        status, _, messages = cli("run", "clips", "-o", "out", "--ray", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (status, "cannot reach Ray at" in messages) == (1, True)
