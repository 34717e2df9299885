import numpy as np
import pytest
import supervision

from masklet.structures.tracks import length_weighted_scores
from tests.builders import block, track, video

LEFT, RIGHT = block(0, 0, 20, 20), block(10, 0, 30, 20)


@pytest.fixture
def tracks():
    return video([track(7, [LEFT, None, LEFT], "dog", 0.6), track(3, [RIGHT], "car", 0.9)], 4)


def test_frames_include_empty_ones_and_take_a_range(tracks):
    assert [frame.ids for frame in tracks.frames()] == [(3, 7), (), (7,), ()]
    assert [frame.index for frame in tracks.frames(2, 99)] == [2, 3]
    assert [frame.ids for frame in tracks.select([7]).frames(0, 1)] == [(7,)]


def test_a_sample_has_only_what_shows_in_it(tracks):
    sample = tracks.sample([1, 2])
    assert [(t.id, t.first_frame, t.num_frames) for t in sample] == [(7, 1, 1)]
    assert sample.video.frame_stem(1) == "00002"


def test_the_higher_score_takes_a_shared_pixel(tracks):
    car, dog = next(tracks.frames()).disjoint().masks
    assert np.array_equal(car.to_array(), RIGHT)
    assert np.array_equal(dog.to_array(), LEFT & ~RIGHT)


def test_benchmark_scores_are_weighted_by_length_and_cut_at_a_ten_thousandth():
    assert length_weighted_scores({"a": 0.8, "b": 0.0005, "c": 0.0003}, 0.25) == {"a": 0.2, "b": 0.000125}


def test_supervision_gets_every_column(tracks):
    full, empty, *_ = (frame.to_supervision() for frame in tracks.frames())
    assert np.array_equal(full.xyxy, [[10, 0, 30, 20], [0, 0, 20, 20]])
    assert full.area.tolist() == [400, 400]
    assert (full.tracker_id.tolist(), full.class_id.tolist()) == ([3, 7], [0, 2])
    assert full.confidence == pytest.approx([0.9, 0.6])
    assert full["class_name"].tolist() == ["car", "dog"]
    painted = supervision.MaskAnnotator().annotate(np.zeros((40, 60, 3), np.uint8), full)
    assert np.array_equal(painted.any(2), LEFT | RIGHT)
    assert empty.mask.shape == (0, 40, 60)
    assert len(empty.tracker_id) == len(empty.class_id) == len(empty.confidence) == len(empty) == 0
