"""Other checkpoints than the defaults, on tiny random weights, and what must never leave the machine."""

import gc
import json
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

from masklet import MaskletError
from masklet.models import Checkpoint, Classifier, Detector, Memory, choose_device
from masklet.models.runtime import backends, devices
from masklet.structures.images import resize
from masklet.vocabulary import Vocabulary
from tests import toy_checkpoints, toys
from tests.scenes import HEIGHT, WIDTH, save, scene

LABELS = ["mouse", "food", "tunnel"]
IMAGE = scene(("red", 50, 40))


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MASKLET_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def rt_detr(tmp_path_factory):
    return toy_checkpoints.rt_detr(tmp_path_factory.mktemp("rt-detr"), LABELS)


def test_a_sigmoid_detector_gives_what_its_own_processor_does(rt_detr, monkeypatch):
    import transformers

    monkeypatch.setenv("MASKLET_PRECISION", "f32")
    detector = Detector(str(rt_detr), 448, "cpu")
    found, other = detector([IMAGE, scene(shot=1)])

    processor = transformers.AutoImageProcessor.from_pretrained(rt_detr)
    with torch.no_grad():
        model = transformers.AutoModelForObjectDetection.from_pretrained(rt_detr)
        output = model(**processor(resize(IMAGE, 96, 128), return_tensors="pt"))
    (stock,) = processor.post_process_object_detection(output, 0, [(HEIGHT, WIDTH)])
    assert found.scores.shape == (10, 3)
    assert found.scores[0].max() == pytest.approx(float(stock["scores"][0]), abs=1e-4)
    assert found.scores[0].argmax() == stock["labels"][0]
    assert found.boxes[0] == pytest.approx(stock["boxes"][0].numpy().clip(0, [WIDTH, HEIGHT] * 2), abs=0.05)
    assert not np.allclose(other.scores, found.scores, atol=1e-3)
    assert Vocabulary(None, detector.labels).classes == tuple(LABELS)


def test_the_command_takes_another_detector(rt_detr, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("masklet.pipeline.pipeline.Detector", Detector)
    clip = save(tmp_path / "cage.mp4", [IMAGE] * 3)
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
from masklet.models import Detector
print(len(Detector(sys.argv[1], 448, "cpu")([numpy.zeros((64, 64, 3), "uint8")])[0]), "torch" in sys.modules)
"""
    assert python("-c", program, rt_detr, PYTHONPATH=tmp_path, HOME=home).stdout == "10 False\n"
    assert not marks.exists()
    assert not (home / "intel").exists()  # where the user's own choice is kept


@pytest.mark.parametrize(
    ("gpu", "usable", "chosen"), [("cuda", 1, "cuda"), ("cuda", 0, "cpu"), (None, 1, "cpu")]
)
def test_a_gpu_is_chosen_if_pytorch_can_use_it(monkeypatch, gpu, usable, chosen):
    monkeypatch.setattr(devices, "_likely_gpu", lambda: gpu)
    monkeypatch.setattr("torch.cuda.device_count", lambda: usable)
    assert choose_device() == chosen


@pytest.fixture
def on_torch(monkeypatch):
    """Runs graphs through PyTorch and makes cards in this process. Gives the shapes of the graphs loaded."""
    from masklet.models.modules import sources

    shapes = []

    def load(checkpoint, source, examples):
        shapes.append(examples[0].shape[1:3])
        return backends.torch_graph(checkpoint, source, "cpu")

    monkeypatch.setattr(backends, "compiled_graph", load)
    monkeypatch.setattr(Checkpoint, "card", property(lambda self: sources.describe(self.folder)))
    return shapes


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("size", "shape"), [(None, (96, 128)), (192, (192, 256))])
def test_size_scales_a_detector_with_a_fixed_input(on_torch, monkeypatch, tmp_path, size, shape):
    monkeypatch.setattr("masklet.pipeline.pipeline.Detector", Detector)
    detector = toy_checkpoints.rt_detr(tmp_path / "detector", LABELS)
    change_config(detector, anchor_image_size=[96, 128])
    clip = save(tmp_path / "cage.mp4", [IMAGE] * 2)
    toys.run(clip, detector=detector, size=size, device="cpu")
    monkeypatch.setattr(Detector, "capacity", property(lambda _: 100, lambda *_: None), raising=False)
    toys.redact(clip, tmp_path / "hidden.mp4", classes="mouse", detector=detector, size=size, device="cpu")
    assert on_torch == [shape, shape]


def test_a_result_records_that_its_detector_was_scaled(rt_detr, on_torch):
    own, scaled = (toys.pipeline(detector=rt_detr, size=size, device="cpu").record for size in (None, 448))
    assert own != scaled


def test_size_is_refused_for_a_detector_that_cannot_scale(monkeypatch):
    card = {"architecture": "other", "labels": LABELS, "size": [96, 128]}
    monkeypatch.setattr(Checkpoint, "card", card)
    assert Detector("some/detector", 448, "cpu").input_shape(HEIGHT, WIDTH) == (96, 128)
    with pytest.raises(MaskletError, match=r"`size` cannot be used .* only 128x96 pixels"):
        Detector("some/detector", 448, "cpu", rescale=True)


def test_a_detr_folder_with_backbone_kwargs_loads_offline(on_torch, monkeypatch, tmp_path):
    import transformers

    arguments = {"in_chans": 3, "out_indices": [1, 2, 3, 4]}
    backbone = transformers.TimmBackboneConfig(backbone="test_resnet", **arguments)
    folder = toy_checkpoints.detr(tmp_path / "detr", LABELS, backbone)
    (expected,) = Detector(str(folder), 448, "cpu")([IMAGE])
    change_config(folder, backbone_config=None, backbone="test_resnet", backbone_kwargs=arguments)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (found,) = Detector(str(folder), 448, "cpu")([IMAGE])
    assert np.array_equal(found.scores, expected.scores)


def test_a_sam_2_0_checkpoint_recalls(on_torch, tmp_path):
    older = {
        "enable_temporal_pos_encoding_for_object_pointers": False,
        "enable_occlusion_spatial_embedding": False,
    }
    memory = Memory(str(toy_checkpoints.sam2(tmp_path, **older)), 128, 2, "cpu")
    features = memory.encode(resize(IMAGE, 128, 128)[None])
    logits, *_ = memory.recall(np.ones((2, 8 * 8 + 2, 64), np.float32), *features)
    assert logits.shape == (1, 4, 32, 32)
    assert np.isfinite(logits).all()


@pytest.fixture(scope="module")
def sam2(tmp_path_factory):
    return str(toy_checkpoints.sam2(tmp_path_factory.mktemp("sam2")))


def test_a_patched_method_that_is_gone_fails_loudly(sam2, on_torch, monkeypatch):
    from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoMaskDecoder

    monkeypatch.delattr(Sam2VideoMaskDecoder, "_dynamic_multimask_via_stability")
    with pytest.raises(MaskletError, match="no longer uses _dynamic_multimask_via_stability"):
        Memory(sam2, 128, 2, "cpu")


@pytest.mark.parametrize(
    ("owner", "name", "stock"),
    [
        ("Sam2VideoMaskDecoder", "_dynamic_multimask_via_stability", lambda m, i: (m[:, :, :1], i[:, :, :1])),
        ("Sam2VideoPromptEncoder", "image_embedding_size", (64, 64)),
        ("Sam2VideoMemoryAttention", "position_ids", torch.zeros(64, 2)),
    ],
)
def test_a_patch_that_is_ignored_fails_loudly(sam2, on_torch, monkeypatch, owner, name, stock):
    from transformers.models.sam2_video import modeling_sam2_video

    recall = Checkpoint(sam2, "segmenter", "masklet.models.modules.memory_sources").module("Recall")
    unchanging = property(lambda _: stock, lambda *_: None)
    monkeypatch.setattr(getattr(modeling_sam2_video, owner), name, unchanging, raising=False)
    features = torch.ones(1, 128, 8, 8), torch.ones(1, 32, 16, 16), torch.ones(1, 16, 32, 32)
    with pytest.raises(MaskletError, match=f"no longer uses {name}"):
        recall(torch.ones(2, 66, 64), *features)


def test_a_run_frees_its_networks_without_the_cycle_collector(rt_detr, sam2, on_torch, monkeypatch, tmp_path):
    alive = weakref.WeakSet()

    def load(*arguments, load=backends.load_graph):
        alive.add(graph := load(*arguments))
        return graph

    monkeypatch.setattr(backends, "load_graph", load)
    for toy in (toys.Classifier, toys.Embedder):
        monkeypatch.setattr(f"masklet.pipeline.pipeline.{toy.__name__}", toy)
    gc.disable()
    try:
        toys.run([IMAGE] * 2, detector=rt_detr, segmenter=sam2, size=128, device="cpu")
        toys.run([IMAGE] * 2, boxes=["0:50,40,80,80:mouse"], segmenter=sam2, size=128, device="cpu")
        assert len(on_torch) >= 1 + 2 + 4  # the detector's, the segmenter's and the memory's
        assert not alive
    finally:
        gc.enable()
