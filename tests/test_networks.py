"""The default networks with their real weights, which the first run downloads and compiles."""

import subprocess
import sys

import numpy as np
import pytest
import skimage.data
import torch
import transformers

import masklet
from masklet.models import (
    Checkpoint,
    ImageNetClassifier,
    ReidEmbedder,
    Sam2,
    TransformersDetector,
    classifier,
    reid,
    sam2,
)
from masklet.models.protocols import detect
from masklet.models.regions import STEPS_PER_CELL
from masklet.models.runtime import cache, precision
from masklet.models.runtime.backends import Network
from masklet.settings import DEFAULT_CHECKPOINTS, DEFAULT_SEGMENTER
from masklet.structures.boxes import box_centre, box_ious
from masklet.structures.images import resize
from masklet.structures.masks import Mask
from tests.scenes import save

pytestmark = pytest.mark.weights

ASTRONAUT = resize(skimage.data.astronaut(), 448, 448)
CAT = resize(skimage.data.chelsea(), 448, 448)
BOXES = np.array([[18, 14, 320, 447], [244, 300, 440, 447]], np.float32)  # she, and her helmet


def default_network(role, load):
    return Network(Checkpoint(DEFAULT_CHECKPOINTS[role], role), load, "cpu")


@pytest.fixture
def on_both_backends(monkeypatch):
    """Calls a function under OpenVINO, and then under PyTorch, which is the path that CUDA and MPS take."""

    def call(function):
        for backend in ("openvino", "torch"):
            monkeypatch.setenv("MASKLET_BACKEND", backend)
            yield function()

    return call


@pytest.fixture
def checked_in_f32(on_both_backends, monkeypatch):
    """Asserts that the backends agree on a graph, and gives its outputs."""
    monkeypatch.setenv("MASKLET_PRECISION", "f32")

    def check(network, spec, inputs, atol):
        compiled, expected = on_both_backends(lambda: network.load_graph(spec, inputs)(*inputs))
        for ours, theirs in zip(compiled, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=atol)
        return expected

    return check


@pytest.fixture
def sam():
    """The default segmenter's PyTorch module."""
    torch.manual_seed(0)
    with torch.no_grad():
        yield sam2.load_module(Checkpoint(DEFAULT_SEGMENTER, "segmenter").folder).eval()


def by_cell(maps, cells):
    """Turns square (1, channels, side, side) maps into (cells, cells, ...), with each cell in Z-order."""
    x = maps[0].permute(1, 2, 0)
    while len(x) > cells:
        x = x.reshape(len(x) // 2, 2, len(x) // 2, -1).transpose(1, 2).flatten(2)
    return x


@pytest.mark.parametrize(
    ("role", "load", "spec", "side"),
    [
        ("classifier", classifier.load_module, classifier.CLASSIFY, 224),
        ("reid", reid.load_module, reid.EMBED, 112),
    ],
    ids=["classifier", "reid"],
)
def test_a_compiled_graph_in_f32_equals_pytorch(checked_in_f32, role, load, spec, side):
    checked_in_f32(default_network(role, load), spec, [resize(CAT, side, side)[None]], atol=2e-3)


def test_the_detectors_one_graph_in_f32_equals_pytorch_at_another_size(on_both_backends, monkeypatch):
    monkeypatch.setenv("MASKLET_PRECISION", "f32")
    compiled, expected = on_both_backends(lambda: TransformersDetector(size=256)(CAT[:120]))
    np.testing.assert_allclose(compiled.class_scores, expected.class_scores, atol=2e-3)
    np.testing.assert_allclose(compiled.boxes, expected.boxes, atol=0.5)


def test_the_segmenters_compiled_graphs_in_f32_equal_pytorch_at_any_size(on_both_backends, monkeypatch):
    """OpenVINO has miscompiled this encoder without a word. Its graphs are traced at yet another size."""
    monkeypatch.setenv("MASKLET_PRECISION", "f32")

    def outputs():
        regions, shapes = [(200, 250, 448, 448), (0, 0, 448, 448)], [(96, 160), (288, 256)]
        small, large = Sam2().encode_regions(ASTRONAUT, regions, shapes)
        prompted = large.decode(BOXES[1])[0]
        memory = large.memorize(prompted)
        recalled = small.attend([memory] * 2, box_centre(BOXES[1])).decode(None)[0]
        return *small.features, prompted.logits, memory, recalled.logits

    for ours, theirs in zip(*on_both_backends(outputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-2)


def test_our_encoder_is_the_stock_one_where_the_windows_fit(sam, monkeypatch):
    backbone, decoder = sam.model.vision_encoder.backbone, sam.model.mask_decoder
    native = backbone._get_pos_embed((256, 256))
    image = torch.tensor(ASTRONAUT[None])
    monkeypatch.setattr(backbone, "_get_pos_embed", lambda _: native[:, 72:184, 72:184])
    fine, middle, coarse = sam.model.vision_encoder(sam.normalize(image)).fpn_hidden_states
    stock = (
        coarse + sam.model.no_memory_embedding.view(-1, 1, 1),
        decoder.conv_s1(middle),
        decoder.conv_s0(fine),
    )
    for ours, theirs in zip(sam.encode(image), stock, strict=True):
        np.testing.assert_allclose(ours, by_cell(theirs, 28), atol=1e-3)


def test_our_decoder_at_its_native_size_is_the_stock_one_and_the_encoder_nearly(sam):
    image, box = resize(ASTRONAUT, 1024, 1024), torch.tensor([[[40.0, 32, 730, 1023]]])
    stock_model = transformers.Sam2Model.from_pretrained(DEFAULT_SEGMENTER)
    features = stock_model.get_image_embeddings(sam.normalize(torch.tensor(image[None])))
    stock = stock_model(image_embeddings=features, input_boxes=box, multimask_output=True)
    prompt = torch.tensor(sam2.BOX_CORNERS), box.reshape(1, 2, 2) / 1024
    logits, ious, _ = sam.decode(*(by_cell(maps, 64) for maps in features[::-1]), *prompt)
    np.testing.assert_allclose(logits[0, 1:], stock.pred_masks[0, 0], atol=1e-2)
    np.testing.assert_allclose(ious[0, 1:], stock.iou_scores[0, 0], atol=1e-3)
    own_logits, _, _ = sam.decode(*sam.encode(torch.tensor(image[None])), *prompt)
    assert Mask.from_array(own_logits[0, 0] > 0).iou(Mask.from_array(logits[0, 0] > 0)) > 0.95


def test_our_memory_encoder_is_the_stock_one(sam):
    from masklet.models.modules.memory_encoder import encode_memory

    features, logits = torch.randn(1, 256, 6, 6), 5 * torch.randn(1, 1, 24, 24)
    mask = 20 * torch.nn.functional.interpolate(logits, scale_factor=4, mode="bilinear").sigmoid() - 10
    stock, _ = sam.model.memory_encoder(features, mask)
    ours = encode_memory(sam.model, by_cell(features, 6), logits[0, 0])
    np.testing.assert_allclose(ours, by_cell(stock, 6).flatten(0, 1), atol=1e-3)


def test_in_this_processors_precision_the_networks_agree_with_pytorch(on_both_backends):
    def answers():
        detr = TransformersDetector()
        found = detect(detr, [ASTRONAUT, CAT])
        embedding = Sam2().encode(ASTRONAUT, np.array([[0, 0, 448, 448]]))
        whole = Mask.from_array(np.ones((448, 448)))
        return (
            [detr.labels[each.class_scores[0].argmax()] for each in found],
            np.array([each.boxes[0] for each in found]),
            [candidates[0].mask for candidates in embedding.segment(BOXES)],
            ImageNetClassifier()(CAT, whole),
            ReidEmbedder()(CAT, whole),
        )

    compiled, expected = on_both_backends(answers)
    labels, boxes, masks, probabilities, vector = compiled
    true_labels, true_boxes, true_masks, true_probabilities, true_vector = expected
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


def test_our_memory_attention_on_its_native_grid_is_the_stock_one(sam):
    from masklet.models.modules.layers import cell_coordinates
    from masklet.models.modules.memory_attention import attend_to_memory

    model = sam.model
    features, memories = torch.randn(1, 256, 64, 64), torch.randn(2, 64, 64, 64)

    def tokens(maps):
        return maps.flatten(2).transpose(1, 2).flatten(0, 1)

    like = features.shape, features.device, features.dtype
    times = model.memory_temporal_positional_encoding[[-1, 0], 0]
    with torch.no_grad():
        stock = model.memory_attention(
            current_vision_features=tokens(features)[:, None],
            memory=tokens(memories)[:, None],
            current_vision_position_embeddings=tokens(model.vision_encoder.neck.position_encoding(*like))[
                :, None
            ],
            memory_posision_embeddings=(
                tokens(model.memory_encoder.position_encoding(*like)) + times
            ).flatten(0, 1)[:, None],
        )
        cells = STEPS_PER_CELL * (cell_coordinates(by_cell(features, 64)) - 32)
        ranks = torch.arange(2).repeat_interleave(64 * 64)
        ours = attend_to_memory(model, tokens(features), cells, tokens(memories), cells.repeat(2, 1), ranks)
    np.testing.assert_allclose(ours, stock[0, 0], atol=1e-3)


def test_a_box_is_followed_both_ways_alike_by_both_backends(on_both_backends):
    frames, box = [np.roll(ASTRONAUT, -9 * step, 1) for step in range(3)], "1:235,300,431,447:helmet"
    compiled, expected = on_both_backends(
        lambda: masklet.run(frames, boxes=[box], device="cpu").masks_by_track()[1]
    )
    assert min(compiled[frame].decode().iou(expected[frame].decode()) for frame in range(3)) > 0.9
    assert np.diff([compiled[frame].decode().centroid[0] for frame in range(3)]) == pytest.approx(-9, abs=4)


@pytest.mark.skipif(precision.cpu_precision() != "int8", reason="int8 is not this processor's precision")
def test_the_default_int8_graphs_pass_their_check_with_room_to_spare():
    TransformersDetector()(CAT)
    Sam2().encode(CAT, BOXES)
    ImageNetClassifier()
    for role in ("detector", "segmenter", "classifier"):
        paths = Checkpoint(DEFAULT_CHECKPOINTS[role], role).cache.glob(f"*-int8-*/{cache.GRAPH}")
        worst = max(cache.read(path).metadata["error"] for path in paths)
        assert 0 < worst < 0.8 * precision.TOLERANCES["int8"]
