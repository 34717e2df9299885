"""`masklet train` from end to end, with a tiny network."""

import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import masklet
from masklet import MaskletError
from masklet.models import Checkpoint
from masklet.models.runtime import openvino_backend, torch_backend
from masklet.models.runtime.backends import load_module
from masklet.trackers.hevis import Config, graphs
from masklet.training import RECIPES
from masklet.training.engine import trainer
from masklet.training.hevis.task import Objective
from tests import scenes, toys
from tests.toy_models import data_set, passing, tiny_recipe

ROOT = Path(__file__).parent.parent
PROGRAM = """
import os, signal, sys
from dataclasses import replace
import masklet
from masklet.training.engine import trainer
from tests.toy_models import TINY

sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print(event))
data, output, fatal = sys.argv[1:]
trainer.SNAPSHOT_SECONDS = 0
recipe = replace(TINY, encoder=f"{data}/../encoder", batch=2, optimiser="sgd")
kill = lambda *report: report[:2] == ("training", int(fatal)) and os.kill(os.getpid(), signal.SIGKILL)
masklet.train(data, output, steps=6, recipe=recipe, device="cpu", progress=kill)
"""


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MASKLET_CACHE", str(tmp_path_factory.getbasetemp() / "hevis-cache"))
    monkeypatch.setenv("MASKLET_PRECISION", "f32")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return data_set(tmp_path_factory.mktemp("training")).parent


@pytest.fixture(scope="module")
def recipe(home):
    return tiny_recipe(home / "encoder")


@pytest.fixture
def train(home, recipe, tmp_path):
    def call(name="model", **options):
        return masklet.train(home / "set", tmp_path / name, **{"recipe": recipe, "device": "cpu"} | options)

    return call


@pytest.fixture(scope="module")
def learned(home, recipe):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MASKLET_PRECISION", "f32")
        return masklet.train(home / "set", home / "model", steps=200, recipe=recipe, device="cpu")


def weights(model):
    tensors = safetensors.numpy.load_file(Path(model) / "model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def test_it_learns_and_the_compiled_model_tracks(learned, tmp_path):
    truth = passing(tmp_path / "faster.mp4", length=17)
    tracks = toys.run(truth.video.source, model=learned, device="cpu")
    assert sorted(track.label for track in tracks) == ["ant", "bee"]
    assert masklet.evaluate(truth, tracks).overall["AP50"] == 100
    assert learned.figures["J&F on training clips"] > 70


def test_the_compiled_graphs_equal_their_sources_and_hold_no_flows(learned):
    checkpoint = Checkpoint(os.fspath(learned), "model")
    network = load_module(checkpoint, graphs.load_module)
    inputs = [np.ascontiguousarray(scenes.scene(("red", 20, 10))[None, :64, :96])]
    for spec in (graphs.ENCODE, graphs.DECODE):
        expected = torch_backend.torch_graph(network, spec, "cpu")(*inputs)
        compiled = openvino_backend.compiled_graph(checkpoint, graphs.load_module, spec, inputs, [inputs])
        for ours, theirs in zip(compiled(*inputs), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-3)
        inputs = [np.roll(level, frame, 3) for frame in range(4) for level in map(np.asarray, expected)]
    assert not any(
        "flow" in name for name in safetensors.numpy.load_file(learned.folder / "model.safetensors")
    )


def test_the_folder_holds_a_model_and_its_curves(learned):
    assert sorted(path.name for path in learned.folder.iterdir()) == [
        "config.json",
        "logs",
        "model.safetensors",
    ]
    events = EventAccumulator(str(learned.folder / "logs")).Reload()
    assert [event.step for event in events.Scalars("validation/J&F on training clips")] == [50, 100, 150, 200]
    assert [events.Scalars(f"loss/{name}")[0].step for name in ("flow", "lovasz")] == [1, 5]
    assert events.Scalars("appearance/spread")[-1].value > 0.02
    assert events.Tags()["images"] == ["training clips/1"]
    assert str(learned.folder.parent / "set") not in (learned.folder / "config.json").read_text()


class Stopped(Exception):
    pass


def stop_at(fatal):
    def progress(stage, done, total):
        if (stage, done) == ("training", fatal):
            raise Stopped(total)

    return progress


def test_minutes_become_steps_once_and_a_stopped_run_ends_as_an_unbroken_one(train, monkeypatch, tmp_path):
    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
    timing, asked = trainer.Trainer.steps_in, []
    monkeypatch.setattr(
        trainer.Trainer, "steps_in", lambda self, seconds: asked.append(timing(self, seconds)) or 7
    )
    for fatal in (1, 4):
        with pytest.raises(Stopped, match="7"):
            train(minutes=0.05, progress=stop_at(fatal))
        with pytest.raises(MaskletError, match="training is unfinished"):
            Config.read(tmp_path / "model")
    with pytest.raises(MaskletError, match=r"unfinished training with other settings \(minutes\)"):
        train(minutes=1)
    seen = []
    model = train(minutes=0.05, overwrite=True, progress=lambda *report: seen.append(report))
    assert (len(asked), model.steps) == (1, 7)
    assert [done for stage, done, _ in seen if stage == "training"] == [5, 6, 7]
    assert np.array_equal(weights(model), weights(train("unbroken", steps=7)))


@pytest.mark.parametrize(("minutes", "batch", "seconds_a_clip"), [(1, 1, 4.0), (2, 3, 4.0), (1, 1, 2.0)])
def test_minutes_bound_the_training_steps(train, recipe, monkeypatch, minutes, batch, seconds_a_clip):
    """The clock moves only when a clip goes through the network."""
    now, forward = [0.0], Objective.forward

    def timed_forward(*arguments, **options):
        now[0] += seconds_a_clip
        return forward(*arguments, **options)

    monkeypatch.setattr(Objective, "forward", timed_forward)
    monkeypatch.setattr(
        trainer, "time", SimpleNamespace(perf_counter=lambda: now[0], monotonic=lambda: now[0])
    )
    ends = []
    model = train(
        minutes=minutes,
        recipe=replace(recipe, batch=batch),
        progress=lambda stage, *_: stage == "training" and ends.append(now[0]),
    )
    assert len(ends) == model.steps
    seconds = ends[-1] - ends[0] + batch * seconds_a_clip
    assert 0.8 * 60 * minutes < seconds <= 60 * minutes


def test_a_snapshot_with_other_keys_starts_again_with_a_warning(train, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
    with pytest.raises(Stopped):
        train(steps=4, progress=stop_at(2))
    snapshot = tmp_path / "model/.training/snapshot.safetensors"
    with safetensors.safe_open(snapshot, "np") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(snapshot)
    renamed = {name.replace("module/network.", "module/model."): tensor for name, tensor in tensors.items()}
    safetensors.numpy.save_file(renamed, snapshot, metadata)
    seen = []
    model = train(steps=4, progress=lambda *report: seen.append(report))
    assert [record.levelname for record in caplog.records if "starts again" in record.message] == ["WARNING"]
    assert [done for stage, done, _ in seen if stage == "training"] == [1, 2, 3, 4]
    assert np.array_equal(weights(model), weights(train("unbroken", steps=4)))


def test_a_model_is_replaced_only_when_asked_and_only_by_a_finished_one(train):
    before = weights(model := train(steps=2))
    assert train(steps=2, progress=stop_at(1)) == model
    with pytest.raises(MaskletError, match=r"a model with other settings \(seed\)"):
        train(steps=2, seed=1)
    with pytest.raises(Stopped):
        train(steps=2, seed=1, overwrite=True, progress=stop_at(1))
    assert np.array_equal(weights(model), before)
    assert not np.array_equal(weights(train(steps=2, seed=1)), before)


def launch(home, output, fatal=0, **environment):
    command = [sys.executable, "-c", PROGRAM, home / "set", output, str(fatal)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def finish(*processes):
    """Their exit statuses. None may have used Python's sockets."""
    assert [process.communicate(timeout=300)[0] for process in processes] == [""] * len(processes)
    return [process.returncode for process in processes]


def test_a_killed_run_and_two_processes_learn_what_one_does(home, recipe, tmp_path):
    assert finish(launch(home, tmp_path / "one"), launch(home, tmp_path / "killed", 3)) == [
        0,
        -signal.SIGKILL,
    ]
    halved = launch(home, tmp_path / "bf16", MASKLET_PRECISION="bf16")
    assert finish(launch(home, tmp_path / "killed"), halved) == [0, 0]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    group |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    assert finish(*(launch(home, tmp_path / "two", RANK=r, LOCAL_RANK=r, **group) for r in "01")) == [0, 0]

    one = weights(tmp_path / "one")
    assert np.array_equal(weights(tmp_path / "killed"), one)
    assert np.abs(weights(tmp_path / "two") - one).max() < 1e-6
    assert 1e-6 < np.abs(weights(tmp_path / "bf16") - one).max() < 0.1


def test_the_command_trains_on_several_sets_and_validates_on_another(
    home, recipe, cli, monkeypatch, tmp_path
):
    monkeypatch.setitem(RECIPES, "small", recipe)
    other = data_set(tmp_path, "davis")
    options = "--steps", 2, "--weights", "3,1", "--validation", other, "--classes", "bee", "--device", "cpu"
    status, out, messages = cli("train", home / "set", other, "-o", tmp_path / "model", *options)
    assert status == 0, messages
    assert "2 steps, J&F on held-out clips" in out
    assert json.loads((tmp_path / "model/config.json").read_text())["classes"] == ["bee"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 5, "minutes": 1}, "not both"),
        ({"minutes": float("nan")}, "`minutes` must be above 0"),
        ({"weights": [1, 2]}, "2 weights for 1 data sets"),
        ({"recipe": "huge"}, "choose from paper, small"),
        ({"classes": "wasp"}, "choose from ant, bee"),
        ({"classes": "ovis"}, "has no object of the classes"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(train, tmp_path, options, message):
    with pytest.raises(MaskletError, match=message):
        train(**options)
    assert not list(tmp_path.iterdir())


def test_an_encoder_must_hold_a_resnet(train, tmp_path):
    safetensors.numpy.save_file({"weight": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(MaskletError, match="as the encoder: it holds no ResNet"):
        train(encoder=str(tmp_path))


def test_a_run_that_diverges_leaves_no_model(train, recipe, tmp_path):
    with pytest.raises(MaskletError, match="diverged"):
        train(steps=20, recipe=replace(recipe, rate=1e9, optimiser="sgd"))
    assert not (tmp_path / "model/config.json").exists()
