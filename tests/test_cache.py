"""The cache of compiled graphs, and the process that fills it."""

import errno
import os
import select
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from masklet import MaskletError
from masklet.models import Checkpoint, TransformersDetector
from masklet.models.runtime import cache, worker
from tests import toy_checkpoints
from tests.scenes import scene

DATA = np.random.default_rng(0).bytes(3 * 4096 + 100)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MASKLET_CACHE", str(tmp_path / "cache"))


def test_an_entry_with_any_damage_reads_as_missing():
    cache.write(path := cache.root() / "entry", {"labels": ["ant"]}, DATA)
    entry, whole = cache.read(path), path.read_bytes()
    assert (entry.metadata, entry.data.tobytes()) == ({"labels": ["ant"]}, DATA)

    def flipped(place):
        return whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]

    pages = [whole[start : start + 4096] for start in range(0, len(whole), 4096)]
    for damaged in (
        *map(flipped, [*range(70), *range(4095, len(whole), 97)]),
        *(whole[:length] for length in (0, 20, 4096, 8192, len(whole) - 1)),
        b"".join([pages[0], bytes(4096), *pages[2:]]),
        b"".join([pages[0], pages[2], pages[1], *pages[3:]]),
        whole + bytes(4096),
        b"[]",
    ):
        path.write_bytes(damaged)
        assert cache.read(path) is None


def test_a_damaged_graph_and_card_are_rebuilt(tmp_path):
    folder = toy_checkpoints.detr(tmp_path / "detr", ["ant", "bee"])

    def scores():
        return TransformersDetector(folder)(scene(("red", 50, 40))).class_scores

    expected = scores()
    card, graph = sorted((path for path in cache.root().rglob("*") if path.is_file()), key=lambda p: p.name)
    os.truncate(card, 30)
    with graph.open("r+b") as file:
        file.seek(graph.stat().st_size // 4)
        file.write(bytes(graph.stat().st_size // 4))
    assert np.array_equal(scores(), expected)
    assert cache.read(card)
    assert cache.read(graph)


def test_a_cache_that_cannot_be_written_is_one_line(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", full)
    with pytest.raises(MaskletError, match=r"^cannot write to the cache .*No space left.*MASKLET_CACHE$"):
        cache.write(cache.root() / "entry", {})


def test_the_cache_drops_the_longest_unused_graphs_and_nothing_else(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    ours = Checkpoint(str(tmp_path), "detector").cache
    folders = [cache.root() / "mine/notes", *(ours / name for name in "abc")]
    for age, folder in enumerate(folders):
        folder.mkdir(parents=True)
        (folder / cache.GRAPH).write_bytes(bytes(100))
        os.utime(folder, (age, age))
    cache.write(ours / "card.json", {})
    cache.use(ours / "a")
    assert [folder.name for folder in folders if folder.exists()] == ["notes", "a", "c"]
    assert cache.read(ours / "card.json")


def _write_pid(path):
    path.write_text(f"{os.getpid()} {os.environ['MASKLET_CACHE']}")


def test_one_process_serves_calls_in_a_row_until_one_fails(tmp_path, monkeypatch):
    def pid_and_cache():
        assert worker.call(_write_pid, tmp_path / "pid") is None
        return (tmp_path / "pid").read_text().split(" ", 1)

    first, _ = pid_and_cache()
    monkeypatch.setenv("MASKLET_CACHE", "elsewhere")
    assert pid_and_cache() == [first, "elsewhere"]
    assert "invalid literal" in worker.call(int, "x")
    assert worker.call(os._exit, 9) == "its compilation was killed"
    assert pid_and_cache()[0] not in (first, str(os.getpid()))


def test_the_compiling_process_ends_with_a_killed_run(tmp_path):
    """The process holds a named pipe open, which reads as ended once it is gone."""
    safetensors.numpy.save_file({}, tmp_path / "model.safetensors")
    os.mkfifo(tmp_path / "pipe")
    program = """
import os, sys, numpy
from masklet.models import Checkpoint
from masklet.models.runtime.backends import Network
from masklet.models.runtime.graphs import GraphSpec
sys.path.append(os.getcwd())
from tests.toy_graphs import Stalled
spec = GraphSpec("stall", allows_int8=False)
Network(Checkpoint(sys.argv[1], "model"), Stalled, "cpu").load_graph(spec, [numpy.zeros(1)])
"""
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parent.parent) as run:
        started = select.select([pipe], [], [], 120)[0] and os.read(pipe, 100)
        run.kill()
    ended = select.select([pipe], [], [], 60)[0] and os.read(pipe, 100)
    os.close(pipe)
    assert (started, ended) == (b"compiling", b"")
