"""From annotations, as people have them, to the clips that are learned from."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import masklet
from masklet import MaskletError
from masklet.training import RECIPES
from masklet.training.data.datasets import UNKNOWN, Dataset, choose_classes
from masklet.training.data.frame_cache import FrameCache
from masklet.training.hevis.clips import Clips
from tests import builders, scenes, toys
from tests.toy_models import annotated, data_set, passing, voc

RECIPE = replace(RECIPES["small"], size=128, paste=0.0)


def frame_cache(path, folder, classes=None, footage=()):
    data = Dataset.read(path, footage)
    made = FrameCache(data, choose_classes([data], classes), RECIPE.size, folder / "frames")
    made.write(lambda _: None)
    return made


def colours_under(image, ids):
    """Each object's strongest channel, where nearly all of its pixels agree."""
    found = []
    for id in np.unique(ids[ids > 0]):
        pixels = image[ids == id].astype(int)
        channel = pixels.mean(0).argmax()
        assert (pixels[:, channel] > pixels[:, 1] + 40).mean() > 0.93
        found.append("rgb"[channel])
    return "".join(found)


def assert_masks_fit(made, frames):
    (cached_video,) = made.cached_videos
    assert cached_video.num_frames == frames
    assert {"".join(sorted(colours_under(*cached_video.read(frame)))) for frame in range(frames)} == {"br"}


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize("format", ["ytvis-annotations", "coco", "davis", "mots", "cvat"])
def test_each_export_with_images_is_a_training_set(tmp_path, format, every):
    assert_masks_fit(frame_cache(data_set(tmp_path, format, every=every), tmp_path), 20 // every)


@pytest.mark.parametrize(
    ("format", "every"), [("davis", 1), ("davis", 4), ("mots", 1), ("cvat", 1), ("coco", 4)]
)
def test_annotations_find_their_video_file(tmp_path, format, every):
    (tmp_path / "videos").mkdir()
    masklet.export(passing(tmp_path / "videos/passing.mp4"), tmp_path / "truth", format, every=every)
    assert_masks_fit(frame_cache(tmp_path / "truth", tmp_path), 20 // every)


def test_a_davis_download_is_read_as_it_is(tmp_path):
    folder = data_set(tmp_path, "davis")
    shutil.move(folder / "passing", tmp_path / "DAVIS/Annotations/480p/passing")
    shutil.move(folder / "JPEGImages", tmp_path / "DAVIS/JPEGImages/480p")
    for path in ("", "passing"):
        made = frame_cache(tmp_path / "DAVIS/Annotations/480p" / path, tmp_path / path)
        assert_masks_fit(made, 20)
        assert made.cached_videos[0].classes == (UNKNOWN, UNKNOWN)
    assert Dataset.read(tmp_path / "DAVIS").path == tmp_path / "DAVIS/Annotations/480p"


def test_a_result_is_a_training_set_even_after_its_video_has_moved(tmp_path):
    toys.run(passing(tmp_path / "passing.mp4").video.source, tmp_path / "out", overlay=False)
    shutil.move(tmp_path / "passing.mp4", tmp_path / "out/passing/elsewhere.mp4")
    with pytest.raises(
        MaskletError, match="cannot find the images of passing; give their folder with `footage`"
    ):
        Dataset.read(tmp_path / "out")
    (tmp_path / "new").mkdir()
    shutil.move(tmp_path / "out/passing/elsewhere.mp4", tmp_path / "new/passing.mp4")
    assert_masks_fit(frame_cache(tmp_path / "out", tmp_path, footage=[tmp_path / "new"]), 20)


def test_pascal_voc_is_read_with_its_own_classes_or_a_label_map(tmp_path):
    tracks = masklet.load(voc(tmp_path / "voc"))
    assert [track.label for track in tracks] == ["person", "car"]
    assert next(tracks.frames()).ignore[0].area == 8 * scenes.WIDTH
    assert_masks_fit(frame_cache(tmp_path / "voc", tmp_path), 1)

    labels = voc(tmp_path / "cvat", (1, 2)) / "labelmap.txt"
    labels.write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nfiré ant:128,0,0::\n", "utf-8-sig"
    )
    with pytest.raises(MaskletError, match=r"the colour \(0, 128, 0\) is no class's"):
        masklet.load(labels.parent)
    labels.write_bytes(labels.read_bytes() + b"bee:0,128,0::\r\n")
    assert [track.label for track in masklet.load(labels.parent)] == ["firé ant", "bee"]


def test_a_coco_download_is_read_as_it_is(data, tmp_path):
    made = frame_cache(data / "coco/annotations/instances_val2017.json", tmp_path, "ytvis2019")
    with pytest.raises(MaskletError, match=r"try .*instances_train2017.json or .*instances_val2017.json"):
        Dataset.read(data / "coco")
    assert 20 < len(made.cached_videos) < 50
    assert {0, 5} <= {
        kind for cached_video in made.cached_videos for kind in cached_video.classes
    }  # person, and car as sedan


def test_an_image_becomes_a_moving_clip_whose_masks_move_with_it(tmp_path):
    clips = Clips([frame_cache(voc(tmp_path / "voc"), tmp_path).cached_videos], [1], RECIPE, seed=0)
    for number in range(8):
        images, ids, classes = clips[number]
        assert images.shape == (4, 128, 224, 3)
        assert classes.tolist() == [1, 0]
        assert [colours_under(*frame) for frame in zip(images, ids, strict=True)] == ["rb"] * 4
        assert len({frame.tobytes() for frame in ids}) == 4
    assert (clips[0].ids == -1).any()


def test_a_clip_depends_on_its_number_and_the_seed_alone(tmp_path):
    sets = [frame_cache(data_set(tmp_path), tmp_path).cached_videos]
    first, again, other = (Clips(sets, [1], RECIPE, seed) for seed in (0, 0, 1))
    assert np.array_equal([first[3].images, first[5].images][1], again[5].images)
    assert not np.array_equal(first[5].images, first[6].images)
    assert not np.array_equal(first[5].images, other[5].images)
    assert {colours_under(first[n].images[2], first[n].ids[2]) for n in range(6)} == {"rb"}


def test_a_lone_object_gets_a_copy_and_other_classes_are_background(tmp_path):
    cached_videos = frame_cache(data_set(tmp_path), tmp_path, "bee").cached_videos
    images, ids, classes = Clips([cached_videos], [1], replace(RECIPE, paste=1.0), 0)[0]
    assert (colours_under(images[1], ids[1]), classes.tolist()) == ("bb", [0, 0])


def test_sets_are_mixed_by_weight(tmp_path):
    sets = [
        frame_cache(data_set(tmp_path), tmp_path / "a", "ant").cached_videos,
        frame_cache(voc(tmp_path / "voc"), tmp_path).cached_videos,
    ]
    clips = Clips(sets, [1, 3], replace(RECIPE, architecture=replace(RECIPE.architecture, frames=2)), 0)
    assert np.mean([len(clips[number].classes) == 2 for number in range(120)]) == pytest.approx(0.75, abs=0.1)


def named(*labels):
    drafts = [builders.track(id, [builders.block(0, 0, 9, 9)], label) for id, label in enumerate(labels, 1)]
    return Dataset("set", [builders.video(drafts, 1, classes=labels)])


def test_synonyms_are_one_class_across_sets_but_not_within_one():
    sets = named("sedan", "Fire_Ant"), named("car", "fire ant", "bee"), named("object")
    assert choose_classes(sets, None) == ("sedan", "Fire_Ant", "bee")
    assert sets[1].class_indices(("sedan", "Fire_Ant", "bee")) == {"car": 0, "fire ant": 1, "bee": 2}
    assert choose_classes(sets, "bee, car") == ("bee", "sedan")
    assert choose_classes([named("car", "sedan")], None) == ("car", "sedan")
    assert choose_classes(sets[2:], "mouse") == ("mouse",)
    with pytest.raises(MaskletError, match="unknown class 'wasp'"):
        choose_classes(sets, "wasp")


def test_a_computers_mouse_is_never_learned_as_the_animal():
    sets = named("mouse", "giant_panda"), named("mouse", "keyboard", "dog")
    with pytest.raises(MaskletError, match="mouse means two things"):
        choose_classes(sets, None)
    assert list(sets[1].class_indices(choose_classes(sets, "ytvis2019"))) == ["dog"]


def test_the_fingerprint_follows_the_masks_and_the_images_but_not_their_place(tmp_path):
    def fingerprint(path):
        return FrameCache(Dataset.read(path), ["object"], 128, tmp_path).fingerprint()

    first = fingerprint(folder := data_set(tmp_path, "davis"))
    folder = folder.rename(tmp_path / "moved")
    assert fingerprint(folder) == first
    shutil.copy(folder / "passing/00000.png", folder / "passing/00005.png")
    assert (second := fingerprint(folder)) != first
    Image.new("RGB", (200, 120)).save(folder / "JPEGImages/passing/00005.jpg")
    assert fingerprint(folder) != second


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "has no image for 00007.jpg"),
        (lambda file: file.write_bytes(file.read_bytes()[:900]), "cannot read .*00007.jpg as an image"),
        (
            lambda file: Image.new("RGB", (20, 12)).save(file),
            "frame 00007 .* is 20×12, but its masks are 200×120",
        ),
    ],
)
def test_a_faulty_image_is_named(tmp_path, spoil, message):
    spoil(data_set(tmp_path) / "JPEGImages/passing/00007.jpg")
    with pytest.raises(MaskletError, match=message):
        frame_cache(tmp_path / "set", tmp_path)


@pytest.mark.parametrize(
    ("length", "message"), [(12, "ends before frame 12"), (30, "more frames than the 20")]
)
def test_a_video_of_another_length_than_its_masks_is_refused(tmp_path, length, message):
    masklet.export(passing(tmp_path / "passing.mp4"), tmp_path / "truth", "davis")
    annotated(tmp_path / "passing.mp4", [[]] * length)
    with pytest.raises(MaskletError, match=message):
        frame_cache(tmp_path / "truth", tmp_path)


def test_a_set_without_objects_is_refused(tmp_path):
    path = data_set(tmp_path) / "instances.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"annotations": None}))
    with pytest.raises(MaskletError, match="has no annotated objects"):
        Dataset.read(path)
