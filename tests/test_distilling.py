"""`distill`, with toy networks as the teacher and a tiny student."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import masklet
from masklet import MaskletError
from masklet.models import loading
from masklet.training.data.augmentation import recoloured
from masklet.training.distillation import distill, pseudo_labels
from masklet.training.distillation.labelling import choose_clips
from masklet.video import read_frames
from tests import builders, scenes, toys
from tests.scenes import save, scene, walk

pytestmark = pytest.mark.usefixtures("quick_training")

FRAMES = [*walk("red", range(10, 160, 4)), *[scene()] * 26]


class ComparisonOnlyDetector(toys.Detector):
    """Raises if it is called before the comparison with the presets. `progress` tells it the stage."""

    def __init__(self, armed=True):
        self.armed = armed
        self.stages = set()

    def progress(self, stage, *_):
        self.stages.add(stage)

    def __call__(self, image):
        assert not self.armed or "comparing" in self.stages, "the detector ran before the comparison"
        return super().__call__(image)


@pytest.fixture
def video(folder):
    return save(folder / "door.mp4", FRAMES)


@pytest.fixture
def taught(monkeypatch):
    """The corpora that the student learned from, and was validated on."""
    calls, train_hevis = [], distill.train_hevis
    monkeypatch.setattr(distill, "train_hevis", lambda *args: calls.append(args) or train_hevis(*args))
    return lambda: [[t.video.source for c in calls[-1][n] for _, t, _ in c._entries] for n in (3, 5)]


def test_from_a_video_to_a_model_that_runs(cli, video, folder, taught):
    status, out, messages = cli("distill", video, "-o", "model", "--classes", "Person")
    assert status == 0, messages
    assert messages.startswith("Labelling 64 of 64 frames, within a budget of 1200")
    assert "model-labelled" in out
    assert "accura" not in out + messages
    rows = {name: list(map(float, rest)) for name, *rest in map(str.split, out.splitlines()[4:7])}
    assert list(rows) == ["student", "balanced", "fast"]
    assert rows["student"][0] < 60 < 90 < rows["balanced"][0]
    learned, held_out = taught()
    assert held_out
    assert not {*learned} & {*held_out}
    assert not list((folder / "model").rglob("*.mp4"))
    assert toys.run(video, model="model").classes == ("person",)


def test_the_same_command_labels_nothing_again_and_another_is_refused_before_labelling(video, folder):
    def again(video, **options):
        detector = ComparisonOnlyDetector()
        model = toys.distill(video, "model", detector=detector, progress=detector.progress, **options)
        return model, detector.stages

    def timestamps():
        files = [*folder.glob("model/*.*"), *folder.glob("model-labels/clips/*/*.mp4")]
        return {file: file.stat().st_mtime_ns for file in files}

    def scores(model):
        return {name: (each.jf, each.hota) for name, each in model.agreement.items()}

    first = toys.distill(video, "model", detector=ComparisonOnlyDetector(armed=False))
    written = timestamps()
    second, stages = again(video)
    assert not stages & {"reading", "training"}
    assert timestamps() == written
    assert scores(second) == scores(first)
    assert replace(second, agreement={}) == replace(first, agreement={})
    retrained, stages = again(video, steps=3, overwrite=True)
    assert (retrained.steps, "training" in stages) == (3, True)
    with pytest.raises(MaskletError, match="a model with other settings"):
        again(save(video.with_name("other.mp4"), FRAMES[::-1]), steps=3)


def test_the_student_learns_to_agree_with_the_teacher(video):
    untrained = toys.distill(video, "untrained", steps=1, labels="labels").agreement["student"]
    trained = toys.distill(video, "trained", steps=150, labels="labels").agreement["student"]
    assert max(untrained.jf, untrained.hota) < 5
    assert min(trained.jf, trained.hota) > 35


def test_a_result_is_reused_even_if_its_video_has_moved(video, folder, monkeypatch):
    toys.run(video, "out")
    moved = shutil.move(video, folder / "moved.mp4")
    with pytest.raises(MaskletError, match="has moved or changed"):
        toys.distill("out", "model")
    references, compare, detector = [], distill.compare, ComparisonOnlyDetector()
    monkeypatch.setattr(distill, "compare", lambda *args: references.extend(args[1]) or compare(*args))
    toys.distill(["out", moved], "model", detector=detector, progress=detector.progress)
    assert any(references)
    for tracks in filter(None, references):
        for frame, image in zip(tracks.frames(), read_frames(tracks.video), strict=True):
            assert (frame.masks[0].to_array() != scenes.pixels_of(image, "red")).sum() < 100


@pytest.mark.parametrize("budget", [40, 1200])
def test_boxes_lead_to_a_model_of_a_class_that_no_detector_knows(video, budget, monkeypatch):
    # Boxes refuse a detector, and must not load the default one.
    monkeypatch.delattr(loading, "load_detector")
    model = toys.distill(video, "model", boxes=["30:130,40,160,80:mouse"], label_frames=budget)
    assert model.classes == ("mouse",)
    assert model.agreement["fast"].jf > 90
    assert masklet.load(model.labels).video.num_frames == min(budget, len(FRAMES))


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        (FRAMES[:20], [], "20 frames are too few"),
        (FRAMES, ["--classes", "unicorn"], "unknown class 'unicorn'"),
        (FRAMES, ["--classes", "dog"], "found no dog to learn from, only person"),
        ([scene()] * 48, [], "found no objects"),
        (FRAMES[:9] + [scene()] * 39, [], "too briefly"),
        (FRAMES, ["--label-frames", 5], "at least 40"),
    ],
)
def test_what_cannot_be_learned_is_said_before_any_training(cli, folder, frames, options, cause):
    status, _, messages = cli("distill", save(folder / "door.mp4", frames), "-o", "model", *options)
    assert status == 1
    assert cause in messages.splitlines()[-1]
    assert not (folder / "model").exists()


def test_footage_in_which_nothing_looked_for_a_class_is_not_learned_as_empty(video, folder):
    other = save(folder / "other.mp4", FRAMES[::-1])
    toys.run(video, "boxed", boxes=["0:10,40,40,80:dog"])
    toys.run(video, "filtered", classes=["car"])
    for result, cause in (("boxed", "dog in other"), ("filtered", "person in door")):
        with pytest.raises(MaskletError, match=f"nothing looks for the {cause}"):
            toys.distill([result, other], "model")


def test_the_presets_are_compared_in_a_results_own_vocabulary(folder):
    toys.run(save(folder / "road.mp4", walk("blue", range(10, 160, 3))), "out", vocabulary="ytvis2019")
    model = toys.distill("out", "model", classes="sedan", max_objects=1)
    assert model.agreement["balanced"].jf > 90


def test_annotations_are_pointed_to_train(video):
    masklet.export(toys.run(video), "set", "coco", images=True)
    with pytest.raises(MaskletError, match="use masklet train"):
        toys.distill("set", "model")


def test_doubtful_tracks_are_ignored_and_other_classes_are_background():
    columns = [np.arange(8)[None].repeat(4, 0) == column for column in range(4)]
    scores = [{"dog": 0.9}, {"dog": 0.5}, {"cat": 0.9, "dog": 0.3}, {"cat": 0.9}]
    drafts = [replace(builders.track(n + 1, [columns[n]] * 3), scores=scores[n]) for n in range(4)]
    training_targets = pseudo_labels.training_targets(
        builders.video(drafts, 3, (4, 8), "v", ("dog", "cat")), ["dog"]
    )
    frame = next(training_targets.frames())
    assert frame.ids == (1,) == tuple(track.id for track in training_targets)
    assert [region.decode().x for region in frame.ignore] == [1, 2]


@given(st.lists(st.integers(1, 20_000), min_size=1, max_size=6), st.integers(40, 3000))
def test_clips_keep_within_the_budget_and_use_most_of_it(lengths, budget):
    plan = choose_clips(lengths, budget)
    for length, clips in zip(lengths, plan, strict=True):
        frames = [frame for clip in clips for frame in clip]
        assert frames == sorted(set(frames))
        assert all(frame < length for frame in frames)
    total = sum(len(clip) for clips in plan for clip in clips)
    assert total <= budget
    if min(lengths) > 500:
        assert total > 0.7 * min(sum(lengths), budget)


def test_long_footage_is_sampled_from_end_to_end():
    (clips,) = choose_clips([100_000], 1200)
    assert (len(clips), clips[0].start < 3000, clips[-1].stop > 97_000) == (20, True, True)


def test_many_short_clips_use_the_whole_budget():
    assert sum(len(clip) for own in choose_clips([20] * 200, 1200) for clip in own) == 1200


def test_recolouring_changes_the_objects_alone():
    images = np.array(FRAMES[:2])
    ids = np.array([scenes.pixels_of(image, "red") for image in images], np.int16)
    changed = (recoloured(np.random.default_rng(0), images, ids, [1]) != images).any(-1)
    assert (changed == ids).all()
