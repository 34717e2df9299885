"""The default networks with their real weights, which the first run downloads and compiles."""

import subprocess
import sys

import numpy as np
import pytest
import skimage.data

import masklet
from masklet.models import Checkpoint, Classifier, Detector, Embedder, Segmenter
from masklet.models.runtime import backends, cache, precision
from masklet.settings import Settings
from masklet.structures.boxes import box_ious
from masklet.structures.images import resize
from masklet.structures.masks import Mask
from tests.scenes import save

pytestmark = pytest.mark.weights

DEFAULT = Settings()
ASTRONAUT = resize(skimage.data.astronaut(), 448, 448)
CAT = resize(skimage.data.chelsea(), 448, 448)
BOXES = np.array([[18, 14, 320, 447], [244, 300, 440, 447]], np.float32)  # she, and her helmet


def on_torch(monkeypatch):
    """Take the path that CUDA and MPS take, on the CPU."""
    monkeypatch.setattr(
        backends, "compiled_graph", lambda c, source, _: backends.torch_graph(c, source, "cpu")
    )


@pytest.mark.parametrize(
    ("role", "source", "side"),
    [("detector", "Detect", 448), ("classifier", "Classify", 224), ("reid", "Embed", 112)],
)
def test_a_graph_in_f32_equals_its_source(monkeypatch, role, source, side):
    monkeypatch.setenv("MASKLET_PRECISION", "f32")
    checkpoint, inputs = Checkpoint(getattr(DEFAULT, role), role), [resize(CAT, side, side)[None]]
    compiled = backends.compiled_graph(checkpoint, source, inputs)(*inputs)
    for ours, theirs in zip(compiled, backends.torch_graph(checkpoint, source, "cpu")(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_the_segmenters_graphs_in_f32_equal_their_sources(monkeypatch):
    """OpenVINO has miscompiled this encoder without a word."""
    monkeypatch.setenv("MASKLET_PRECISION", "f32")
    checkpoint, inputs = Checkpoint(DEFAULT.segmenter, "segmenter"), [ASTRONAUT[None]]
    for source in ("Encode", "Decode"):
        expected = backends.torch_graph(checkpoint, source, "cpu")(*inputs)
        compiled = backends.compiled_graph(checkpoint, source, inputs)(*inputs)
        for ours, theirs in zip(compiled, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=5e-3)
        inputs = [*map(np.asarray, expected), BOXES[:1] / 448]


def test_our_segmenter_at_its_native_size_is_the_stock_one(monkeypatch):
    import torch
    from transformers import Sam2Model, Sam2Processor

    image, box = resize(ASTRONAUT, 1024, 1024), np.array([[40, 32, 730, 1023]], np.float32)
    processor = Sam2Processor.from_pretrained(DEFAULT.segmenter)
    inputs = processor(images=image, input_boxes=[box.tolist()], return_tensors="pt")
    with torch.no_grad():
        stock = Sam2Model.from_pretrained(DEFAULT.segmenter)(**inputs, multimask_output=True)
    checkpoint = Checkpoint(DEFAULT.segmenter, "segmenter")
    features = backends.torch_graph(checkpoint, "Encode", "cpu")(image[None])
    logits, ious = backends.torch_graph(checkpoint, "Decode", "cpu")(*features, box / 1024)
    np.testing.assert_allclose(logits[0, 1:], stock.pred_masks[0, 0], atol=1e-2)
    np.testing.assert_allclose(ious[0, 1:], stock.iou_scores[0, 0], atol=1e-3)


def test_in_this_processors_precision_the_networks_say_what_their_sources_do(monkeypatch):
    def answers():
        detector = Detector(DEFAULT.detector, 448, "cpu")
        found = detector([ASTRONAUT, CAT])
        view = Segmenter(DEFAULT.segmenter, [(448, 448)], "cpu").look(ASTRONAUT, np.array([[0, 0, 448, 448]]))
        whole = Mask.from_array(np.ones((448, 448)))
        return (
            [detector.labels[some.scores[0].argmax()] for some in found],
            np.array([some.boxes[0] for some in found]),
            [readings[0][0] for readings in view.masks(BOXES)],
            Classifier(DEFAULT.classifier, "cpu")(CAT, whole),
            Embedder(DEFAULT.reid, "cpu")(CAT, whole),
        )

    labels, boxes, masks, probabilities, vector = answers()
    on_torch(monkeypatch)
    true_labels, true_boxes, true_masks, true_probabilities, true_vector = answers()
    assert labels == true_labels == ["person", "cat"]
    assert box_ious(boxes, true_boxes).diagonal().min() > 0.9
    assert min(map(Mask.iou, masks, true_masks)) > 0.9
    assert np.abs(probabilities - true_probabilities).max() < 0.05
    assert vector @ true_vector > 0.99


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A pan across an astronaut, then a cut to a cat."""
    frames = [np.roll(photo, 6 * step, 1) for photo in (ASTRONAUT, CAT) for step in range(3)]
    return save(tmp_path_factory.mktemp("real") / "photos.mp4", frames)


def test_from_video_to_tracks(clip):
    tracks = masklet.run(clip, device="cpu", classes=["person", "cat"])
    assert [(t.label, t.first_frame, t.last_frame) for t in tracks] == [("person", 0, 2), ("cat", 3, 5)]
    her = next(tracks.frames()).masks[0].to_array()
    face, suit, flag, shuttle = her[100, 195], her[300, 130], her[60, 30], her[120, 350]
    assert (face, suit, flag, shuttle) == (True, True, False, False)


def test_a_run_with_its_graphs_cached_needs_neither_torch_nor_the_network(clip):
    masklet.run(clip, device="cpu")
    program = """
import sys
sys.addaudithook(lambda event, _: event.startswith(("socket.connect", "socket.getaddrinfo")) and print(event))
import masklet
print(len(masklet.run(sys.argv[1], device="cpu")) > 0, {"torch", "transformers", "timm"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", program, clip], capture_output=True, text=True, check=True)
    assert done.stdout == "True set()\n"


def test_our_memory_at_its_native_size_recalls_as_the_stock_one_does():
    import torch
    from transformers import Sam2VideoModel, Sam2VideoProcessor

    frames = [np.roll(resize(CAT, 1024, 1024), 40 * step, 1) for step in range(2)]
    box = np.array([[300, 260, 480, 520]], np.float32)
    model, processor = (
        kind.from_pretrained(DEFAULT.segmenter) for kind in (Sam2VideoModel, Sam2VideoProcessor)
    )
    session = processor.init_video_session(video=frames)
    processor.add_inputs_to_inference_session(session, 0, 1, input_boxes=[box.tolist()])
    with torch.no_grad():
        stock = [model(session, frame_idx=index).pred_masks[0, 0].numpy() for index in range(2)]

    checkpoint = Checkpoint(DEFAULT.segmenter, "segmenter", "masklet.models.modules.memory_sources")
    prompt, memorise, recall = (
        backends.torch_graph(checkpoint, s, "cpu") for s in ("Prompt", "Memorise", "Recall")
    )
    encode = backends.torch_graph(Checkpoint(DEFAULT.segmenter, "segmenter"), "Encode", "cpu")
    first, second = (encode(frame[None]) for frame in frames)
    logits, _, pointers, _ = prompt(*first, box / 1024)
    chosen = np.abs(logits[0] - stock[0]).mean((1, 2)).argmin()
    (memory,) = memorise(first[0], pointers[0, 0], 1000 * logits[:, chosen])
    logits, ious, _, presence = recall(memory, *second)
    assert presence.item() > 0
    assert np.abs(logits[0, 1 + ious[0, 1:].argmax()] - stock[1]).mean() < 0.1


def test_a_box_is_followed_both_ways_alike_by_the_graphs_and_their_sources(monkeypatch):
    frames, box = [np.roll(ASTRONAUT, -9 * step, 1) for step in range(3)], "1:235,300,431,447:helmet"
    compiled = masklet.run(frames, boxes=[box], device="cpu").masks_by_track()[1]
    on_torch(monkeypatch)
    source = masklet.run(frames, boxes=[box], device="cpu").masks_by_track()[1]
    assert min(compiled[frame].decode().iou(source[frame].decode()) for frame in range(3)) > 0.9
    assert np.diff([compiled[frame].decode().centroid[0] for frame in range(3)]) == pytest.approx(-9, abs=4)


@pytest.mark.skipif(precision.cpu_precision() != "int8", reason="int8 is not this processor's precision")
def test_the_default_int8_graphs_pass_their_check_with_room_to_spare():
    Detector(DEFAULT.detector, 448, "cpu")([CAT])
    Segmenter(DEFAULT.segmenter, [(448, 448)], "cpu").look(CAT, BOXES)
    Classifier(DEFAULT.classifier, "cpu")
    for role in ("detector", "segmenter", "classifier"):
        folder = Checkpoint(getattr(DEFAULT, role), role).cache
        paths = folder.glob(f"*-int8-{precision.processor_id()}/{cache.GRAPH}")
        assert (
            0 < max(cache.read(path).metadata["error"] for path in paths) < 0.8 * precision.TOLERANCES["int8"]
        )
