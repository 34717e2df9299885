"""No network runs in a reduced precision unless it agrees with f32 on this machine."""

import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

from masklet.models import Checkpoint, detector, reid, sam2
from masklet.models.runtime import cache, precision, torch_backend, worker
from masklet.models.runtime.backends import Network
from masklet.models.runtime.graphs import GraphSpec
from masklet.training.engine import trainer
from tests.toy_graphs import Sound, Spoiled, Transformer

PROBE = precision.probe_images(32, 32)
OTHER = precision.probe_images(32, 32, "cat")
SOUND = GraphSpec("sound")
SPOILED = replace(SOUND, name="spoiled")
RECALL = replace(sam2.ATTEND, forward=SOUND.forward, free_axes=(), measured_backbone=None)


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """Its graphs are compiled in this process, which saves importing PyTorch for each."""
    monkeypatch.setenv("MASKLET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MASKLET_BACKEND", "openvino")
    monkeypatch.setattr(worker, "call", lambda function, *arguments: function(*arguments))
    safetensors.numpy.save_file({}, tmp_path / "model.safetensors")
    return Checkpoint(str(tmp_path), "model")


def error_against_f32(graph, module, spec):
    return precision.output_error(spec, graph(OTHER), torch_backend.torch_graph(module, spec, "cpu")(OTHER))


@pytest.fixture
def error_in(checkpoint, monkeypatch):
    """Compiles a toy network with a precision requested, and gives its error on another image."""

    def error(wanted, load=Sound, spec=SOUND):
        monkeypatch.setenv("MASKLET_PRECISION", wanted)
        return error_against_f32(Network(checkpoint, load, "cpu").load_graph(spec, [PROBE]), load(), spec)

    return error


@pytest.mark.parametrize(("machine", "default"), [("x86_64", "int8"), ("AMD64", "int8"), ("arm64", "f32")])
def test_the_default_depends_on_the_architecture_alone(monkeypatch, machine, default):
    monkeypatch.delenv("MASKLET_PRECISION", raising=False)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert precision.cpu_precision() == default


def test_a_graph_that_int8_spoils_stays_in_f32(error_in, caplog):
    assert 1e-4 < error_in("int8") < 0.1
    assert "so it runs" not in caplog.text
    assert error_in("int8", Spoiled, SPOILED) < 0.01
    assert "in int8, so it runs in f32" in caplog.text


def test_linear_layers_are_quantized_around_an_outlier_unless_they_are_named(error_in):
    from masklet.models.runtime.quantize import kernels

    if not kernels().has_quick_linear_layers:
        pytest.skip("this processor keeps linear layers in f32")
    assert 1e-4 < error_in("int8", Transformer) < 0.02
    assert error_in("int8", Transformer, GraphSpec("named", float_layers=["second", "third"])) < 1e-4


def test_a_backbone_whose_accuracy_is_unknown_has_a_stricter_check(checkpoint, error_in, monkeypatch):
    other, own = (replace(SOUND, measured_backbone=name) for name in ("some/other", checkpoint.name))
    assert error_in("int8", spec=replace(other, name="lenient")) > 1e-4
    monkeypatch.setattr(precision, "_UNMEASURED_INT8_TOLERANCE", 1e-4)
    assert error_in("int8", spec=other) < 1e-4 < error_in("int8", spec=replace(own, name="own"))


@pytest.mark.skipif(not precision.cpu_has_bf16(), reason="the processor has no bf16")
def test_bf16_is_checked_and_switches_on_a_warm_cache(error_in):
    errors = [error_in(wanted) for wanted in ("bf16", "f32", "bf16")]
    assert errors[1] < 1e-4 < errors[0] == errors[2]
    assert error_in("bf16", Spoiled, SPOILED) < 0.01


def test_each_precision_and_each_processor_has_its_own_verdict(checkpoint, error_in, monkeypatch):
    def entries(wanted):
        error_in(wanted)
        return len(list(checkpoint.cache.glob(f"*/{cache.GRAPH}")))

    assert [entries(wanted) for wanted in ("bf16", "f32", "int8", "bf16")] == [1, 2, 3, 3]
    monkeypatch.setattr(precision, "processor_id", lambda: "another")
    assert entries("int8") == 4


def test_memory_attention_is_always_in_f32(checkpoint, error_in):
    error_in("bf16", spec=RECALL)
    (path,) = checkpoint.cache.glob(f"*/{cache.GRAPH}")
    assert cache.read(path).metadata["precision"] == "f32"


@pytest.mark.parametrize(
    ("load", "spec", "half"), [(Sound, SOUND, True), (Spoiled, SPOILED, False), (Sound, RECALL, False)]
)
def test_half_precision_is_kept_only_where_it_agrees(monkeypatch, load, spec, half):
    """The CPU's autocast stands in for CUDA's."""
    monkeypatch.delenv("MASKLET_PRECISION", raising=False)
    graph = torch_backend.half_precision_graph(load(), spec, [PROBE], "cpu")
    error = error_against_f32(graph, load(), spec)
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
        return precision.output_error(detector.DETECT, found, outputs(true_objects, np.arange(20)))

    assert max(error(6, 6), error(1, 1)) < 0.1
    assert min(error(1, 2), error(2, 1)) > max(precision.TOLERANCES.values())


def test_an_output_that_is_not_finite_fails():
    ones = np.ones(3, np.float32)
    error = precision.output_error(reid.EMBED, [ones, ones * np.nan], [ones, ones])
    assert error > max(precision.TOLERANCES.values())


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


@pytest.mark.parametrize(("drift", "kept_drift"), [(1e-3, 1e-3), (1, 0)])
def test_mps_is_kept_only_where_it_agrees_with_the_cpu(tensors_stay_on_the_cpu, drift, kept_drift):
    graph = torch_backend.mps_graph(OnMps(drift, set()), OnMps(drift, set()), reid.EMBED, [np.ones(2)])
    assert graph(np.zeros(2))[0] == pytest.approx(kept_drift)


def test_one_thread_uses_mps_at_a_time_and_no_tensor_leaves_it(tensors_stay_on_the_cpu):
    inside = set()
    modules = [OnMps(0, inside) for _ in range(4)]
    spec = GraphSpec("encode", keep_on_device=True)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda m: torch_backend.torch_graph(m, spec, "mps")(np.ones(2)), modules))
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


@pytest.mark.parametrize(("network", "mixed"), [(Sound, True), (Spoiled, False)])
def test_training_keeps_mixed_precision_only_where_the_losses_agree(monkeypatch, network, mixed):
    from accelerate.state import AcceleratorState

    monkeypatch.setenv("MASKLET_PRECISION", "bf16")
    task = Task(network())
    AcceleratorState._reset_state(True)  # Accelerate keeps one precision for a whole process
    try:
        trainer.Trainer(task, trainer.start_processes("cpu"))
        task.module(torch.tensor(PROBE), done=0)
    finally:
        AcceleratorState._reset_state(True)
    assert task.module.autocast == mixed


def test_a_signal_is_handled_after_graphs_have_been_freed(checkpoint):
    Network(checkpoint, Sound, "cpu").load_graph(SOUND, [PROBE])
    program = """
import gc, pickle, signal, sys
from masklet.models.runtime.backends import Network

checkpoint, spec, probe = pickle.load(sys.stdin.buffer)
first, second = (Network(checkpoint, None, "cpu").load_graph(spec, [probe]) for _ in range(2))
del first, second
gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    arguments = pickle.dumps((checkpoint, SOUND, PROBE))
    done = subprocess.run([sys.executable, "-c", program], input=arguments, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout.strip()) == (0, b"handled"), done.stderr
