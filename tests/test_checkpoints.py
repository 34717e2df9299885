"""Other checkpoints than the defaults, on tiny random weights, and what must never leave the machine."""

import http.server
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from masklet import MaskletError
from masklet.networks import Checkpoint, Classifier, Detector, cache, choose_device, devices
from masklet.pictures import resize
from masklet.vocabulary import Vocabulary
from tests import toy_checkpoints
from tests.scenes import HEIGHT, WIDTH, save, scene

LABELS = ["mouse", "food", "tunnel"]
PICTURE = scene(("red", 50, 40))


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MASKLET_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def rt_detr(tmp_path_factory):
    return toy_checkpoints.rt_detr(tmp_path_factory.mktemp("rt-detr"), LABELS)


def test_a_sigmoid_detector_gives_what_its_own_processor_does(rt_detr, monkeypatch):
    import torch
    import transformers

    monkeypatch.setenv("MASKLET_PRECISION", "f32")
    detector = Detector(str(rt_detr), 448, "cpu")
    found, other = detector([PICTURE, scene(shot=1)])

    processor = transformers.AutoImageProcessor.from_pretrained(rt_detr)
    with torch.no_grad():
        model = transformers.AutoModelForObjectDetection.from_pretrained(rt_detr)
        output = model(**processor(resize(PICTURE, 96, 128), return_tensors="pt"))
    (stock,) = processor.post_process_object_detection(output, 0, [(HEIGHT, WIDTH)])
    assert found.scores.shape == (10, 3)
    assert found.scores[0].max() == pytest.approx(float(stock["scores"][0]), abs=1e-4)
    assert found.scores[0].argmax() == stock["labels"][0]
    assert found.boxes[0] == pytest.approx(stock["boxes"][0].numpy().clip(0, [WIDTH, HEIGHT] * 2), abs=0.05)
    assert not np.allclose(other.scores, found.scores, atol=1e-3)
    assert Vocabulary(None, detector.labels).classes == tuple(LABELS)


def test_the_command_takes_another_detector(rt_detr, toy_networks, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("masklet.pipeline.running.Detector", Detector)
    clip = save(tmp_path / "cage.mp4", [PICTURE] * 3)
    assert cli("run", clip, "-o", tmp_path, "--detector", rt_detr, "--min-confidence", 0)[0] == 0
    labels = {line.split(",")[1] for line in (tmp_path / "cage/objects.csv").read_text().splitlines()[1:]}
    assert labels
    assert labels <= set(LABELS)


def test_a_checkpoint_of_the_wrong_kind_or_in_pickle_is_refused(rt_detr, tmp_path):
    with pytest.raises(MaskletError, match=r"cannot use .* as the classifier: Unrecognized configuration"):
        Classifier(str(rt_detr), "cpu")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(MaskletError, match="no safetensors"):
        Detector(str(tmp_path), 448, "cpu")


def test_changed_weights_are_compiled_anew(rt_detr):
    before = Checkpoint(str(rt_detr), "detector").cache
    os.utime(rt_detr / "model.safetensors", (1, 1))
    assert Checkpoint(str(rt_detr), "detector").cache != before


def python(*arguments, **environment):
    """In a process of its own, with nothing set that would quieten a library."""
    quiet = ("CI", "DO_NOT_TRACK", "DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE")
    plain = {name: value for name, value in os.environ.items() if name not in quiet}
    environment = plain | {name: str(value) for name, value in environment.items()}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )


def test_compiling_and_running_report_nothing(rt_detr, tmp_path):
    """In any process, a connection leaves a mark, and so does a decoy for OpenVINO's reporting package."""
    (home := tmp_path / "home").mkdir()
    marks = tmp_path / "marks"
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(marks)!r}, 'a'); raise ImportError")
    (tmp_path / "sitecustomize.py").write_text(f"""
import sys
events = "socket.connect", "socket.getaddrinfo"
sys.addaudithook(lambda event, _: event in events and open({str(marks)!r}, "a"))
""")
    for control in ("import openvino", "import socket; socket.getaddrinfo('127.0.0.1', None)"):
        python("-c", control, PYTHONPATH=tmp_path, HOME=home)
        marks.unlink()
    program = """
import sys, numpy
from masklet.networks import Detector
print(len(Detector(sys.argv[1], 448, "cpu")([numpy.zeros((64, 64, 3), "uint8")])[0]), "torch" in sys.modules)
"""
    assert python("-c", program, rt_detr, PYTHONPATH=tmp_path, HOME=home).stdout == "10 False\n"
    assert not marks.exists()
    assert not (home / "intel").exists()  # where the user's own choice is kept


def test_a_model_that_cannot_be_downloaded_is_one_line_and_the_request_says_nothing_of_us(tmp_path):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        do_GET = do_POST = do_HEAD

    clip = save(tmp_path / "clip.mp4", [PICTURE])
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        done = python(
            "-m", "masklet", "run", clip, "-o", tmp_path / "out", HF_ENDPOINT=address, HF_HOME=tmp_path
        )
        server.shutdown()
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot download the detector facebook/detr-resnet-50" in done.stderr
    assert {path for path, _ in requests} == {"/api/models/facebook/detr-resnet-50"}
    assert "torch" not in json.dumps(requests)


@pytest.mark.parametrize(
    ("gpu", "usable", "chosen"), [("cuda", 1, "cuda"), ("cuda", 0, "cpu"), (None, 1, "cpu")]
)
def test_a_gpu_is_chosen_if_pytorch_can_use_it(monkeypatch, gpu, usable, chosen):
    monkeypatch.setattr(devices, "_likely_gpu", lambda: gpu)
    monkeypatch.setattr("torch.cuda.device_count", lambda: usable)
    assert choose_device() == chosen


def test_the_cache_drops_the_longest_unused_graphs_and_nothing_else(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    ours = Checkpoint("some/model", "detector").cache
    folders = [cache.root() / "mine/notes", *(ours / name for name in "abc")]
    for age, folder in enumerate(folders):
        folder.mkdir(parents=True)
        (folder / cache.GRAPH).write_bytes(bytes(100))
        os.utime(folder, (age, age))
    cache.use(ours / "a")
    assert [folder.name for folder in folders if folder.exists()] == ["notes", "a", "c"]
