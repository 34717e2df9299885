"""No network runs in a reduced precision unless it agrees with f32 on this machine."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch

from masklet.models import Checkpoint
from masklet.models.runtime import backends, cache, export, precision
from masklet.training.engine import trainer
from tests import toy_graphs

PROBE = precision.probe_images(32, 32)
OTHER = precision.probe_images(32, 32, "cat")


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """Its graphs are compiled in this process, and those that can be quantised are."""

    def compile_here(folder, path, task):
        export.write_graph(folder, path, task)

    monkeypatch.setenv("MASKLET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(export, "run_process", compile_here)
    for source in ("Sound", "Spoiled"):
        monkeypatch.setitem(backends._SURVIVE_INT8, (toy_graphs.__name__, source), "quantize_convolutions")
    safetensors.numpy.save_file({}, tmp_path / "model.safetensors")
    return Checkpoint(str(tmp_path), "model", toy_graphs.__name__)


def error_against_f32(graph, source):
    expected = backends.module_graph(getattr(toy_graphs, source)(), source, "cpu")(OTHER)
    return precision.output_error(source, graph(OTHER), expected)


def error_in(wanted, checkpoint, source, monkeypatch):
    monkeypatch.setenv("MASKLET_PRECISION", wanted)
    return error_against_f32(backends.compiled_graph(checkpoint, source, [PROBE]), source)


@pytest.mark.parametrize(("machine", "default"), [("x86_64", "int8"), ("AMD64", "int8"), ("arm64", "f32")])
def test_the_default_depends_on_the_architecture_alone(monkeypatch, machine, default):
    monkeypatch.delenv("MASKLET_PRECISION", raising=False)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert precision.cpu_precision() == default


def test_a_graph_that_int8_spoils_stays_in_f32(checkpoint, monkeypatch, caplog):
    assert 1e-4 < error_in("int8", checkpoint, "Sound", monkeypatch) < 0.1
    assert "so it runs" not in caplog.text
    assert error_in("int8", checkpoint, "Spoiled", monkeypatch) < 0.01
    assert "in int8, so it runs in f32" in caplog.text


@pytest.mark.skipif(not precision.cpu_has_bf16(), reason="the processor has no bf16")
def test_bf16_is_checked_and_switches_on_a_warm_cache(checkpoint, monkeypatch):
    errors = [error_in(wanted, checkpoint, "Sound", monkeypatch) for wanted in ("bf16", "f32", "bf16")]
    assert errors[1] < 1e-4 < errors[0] == errors[2]
    assert error_in("bf16", checkpoint, "Spoiled", monkeypatch) < 0.01


def test_each_precision_and_each_processor_has_its_own_verdict(checkpoint, monkeypatch):
    def entries(wanted):
        error_in(wanted, checkpoint, "Sound", monkeypatch)
        return len(list(checkpoint.cache.glob(f"*/{cache.GRAPH}")))

    assert [entries(wanted) for wanted in ("bf16", "f32", "int8", "bf16")] == [1, 2, 3, 3]
    monkeypatch.setattr(precision, "processor_id", lambda: "another")
    assert entries("int8") == 4


def test_recall_is_in_f32_by_rule(checkpoint, monkeypatch):
    error_in("bf16", checkpoint, "Recall", monkeypatch)
    (path,) = checkpoint.cache.glob(f"*/{cache.GRAPH}")
    assert cache.read(path).metadata["precision"] == "f32"


@pytest.mark.parametrize(("source", "half"), [("Sound", True), ("Spoiled", False), ("Recall", False)])
def test_half_precision_is_kept_only_where_it_agrees(monkeypatch, source, half):
    """The CPU's autocast stands in for CUDA's."""
    monkeypatch.delenv("MASKLET_PRECISION", raising=False)
    graph = backends.checked_graph(getattr(toy_graphs, source)(), source, [PROBE], "cpu")
    error = error_against_f32(graph, source)
    assert 0 < error < 0.01 if half else error == 0


def test_a_detectors_queries_may_permute_but_not_lose_or_gain_an_object():
    random = np.random.default_rng(0)

    def outputs(objects, order):
        scores, boxes = random.uniform(0, 0.01, (20, 4)), random.uniform(0, 1, (20, 4))
        for query in range(objects):
            scores[query, query % 4], boxes[query] = 0.95 - query / 20, (1 + query) / 8
        return [column[order][None] for column in (scores.sum(1), scores, boxes)]

    def error(objects, true_objects):
        found = outputs(objects, random.permutation(20))
        return precision.output_error("Detect", found, outputs(true_objects, np.arange(20)))

    assert max(error(6, 6), error(1, 1)) < 0.1
    assert min(error(1, 2), error(2, 1)) > max(precision.TOLERANCES.values())


def test_an_output_that_is_not_finite_fails():
    ones = np.ones(3, np.float32)
    assert precision.output_error("Embed", [ones, ones * np.nan], [ones, ones]) > max(
        precision.TOLERANCES.values()
    )


class OnMps:
    """Stands in for a module on MPS, and counts the threads that are inside it at once."""

    def __init__(self, drift, inside):
        self.drift, self.inside, self.most_inside = drift, inside, 0

    def to(self, device):
        self.device = device

    def __call__(self, x):
        self.inside.add(threading.get_ident())
        time.sleep(0.01)
        self.most_inside = max(self.most_inside, len(self.inside))
        self.inside.discard(threading.get_ident())
        return (x + self.drift * (self.device == "mps"),)


@pytest.fixture
def tensors_stay_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch, "tensor", lambda array, device: torch.from_numpy(array))


@pytest.mark.parametrize(("drift", "device"), [(1e-3, "mps"), (1, "cpu")])
def test_mps_is_checked_against_the_cpu(tensors_stay_on_the_cpu, drift, device):
    backends.checked_graph(module := OnMps(drift, set()), "Embed", [np.ones(2)], "mps")
    assert module.device == device


def test_one_thread_uses_mps_at_a_time_and_no_tensor_leaves_it(tensors_stay_on_the_cpu):
    inside = set()
    modules = [OnMps(0, inside) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda m: backends.module_graph(m, "Encode", "mps")(np.ones(2)), modules))
    assert [module.most_inside for module in modules] == [1] * 4
    assert isinstance(outputs[0][0], np.ndarray)


class Objective(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.autocast = network, None

    def forward(self, images, done):
        self.autocast = torch.is_autocast_enabled("cpu")
        return {"size": self.network(images)[0].float().abs().mean()}, {}


class Task:
    batch, seed, examples = 1, 0, ((PROBE,),)

    def __init__(self, network):
        self.module = Objective(network)

    def optimiser(self):
        return torch.optim.SGD(self.module.parameters())


@pytest.mark.parametrize(("source", "mixed"), [("Sound", True), ("Spoiled", False)])
def test_training_keeps_mixed_precision_only_where_the_losses_agree(monkeypatch, source, mixed):
    from accelerate.state import AcceleratorState

    monkeypatch.setenv("MASKLET_PRECISION", "bf16")
    task = Task(getattr(toy_graphs, source)())
    AcceleratorState._reset_state(True)  # Accelerate keeps one precision for a whole process
    try:
        trainer.Trainer(task, trainer.start_processes("cpu"))
        task.module(torch.tensor(PROBE), done=0)
    finally:
        AcceleratorState._reset_state(True)
    assert task.module.autocast == mixed
