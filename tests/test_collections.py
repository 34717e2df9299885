"""Many videos in one command. `test_cluster` runs them on Ray."""

import socket
from pathlib import Path
from unittest import mock

import pytest

from masklet.models import loading
from masklet.utils.telemetry import import_ray
from tests import scenes, toy_command, toys
from tests.scenes import save, walk

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def clips(folder):
    Path("clips").mkdir()
    for name, colour in zip("abcd", scenes.COLOURS, strict=True):
        save(Path(f"clips/{name}.mp4"), walk(colour, range(20, 130, 2)))
    Path("clips/bad.mp4").write_bytes(b"not a video")


def test_a_folder_loads_once_skips_what_is_done_and_sums_up(cli, clips):
    cli("run", "clips/c.mp4", "-o", "out")
    with mock.patch.object(loading, "load_detector", wraps=loading.load_detector) as spy:
        status, out, messages = cli("run", "clips", "-o", "out")
    assert (status, spy.call_count) == (1, 1)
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


def test_even_a_fault_of_ours_stops_no_other_video(clips):
    class FailsOnBlue(toys.Embedder):
        def __call__(self, image, mask):
            if (vector := super().__call__(image, mask)).argmax() == 2:
                raise IndexError("list index out of range")
            return vector

    outcomes = toys.run_all("clips", "out", overlay=False, reid=FailsOnBlue())
    assert [outcome.folder.name for outcome in outcomes if outcome.error] == ["bad", "c"]
    assert outcomes[3].error == "IndexError: list index out of range"
    assert outcomes[4].tracks[1].label == "dog"


def test_masklet_starts_no_cluster_of_its_own(cli, clips, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.delattr(import_ray(), "init")
    status, _, messages = cli("run", "clips", "-o", "out", "--ray", "local")
    assert (status, "a running cluster's address" in messages) == (1, True)


def test_an_address_without_a_cluster_is_refused_at_once(cli, clips, monkeypatch):
    monkeypatch.delattr(import_ray(), "init")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        status, _, messages = cli("run", "clips", "-o", "out", "--ray", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (status, "cannot reach Ray at" in messages) == (1, True)
