"""`finetune`, on tiny random networks but for the segmenter."""

import json
import math
import pickle
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import masklet
from masklet import MaskletError
from masklet.models import Checkpoint, ReidEmbedder, Sam2, TransformersDetector
from masklet.models.detector import DetectorCard
from masklet.models.modules.detector import DetectorModule
from masklet.models.runtime.backends import load_module
from masklet.structures.boxes import box_centre
from masklet.structures.masks import Mask
from masklet.training.data.datasets import Dataset
from masklet.training.data.frame_cache import CachedVideo
from masklet.training.engine import trainer
from masklet.training.finetuning import detector
from masklet.training.finetuning.classes import (
    DetectorOutputs,
    disambiguate_mouse,
    drop_person_only_images,
    remap_classes,
)
from masklet.training.finetuning.reid import triplet_loss
from masklet.training.finetuning.sampling import BalancedSampler, Sample
from masklet.training.finetuning.set_loss import set_losses
from masklet.training.finetuning.task import FinetuneTask
from masklet.vocabulary import Vocabulary
from tests import scenes, toy_checkpoints, toy_models

pytestmark = pytest.mark.usefixtures("quick_training")

KNOWN = ["ant", "N/A", "keyboard", "mouse"]
IMAGE = scenes.scene(("red", 50, 40))


@pytest.fixture
def insects(folder):
    return toy_models.data_set(folder / "insects")


def weights(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


@pytest.mark.parametrize("kind", [toy_checkpoints.detr, toy_checkpoints.rt_detr])
def test_a_detector_gains_a_class_and_starts_from_all_that_it_knew(cli, folder, insects, kind, monkeypatch):
    base = kind(folder / "base", KNOWN)
    monkeypatch.setattr(detector.DetectorTask, "learning_rate", 1e-9)
    status, out, messages = cli("finetune", "detector", insects, "-o", "tuned", "--base", base)
    assert status == 0, messages
    assert all(
        word in out for word in ("before", "after", "new classes", "known classes", "--detector tuned")
    )
    assert Vocabulary(None, TransformersDetector("tuned").labels).classes == (
        "ant",
        "keyboard",
        "mouse",
        "bee",
    )
    modules = (load_module(Checkpoint(str(name), "detector"), DetectorModule) for name in (base, "tuned"))
    with torch.no_grad():
        before, after = (module(torch.tensor(IMAGE[None, :96, :128]))[1][0].numpy() for module in modules)
    before, after = before[:, :4], after[:, :4]
    np.testing.assert_allclose(after / after[:, :1], before / before[:, :1], rtol=1e-3)


def test_a_detector_learns_a_new_class(folder, monkeypatch):
    masklet.export(
        toy_models.annotated(folder / "hive.mp4", [[("blue", 85, 40)]] * 10), "set", "coco", images=True
    )
    monkeypatch.setattr(detector.DetectorTask, "learning_rate", 2e-3)
    monkeypatch.setattr(detector, "_NEW_CLASS_RATE_FACTOR", 3)
    tuned = masklet.finetune(
        "detector", "set", "tuned", base=toy_checkpoints.detr(folder / "base", KNOWN), steps=80
    )
    assert tuned.before == {"box AP of new classes": 0}
    assert tuned.after["box AP of new classes"] > 30


@pytest.mark.parametrize("whole", [False, True])
def test_a_backbone_changes_only_if_asked_and_then_counts_as_another(folder, insects, whole):
    base = toy_checkpoints.rt_detr(folder / "base", KNOWN)
    old, new = (
        weights(base),
        weights(masklet.finetune("detector", insects, "tuned", base=base, whole=whole).folder),
    )
    assert whole == any(not torch.equal(old[name], new[name]) for name in old if "backbone" in name)
    assert Checkpoint("tuned", "detector").backbone == (None if whole else str(base))


def test_a_killed_run_resumes_and_a_checkpoint_is_never_overwritten(folder, insects, monkeypatch):
    base = toy_checkpoints.detr(folder / "base", KNOWN)
    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)

    def kill(stage, done, _):
        if (stage, done) == ("training", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        masklet.finetune("detector", insects, "killed", base=base, steps=4, progress=kill)
    resumed, whole = (
        masklet.finetune("detector", insects, to, base=base, steps=4) for to in ("killed", "whole")
    )
    torch.testing.assert_close(weights(resumed.folder), weights(whole.folder), rtol=0, atol=0)
    assert masklet.finetune("detector", insects, "whole", base=base, steps=4) == whole
    with pytest.raises(MaskletError, match="is an input"):
        masklet.finetune("detector", insects, base, base=base, steps=4)


def test_reid_gives_128_numbers_and_can_be_tuned_again(folder, insects):
    base = toy_checkpoints.dinov2(folder / "base")
    first = masklet.finetune("reid", insects, "first", base=base)
    second = masklet.finetune("reid", insects, "second", base=first)
    assert second.before == pytest.approx(first.after)
    vector = ReidEmbedder("second")(IMAGE, Mask.from_array(scenes.pixels_of(IMAGE, "red")))
    assert (vector.shape, np.linalg.norm(vector)) == ((128,), pytest.approx(1))


def test_the_triplet_loss_takes_the_farthest_positive_and_the_nearest_negative():
    vectors, objects = torch.tensor([[0.0], [1.0], [3.0], [7.0], [8.0]]), torch.tensor([0, 0, 0, 1, 1])
    margins = 3 - 7, 2 - 6, 3 - 4, 1 - 4, 1 - 5
    expected = np.mean([math.log1p(math.exp(margin)) for margin in margins])
    assert triplet_loss(vectors, objects).item() == pytest.approx(expected)


@pytest.mark.weights
def test_a_tuned_segmenter_keeps_its_encoder_and_its_video_memory(folder):
    masklet.export(toy_models.passing(folder / "passing.mp4", 10), "set", "coco", images=True)
    tuned = masklet.finetune("segmenter", "set", "tuned")
    assert min(tuned.before["mask IoU"], tuned.after["mask IoU"]) > 80
    old, new = weights(Checkpoint(masklet.Settings.segmenter, "segmenter").folder), weights(tuned.folder)
    assert {name.split(".")[0] for name in old if not torch.equal(old[name], new[name])} == {"mask_decoder"}
    assert old.keys() == new.keys()
    segmenter, box = Sam2("tuned"), np.array([[50.0, 40, 80, 80]])
    first = segmenter.encode(IMAGE, box)
    prompted = first.decode(box[0])[0]
    assert prompted.to_mask(IMAGE.shape[:2]).iou(Mask.from_array(scenes.pixels_of(IMAGE, "red"))) > 0.8
    moved = scenes.scene(("red", 56, 42))
    second = segmenter.encode(moved, box).attend([first.memorize(prompted)], box_centre(box[0]))
    recalled = second.decode(None)[0].to_mask(IMAGE.shape[:2])
    assert recalled.iou(Mask.from_array(scenes.pixels_of(moved, "red"))) > 0.8


@pytest.mark.parametrize("whole", [False, True])
def test_the_video_memory_is_saved_unchanged(folder, insects, whole):
    base = toy_checkpoints.sam2(folder / "base")
    tuned = masklet.finetune("segmenter", insects, "tuned", base=base, whole=whole)
    old, new = weights(base), weights(tuned.folder)
    assert old.keys() == new.keys()
    changed = {name.split(".")[0] for name in old if not torch.equal(old[name], new[name])}
    assert ("mask_decoder" in changed, "vision_encoder" in changed) == (True, whole)
    assert any(name.startswith("memory_attention") for name in new)
    assert not [name for name in changed if name.startswith(("memory_", "object_pointer"))]
    frame = Sam2("tuned", 128).encode(IMAGE, box := np.array([[50.0, 40, 80, 80]]))
    assert np.isfinite(frame.memorize(frame.decode(box[0])[0])).all()


@pytest.mark.parametrize("outputs", [3, 2], ids=["softmax", "sigmoid"])
@pytest.mark.parametrize(
    ("exhaustive", "lowered"),
    [
        ([True, True], [[0, 1], [1, 1], [0, 0], [1, 1]]),
        ([True, False], [[0, 1], [1, 1], [0, 0], [1, 0]]),
        ([False, False], [[0, 1], [1, 1], [0, 0], [0, 0]]),
    ],
    ids=["dense", "one class", "sparse"],
)
def test_negatives_come_only_from_what_the_labels_prove(outputs, exhaustive, lowered):
    """The queries: on the object, a repeat of it, inside an ignore region, and on the background."""
    boxes = torch.tensor([[0, 0, 2, 2], [0, 0, 2, 2.5], [5, 5, 6, 6], [8, 0, 9, 1]]) / 10
    logits, ignored = torch.zeros(4, outputs, requires_grad=True), torch.tensor([[0.4, 0.4, 0.7, 0.7]])
    set_losses(logits, boxes, boxes[:1], torch.tensor([0]), ignored, torch.tensor(exhaustive))[
        "class"
    ].backward()
    assert (logits.grad[:, :2] > 1e-6).int().tolist() == lowered
    assert logits.grad[0, 0] < 0


def test_sets_are_drawn_by_weight_and_their_rare_classes_as_often_as_common_ones():
    def frames(set, kind, count):
        return [
            Sample(set, CachedVideo(None, 1, (1, 1), (kind,), ()), 0, np.array([1]), np.zeros((1, 4)))
        ] * count

    draws = BalancedSampler(frames(0, 0, 10_000) + frames(0, 1, 10) + frames(1, 2, 50), [3, 1])
    random = np.random.default_rng(0)
    counts = Counter(draws.draw(random).cached_video.classes[0] for _ in range(4000))
    assert [counts[kind] / 4000 for kind in range(3)] == pytest.approx([0.5, 0.25, 0.25], abs=0.03)


def test_classes_are_merged_and_ignored(insects):
    sets = [Dataset.read(insects)]
    (merged,) = remap_classes(sets, {"Bee": "ant"}, [])
    assert (merged.labels, len(merged.videos[0])) == (["ant"], 2)
    (ignoring,) = remap_classes(sets, {}, ["bee"])
    frame = next(ignoring.videos[0].frames())
    assert (ignoring.labels, len(frame), len(frame.ignore)) == (["ant"], 1, 1)


def test_one_output_for_ape_and_monkey_is_shared_out_by_the_classifier():
    vocabulary = Vocabulary("ytvis2019", ["monkey", "person"])
    gorilla = vocabulary.from_imagenet(np.eye(1000)[366])
    assert vocabulary.classes[vocabulary.from_detector(np.array([1.0, 0]), gorilla).argmax()] == "ape"


def test_a_users_mouse_is_not_the_computers(insects):
    data = Dataset.read(insects)
    mice, desks = (
        remap_classes([data], {"bee": "mouse", "ant": other}, [])[0] for other in ("giant_panda", "keyboard")
    )
    (mice, desks), known = disambiguate_mouse([mice, desks], KNOWN)
    outputs = DetectorOutputs.plan(known, [mice, desks], [], None)
    assert outputs.labels[3:] == ["computer mouse", "giant_panda", "mouse"]
    assert [outputs.columns[s.class_indices(outputs.classes)[s.labels[1]]] for s in (mice, desks)] == [5, 3]
    assert np.flatnonzero(outputs.exhaustive(mice, outputs.trained)).tolist() == [4, 5]
    assert not outputs.exhaustive(replace(mice, sparse=True), outputs.trained).any()
    for name, memberships in (("ytvis2019", [0, 1]), ("coco", [1, 0]), (None, [1, 1])):
        vocabulary = Vocabulary(name, outputs.labels)
        unseen = np.zeros(len(vocabulary.classes))
        assert [vocabulary.membership(np.eye(6)[n], unseen) for n in (3, 5)] == pytest.approx(memberships)


def test_one_name_given_to_a_set_without_classes_is_a_new_class(folder):
    masklet.export(toy_models.passing(folder / "passing.mp4"), "set", "davis", images=True)
    base = toy_checkpoints.detr(folder / "base", KNOWN)
    assert list(masklet.finetune("detector", "set", "tuned", base=base, classes="rhino").after) == [
        "box AP of new classes"
    ]


def test_a_fifth_is_held_out_by_video_or_else_by_time(insects):
    data = Dataset.read(insects)
    learned, held = data.split()
    assert [list(part.videos[0].video.frame_numbers) for part in (learned, held)] == [
        [*range(16)],
        [16, 17, 18, 19],
    ]
    ants = data.videos[0].select([1])
    assert [len(part.videos) for part in replace(data, videos=[ants] * 10).split()] == [8, 2]
    assert [len(part.videos) for part in replace(data, videos=[ants] * 6).split(min_videos=2)] == [6, 6]
    only_bee = replace(data, videos=[*[ants] * 4, data.videos[0], *[ants] * 5])
    assert [part.labels for part in only_bee.split(["bee"])] == [["ant", "bee"], ["ant"]]


@pytest.fixture
def open_images(folder):
    (folder / "validation").mkdir()
    for name in "ab":
        Image.fromarray(IMAGE).save(folder / f"validation/{name}.jpg")
    (folder / "class-descriptions-boxable.csv").write_text("/m/1,Woman\n/m/2,Shark\n")
    rows = [
        "a,x,/m/1,1,0.25,0.4,0.5,1,0",
        "a,x,/m/2,1,0,0.5,0,0.5,0",
        "a,x,/m/2,1,0.5,1,0,1,1",
        "b,x,/m/1,1,0,1,0,1,0",
        "c,x,/m/2,1,0,1,0,1,0",
    ]
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"
    (path := folder / "validation-annotations-bbox.csv").write_text(
        "\r\n".join([header, *rows, ""]), "utf-8-sig"
    )
    return path


@pytest.mark.parametrize(
    ("old", "new"), [(b"", b""), (b",1\r", b",1.0\r"), (b",", b", "), (b"XMin", b"xmin")]
)
def test_open_images_boxes_are_read_for_the_images_at_hand(open_images, old, new):
    open_images.write_bytes(open_images.read_bytes().replace(old, new))
    data = Dataset.read(open_images, boxes=True)
    first, second = data.videos
    assert [(track.label, track.crowd) for track in first] == [
        ("person", False),
        ("shark", False),
        ("shark", True),
    ]
    assert next(first.frames()).boxes[0].tolist() == [50, 60, 80, 120]
    assert drop_person_only_images(data, ["person", "shark"]).videos == [first]
    assert drop_person_only_images(data, ["person"]).videos == [first, second]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (",", ";", "no column ImageID"),
        ("0.25", "50", "line 2: .* from 0 to 1"),
        ("/m/2", "/m/9", "has no /m/9"),
    ],
)
def test_a_fault_in_open_images_boxes_is_named(open_images, old, new, cause):
    open_images.write_bytes(open_images.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(MaskletError, match=cause):
        Dataset.read(open_images, boxes=True)


def test_boxes_alone_teach_a_detector_and_nothing_else(folder, open_images):
    masklet.export(toy_models.passing(folder / "passing.mp4"), "set", "coco", images=True)
    document = json.loads((path := folder / "set/annotations.json").read_text())
    for entry in document["annotations"]:
        del entry["segmentation"]
    path.write_text(json.dumps(document))
    base = toy_checkpoints.detr(folder / "base", KNOWN)
    masklet.finetune("detector", ["set", open_images], "tuned", base=base, weights=[3, 1])
    assert DetectorCard.of(Checkpoint("tuned", "detector")).labels[4:] == ["bee", "person", "shark"]
    for data in ("set", open_images):
        with pytest.raises(MaskletError, match="boxes but no masks"):
            masklet.finetune("segmenter", data, "other")


@pytest.mark.parametrize(
    ("stage", "length", "format", "options", "cause"),
    [
        ("tracker", 20, "coco", [], "unknown stage 'tracker'"),
        ("detector", 6, "coco", [], "too little data: 5 frames"),
        ("detector", 20, "coco", ["--classes", "wasp"], "unknown class 'wasp'"),
        ("detector", 20, "coco", ["--ignore", "wasp"], "unknown class 'wasp'"),
        ("detector", 20, "coco", ["--ignore", "ant,bee"], "no object"),
        ("detector", 20, "coco", ["--rename", "ant"], "expected OLD=NEW"),
        ("detector", 20, "coco", ["--sparse", "other"], "other is not among them"),
        ("detector", 20, "davis", [], "--rename object=NAME"),
        ("reid", 20, "coco", ["--classes", "ant"], "two objects or more"),
    ],
)
def test_what_cannot_be_learned_is_said_before_any_training(
    cli, folder, stage, length, format, options, cause
):
    masklet.export(toy_models.passing(folder / "passing.mp4", length), "set", format, images=True)
    base = (
        toy_checkpoints.dinov2(folder / "base")
        if stage == "reid"
        else toy_checkpoints.detr(folder / "base", KNOWN)
    )
    status, _, messages = cli("finetune", stage, "set", "-o", "tuned", "--base", base, *options)
    assert status
    assert cause in messages.splitlines()[-1]
    assert not (folder / "tuned").exists()


@pytest.mark.parametrize("stage", ["detector", "segmenter", "reid"])
def test_spawned_data_workers_get_the_examples_but_not_the_network(folder, insects, monkeypatch, stage):
    """One stage starts a worker, which takes seconds. For the others, the pickle shows that it could."""
    makers = {"detector": partial(toy_checkpoints.detr, labels=KNOWN), "segmenter": toy_checkpoints.sam2}
    base = makers.get(stage, toy_checkpoints.dinov2)(folder / "base")
    data_sets = []

    def loader(examples, *arguments, num_workers, **options):
        data_sets.append(pickle.dumps(examples))
        if stage == "detector":
            options |= {"num_workers": 1, "multiprocessing_context": "spawn"}
        return torch.utils.data.DataLoader(examples, *arguments, **options)

    monkeypatch.setattr(trainer, "DataLoader", loader)
    monkeypatch.setattr(FinetuneTask, "validate", lambda *_, **__: ({}, {}))
    assert masklet.finetune(stage, insects, "tuned", base=base, validation=insects, steps=1).steps == 1
    assert data_sets
    assert not any(b"torch" in pickled for pickled in data_sets)
