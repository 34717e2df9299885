"""What the memory tracker and the linking make of scenes whose truth is known."""

from functools import partial

import pytest

from masklet.config import PRESETS
from masklet.ops.optical_flow import Flow
from masklet.structures.masks import Mask
from masklet.structures.tracks import Origin
from tests import toys
from tests.builders import block
from tests.scenes import HEIGHT, WIDTH, scene, walk

OUT_LEFT, IN_LEFT = range(60, -31, -6), range(-30, 61, 6)
ACROSS = range(-30, WIDTH + 1, 8)
PAUSE = [scene()] * 20


@pytest.fixture(params=PRESETS)
def run(request):
    return partial(toys.run, preset=request.param)


def extents(tracks):
    return [(track.first_frame, track.last_frame) for track in tracks]


def test_one_id_lasts_through_several_windows_with_true_masks(run):
    tracks = run(walk("blue", range(120)))
    assert [(track.id, track.label, track.num_frames) for track in tracks] == [(1, "car", 120)]
    for frame in tracks.frames():
        true = Mask.from_array(block(frame.index, 40, frame.index + 30, 80, (HEIGHT, WIDTH)))
        assert frame.masks[0].decode().iou(true) >= (1 if frame.origins == (Origin.DETECTED,) else 0.9)


def test_ids_survive_one_person_passing_in_front_of_another(run):
    frames = [scene(("red", 85, 40), ("green", x, 40)) for x in range(10, 165, 5)]
    tracks = run(frames)
    first, *_, last = tracks.frames()
    assert len(tracks) == 2
    assert first.boxes[:, 0].tolist() == [85, 10]
    assert last.boxes[:, 0].tolist() == [85, 160]


def test_an_object_that_comes_back_gets_its_id_back_only_while_remembered(run):
    frames = walk("red", OUT_LEFT) + PAUSE + walk("red", IN_LEFT)
    assert len(run(frames)) == 1
    assert len(run(frames, remember=0.5)) == 2


def test_a_stranger_at_the_same_door_is_not_merged(run):
    assert len(run(walk("red", OUT_LEFT) + PAUSE + walk("green", IN_LEFT))) == 2


@pytest.mark.parametrize("pause", [0, 20])
def test_identical_cars_that_go_the_same_way_count_as_two(run, pause):
    assert len(run(walk("blue", ACROSS) + PAUSE[:pause] + walk("blue", ACROSS))) == 2


def test_identical_cars_that_stop_out_of_sight_count_as_two(run):
    approach = walk("blue", [*range(-30, 150, 8), *[150] * 10])
    assert len(run(approach + PAUSE + approach)) == 2


def test_an_object_that_returns_with_a_twin_in_view_is_reidentified_only_after_a_moment(run):
    def count(frames_away):
        xs = [*OUT_LEFT, *[-99] * frames_away, *IN_LEFT]
        return len(run([scene(("red", 160, 40), ("red", x, 40)) for x in xs]))

    assert (count(20), count(80)) == (2, 3)


@pytest.mark.parametrize("missed", [range(10, 14), range(46, 51), range(4)], ids=["gap", "seam", "arrival"])
def test_missed_frames_are_filled(missed):
    frames = [scene(("red", 20 + 2 * i, 40), blind=i in missed) for i in range(60)]
    tracks = toys.run(frames, tuning={"keyframe_gap_seconds": 0, "detection_gap_seconds": 0.04})
    assert [track.num_frames for track in tracks] == [60]
    assert [frame.index for frame in tracks.frames() if frame.origins == (Origin.FILLED,)] == list(missed)
    assert [frame.boxes[0, 0] for frame in tracks.frames()] == [20 + 2 * i for i in range(60)]


def test_frames_where_the_object_is_not_there_stay_empty(run):
    tracks = run(walk("red", [50] * 10) + PAUSE[:4] + walk("red", [50] * 10))
    assert [track.num_frames for track in tracks] == [20]
    assert [frame.index for frame in tracks.frames() if not frame] == [10, 11, 12, 13]


def test_a_one_frame_false_positive_is_dropped_but_a_one_frame_video_is_not(run):
    assert len(run([*PAUSE, scene(("red", 50, 40)), *PAUSE])) == 0
    assert extents(run([scene(("red", 50, 40))])) == [(0, 0)]


def test_nothing_crosses_a_cut_but_an_id_on_strong_appearance(run):
    before = walk("red", [50] * 10)
    assert extents(run(before + walk("green", [50] * 10, shot=1))) == [(0, 9), (10, 19)]
    assert extents(run(before + walk("red", [50] * 10, shot=1, blind=True))) == [(0, 9)]
    assert extents(run(before + walk("red", [120] * 10, shot=1))) == [(0, 19)]


def test_confidence_ignores_the_videos_length_and_the_benchmark_score_does_not(run):
    visit = walk("red", [50] * 10)
    (short,), (long,) = run(visit), run(visit + PAUSE * 2)
    assert (
        short.confidence == long.confidence == pytest.approx(0.9 * 0.95)
    )  # the detector's, times the mask's quality
    assert short.benchmark_scores["person"] == pytest.approx(5 * long.benchmark_scores["person"])
    assert len(long.scores) == 80


def test_classes_filter_on_the_final_label_and_a_missing_one_is_pointed_out(run, caplog):
    frames = [scene(("red", 20, 40), ("blue", 120, 40))] * 3
    assert [track.label for track in run(frames, classes=["Car", "dog"])] == ["car"]
    assert caplog.messages == ["frames: found no dog"]
    assert len(run(frames, min_confidence=0.95)) == 0


def test_flow_carries_a_full_size_mask_from_thumbnails():
    flow = Flow.between(scene(("red", 50, 40)), scene(("red", 56, 40)))
    big = (2 * HEIGHT, 2 * WIDTH)
    warped = flow.warp(Mask.from_array(block(100, 80, 160, 160, big)))
    assert warped.iou(Mask.from_array(block(112, 80, 172, 160, big))) > 0.8  # unmoved, it would be 0.67
