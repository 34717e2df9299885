"""What is written in a format reads back the same."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import masklet
from tests.builders import block, contents, from_maps, id_maps, track, video


def there_and_back(tracks, format, name=""):
    with tempfile.TemporaryDirectory() as folder:
        masklet.export(tracks, Path(folder, name), format)
        return masklet.load(Path(folder, name))


def shapes(tracks):
    return sorted(
        (sorted(masks.items()) for _, masks in contents(tracks).values()),
        key=lambda m: str(m) + m[0][1].counts,
    )


@pytest.mark.parametrize("format", ["ytvis-annotations", "coco", "cvat"])
@given(maps=id_maps)
def test_ids_labels_and_masks_survive(format, maps):
    """The maps are noise, so CVAT's polygons meet holes, islands in holes and parts that touch."""
    tracks = from_maps(maps)
    back = there_and_back(tracks, format)
    assert contents(back) == contents(tracks)
    assert (back.video.name, back.video.describe()) == ("clip", tracks.video.describe())


@given(id_maps)
def test_mots_keeps_all_and_numbers_ids_by_class(maps):
    tracks = from_maps(np.where(maps == 7, 255, maps))
    back = there_and_back(tracks, "mots")
    assert contents(back) == {{1: 2001, 2: 3002}[id]: found for id, found in contents(tracks).items()}
    assert [f.ignore for f in back.frames()] == [f.ignore for f in tracks.frames(0, back.video.num_frames)]


@given(id_maps)
def test_davis_keeps_masks_and_void(maps):
    tracks = from_maps(np.where(maps == 7, 255, maps))
    back = there_and_back(tracks, "davis")
    assert shapes(back) == shapes(tracks)
    assert [frame.ignore for frame in back.frames()] == [frame.ignore for frame in tracks.frames()]


@pytest.mark.parametrize("name", ["results.json", "submission.zip"])
@given(maps=id_maps, score=st.floats(0.01, 1))
def test_ytvis_results_keep_labels_scores_and_masks(name, maps, score):
    tracks = from_maps(maps, scores=dict.fromkeys((1, 2, 7), score))
    with tempfile.TemporaryDirectory() as folder:
        masklet.export(tracks, truth := Path(folder, "truth.json"), "ytvis-annotations")
        masklet.export(tracks, Path(folder, name), "ytvis", like=truth)
        back = masklet.load(Path(folder, name), like=truth)
    assert list(contents(back).values()) == list(contents(tracks).values())
    assert all(track.confidence == score for track in back)


@pytest.mark.parametrize("format", ["ytvis-annotations", "coco", "cvat", "mots"])
@given(label=st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn"]), min_size=1))
def test_any_label_survives(format, label):
    assume(label != "object")
    tracks = video([track(1, [block(1, 1, 5, 5)], label)], 1, classes=[label])
    assert [track.label for track in there_and_back(tracks, format)] == [label]


@pytest.mark.parametrize("format", ["ytvis-annotations", "coco"])
def test_crowds_and_overlaps_survive(format):
    tracks = video([track(1, [block(0, 0, 20, 20)]), track(2, [block(10, 10, 30, 30)], crowd=True)], 1)
    back = there_and_back(tracks, format)
    assert (contents(back), [track.crowd for track in back]) == (contents(tracks), [False, True])


def test_polygons_of_a_large_ring_and_its_far_part_are_within_a_pixel():
    shape = (200, 300)
    mask = cv2.circle(np.zeros(shape, np.uint8), (100, 100), 70, 1, 30) > 0
    mask |= block(250, 20, 280, 60, shape)
    (frame,) = there_and_back(video([track(1, [mask])], 1, shape), "cvat").frames()
    wrong = frame.masks[0].to_array() != mask
    assert wrong.sum() < 0.03 * mask.sum()
    assert not cv2.erode(wrong.view(np.uint8), np.ones((2, 2))).any()


def test_real_annotations_survive(data, tmp_path):
    for source, format in (
        ("kitti-mots", "mots"),
        ("crossings", "coco"),
        ("ytvis-scoring", "ytvis-annotations"),
    ):
        videos = masklet.load_all(data / source)
        masklet.export(videos, tmp_path / format, format)
        back = masklet.load_all(tmp_path / format)
        assert {name: contents(back[name]) for name in back} == {
            name: contents(videos[name]) for name in videos
        }
