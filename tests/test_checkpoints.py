"""Other checkpoints than the defaults, on tiny random weights, and what must never leave the machine."""

import gc
import json
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from masklet import MaskletError
from masklet.models import Checkpoint, ImageNetClassifier, Sam2, TransformersDetector, choose_device
from masklet.models.loading import load_detector
from masklet.models.modules.detector import DetectorModule
from masklet.models.modules.pretrained import Normalize
from masklet.models.modules.sam2 import Sam2Module
from masklet.models.protocols import detect
from masklet.models.runtime import cache, devices
from masklet.models.runtime.backends import Network
from masklet.structures.images import resize
from masklet.vocabulary import Vocabulary
from tests import scenes, toy_checkpoints, toys
from tests.scenes import HEIGHT, WIDTH, save, scene

LABELS = ["mouse", "food", "tunnel"]
IMAGE = scene(("red", 50, 40))
BOX = np.float32([50, 40, 80, 80])


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MASKLET_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def rt_detr(tmp_path_factory):
    return toy_checkpoints.rt_detr(tmp_path_factory.mktemp("rt-detr"), LABELS)


def test_a_sigmoid_detector_gives_what_its_own_processor_does(rt_detr, monkeypatch):
    import transformers

    monkeypatch.setenv("MASKLET_PRECISION", "f32")
    detector = TransformersDetector(rt_detr)
    found, other = detect(detector, [IMAGE, scene(shot=1)])

    processor = transformers.AutoImageProcessor.from_pretrained(rt_detr)
    with torch.no_grad():
        model = transformers.AutoModelForObjectDetection.from_pretrained(rt_detr)
        output = model(**processor(resize(IMAGE, 96, 128), return_tensors="pt"))
    (stock,) = processor.post_process_object_detection(output, 0, [(HEIGHT, WIDTH)])
    assert found.class_scores.shape == (10, 3)
    assert found.class_scores[0].max() == pytest.approx(float(stock["scores"][0]), abs=1e-4)
    assert found.class_scores[0].argmax() == stock["labels"][0]
    assert found.boxes[0] == pytest.approx(stock["boxes"][0].numpy().clip(0, [WIDTH, HEIGHT] * 2), abs=0.05)
    assert not np.allclose(other.class_scores, found.class_scores, atol=1e-3)
    assert Vocabulary(None, detector.labels).classes == tuple(LABELS)


def test_the_command_takes_another_detector(rt_detr, real_cli, tmp_path):
    others = {role: toy for role, toy in toys.models().items() if role != "detector"}
    clip = save(tmp_path / "cage.mp4", [IMAGE] * 3)
    options = "--detector", rt_detr, "--min-confidence", 0, "--tune", "start_confidence=0.5"
    assert real_cli("run", clip, "-o", tmp_path, *options, **others)[0] == 0
    labels = {line.split(",")[1] for line in (tmp_path / "cage/objects.csv").read_text().splitlines()[1:]}
    assert labels
    assert labels <= set(LABELS)


def test_a_checkpoint_of_the_wrong_kind_or_in_pickle_is_refused(rt_detr, tmp_path):
    with pytest.raises(MaskletError, match=r"cannot use .* as the classifier: Unrecognized configuration"):
        ImageNetClassifier(rt_detr)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(MaskletError, match="no safetensors"):
        TransformersDetector(tmp_path)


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
from masklet.models import TransformersDetector
print(len(TransformersDetector(sys.argv[1])(numpy.zeros((64, 64, 3), "uint8"))), "torch" in sys.modules)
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
    monkeypatch.setenv("MASKLET_BACKEND", "torch")


@pytest.fixture
def input_shapes(on_torch):
    """Collects the height and width of each batch of images that goes into a network."""
    shapes = []

    def record(module, inputs):
        if isinstance(module, Normalize):
            shapes.append(inputs[0].shape[1:3])

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        yield shapes


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("size", "shape"), [(None, (96, 128)), (192, (192, 256))])
def test_size_scales_a_detector_with_a_fixed_input(input_shapes, tmp_path, size, shape):
    detector = toy_checkpoints.rt_detr(tmp_path / "detector", LABELS)
    change_config(detector, anchor_image_size=[96, 128], num_queries=100)
    clip = save(tmp_path / "cage.mp4", [IMAGE] * 2)
    toys.run(clip, detector=detector, size=size, device="cpu")
    assert set(input_shapes) == {shape}
    input_shapes.clear()
    toys.redact(clip, tmp_path / "hidden.mp4", classes="mouse", detector=detector, size=size, device="cpu")
    assert set(input_shapes) == {shape}


def test_a_result_records_that_its_detector_was_rescaled(rt_detr, on_torch, tmp_path):
    """448 is the preset's size too, so `size` alone does not tell the two runs apart."""
    clip = save(tmp_path / "cage.mp4", [IMAGE])
    toys.run(clip, tmp_path, detector=rt_detr, device="cpu", overlay=False)
    with pytest.raises(MaskletError, match=r"other settings \(detector_rescaled\)"):
        toys.run(clip, tmp_path, detector=rt_detr, size=448, device="cpu")


def test_a_detector_that_cannot_scale_reaches_a_larger_size_by_tiles(tmp_path):
    card = {"architecture": "other", "labels": LABELS, "fixed_shape": [96, 128], "softmax": False}
    cache.write(Checkpoint(str(tmp_path), "detector").cache / "card.json", card)
    assert TransformersDetector(tmp_path, rescale=True).input_shape(HEIGHT, WIDTH) == (96, 128)
    assert load_detector(tmp_path, 256, "cpu", rescale=True).identity.endswith("at [96, 128] on 3×3 tiles")
    assert load_detector(tmp_path, 256, "cpu", rescale=False).identity.endswith("at [96, 128]")


def test_a_detr_folder_with_backbone_kwargs_loads_offline(on_torch, monkeypatch, tmp_path):
    import transformers

    arguments = {"in_chans": 3, "out_indices": [1, 2, 3, 4]}
    backbone = transformers.TimmBackboneConfig(backbone="test_resnet", **arguments)
    folder = toy_checkpoints.detr(tmp_path / "detr", LABELS, backbone)
    expected = TransformersDetector(folder)(IMAGE)
    change_config(folder, backbone_config=None, backbone="test_resnet", backbone_kwargs=arguments)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    found = TransformersDetector(folder)(IMAGE)
    assert np.array_equal(found.class_scores, expected.class_scores)


@pytest.mark.parametrize("backend", ["torch", "openvino"])
@pytest.mark.parametrize("make", [toy_checkpoints.mask2former, toy_checkpoints.rf_detr_segmenter])
def test_an_instance_segmenter_gives_the_masks_that_transformers_does(make, backend, tmp_path, monkeypatch):
    for name, value in (("BACKEND", backend), ("PRECISION", "f32"), ("CACHE", str(tmp_path / "cache"))):
        monkeypatch.setenv(f"MASKLET_{name}", value)
    transformers, folder = toy_checkpoints.transformers, make(tmp_path / "model", LABELS)
    detector = TransformersDetector(folder)
    image = resize(IMAGE, *detector.input_shape(HEIGHT, WIDTH))
    model = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt").pixel_values
    output = model.from_pretrained(folder).eval()(pixel_values=pixels)
    logits = output["pred_masks" if "pred_masks" in output else "masks_queries_logits"]
    expected = (
        torch.nn.functional.interpolate(logits, image.shape[:2], mode="bilinear")[0].detach().numpy() > 0
    )
    found = detector(image)
    assert len(found) == np.count_nonzero((logits[0] > 0).any((1, 2))) > 0
    for mask, box in zip(found.masks, found.boxes, strict=True):
        assert min(np.mean(mask.to_array() != each) for each in expected) < 0.02
        assert box == pytest.approx(mask.main_box(), abs=0.01)


@pytest.mark.parametrize("name", ["best.pt", "model.ONNX"])
def test_a_model_file_is_never_opened_and_the_message_says_how_to_use_it(name, real_cli, folder):
    (folder / name).write_bytes(b"no pickle")
    status, _, message = real_cli(
        "run", scenes.save(folder / "a.mp4", [IMAGE]), "-o", "out", "--detector", name
    )
    assert (status, message.count("\n")) == (1, 1)
    assert "--detections" in message
    assert "function" in message


def recalled(embedding):
    """Prompts for the box, and finds its object again by that memory."""
    return embedding.attend([embedding.memorize(embedding.decode(BOX)[0])] * 2, BOX[:2]).decode(None)[0]


def test_a_sam_2_0_checkpoint_recalls(tmp_path, on_torch):
    older = {
        "enable_temporal_pos_encoding_for_object_pointers": False,
        "enable_occlusion_spatial_embedding": False,
    }
    logits = recalled(Sam2(toy_checkpoints.sam2(tmp_path, **older), 128).encode(IMAGE, BOX[None])).logits
    assert logits.shape == (32, 32)
    assert np.isfinite(logits).all()


@pytest.fixture(scope="module")
def sam2(tmp_path_factory):
    return toy_checkpoints.sam2(tmp_path_factory.mktemp("sam2"))


def test_sam2_loads_its_weights_once_and_encodes_each_region_at_its_own_size(input_shapes, tmp_path):
    segmenter = Sam2(toy_checkpoints.sam2(tmp_path), 64)
    first = segmenter.encode(IMAGE, BOX[None])
    (tmp_path / "config.json").unlink()  # so that loading it again would fail
    recalled(first)  # loads the last graph, which encodes the probe image

    input_shapes.clear()
    regions = [(0, 0, 100, 100), (40, 30, 100, 90), (0, 0, WIDTH, HEIGHT)]
    embeddings = segmenter.encode_regions(IMAGE, regions, [(64, 64), (96, 96), (416, 416)])
    assert [recalled(embedding).logits.shape for embedding in embeddings] == [(16, 16), (24, 24), (104, 104)]
    assert sorted(input_shapes) == [(64, 64), (96, 96), (416, 416)]


def test_a_window_is_cut_from_the_features_of_its_region(sam2, on_torch):
    (whole,) = Sam2(sam2).encode_regions(IMAGE, [(0, 0, 192, 96)], [(96, 192)])
    window = whole.window(np.array([35.0, 14, 95, 80]))
    assert window.region.tolist() == [32, 16, 96, 80]
    assert np.array_equal(window.features[2], whole.features[2][1:5, 2:6])
    assert whole.window(np.array([170.0, -20, 230, 40])).region.tolist() == [128, 0, 192, 64]


def test_a_boxs_masks_stay_near_it(sam2, on_torch):
    boxes = np.float32([(80, 40, 100, 60)])
    embedding = Sam2(sam2, 128).encode(IMAGE, boxes)
    assert max(each.to_mask(IMAGE.shape[:2]).area for each in embedding.decode(boxes[0])) > 40**2
    (candidates,) = embedding.segment(boxes)
    assert 0 < max(max(each.mask.patch.shape) for each in candidates) < 40


def test_threads_that_share_a_sam2_get_what_one_thread_does(sam2, on_torch):
    segmenter = Sam2(sam2, 64)
    embeddings = [segmenter.encode(IMAGE, np.float32([box])) for box in (BOX, (0, 0, WIDTH, HEIGHT))]

    def logits_of(embedding):
        return recalled(embedding).logits

    expected = list(map(logits_of, embeddings))
    with ThreadPoolExecutor(4) as pool:
        for ours, theirs in zip(pool.map(logits_of, embeddings * 8), expected * 8, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


def test_a_run_frees_its_networks_without_the_cycle_collector(rt_detr, sam2, on_torch):
    def networks():
        return {each for each in gc.get_objects() if type(each) in (Network, DetectorModule, Sam2Module)}

    def run(**options):
        alive, counts = weakref.WeakSet(), []

        def watch(*_):
            alive.update(networks() - others)
            counts.append(len(alive))

        toys.run([IMAGE] * 2, segmenter=sam2, size=128, device="cpu", progress=watch, **options)
        return counts[-1], len(alive)

    others = networks()
    gc.disable()
    try:
        assert run(detector=rt_detr, tuning={"start_confidence": 0}) == (
            4,
            0,
        )  # a `Network` and its module for each checkpoint
        assert run(boxes=["0:50,40,80,80:mouse"]) == (2, 0)
    finally:
        gc.enable()
