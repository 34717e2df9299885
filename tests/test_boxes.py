"""Following what the user boxed, and the limit on objects in a closed arena."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from masklet import MaskletError, Origin
from masklet.linking import Chain, TrackletFeatures, cap_identities
from masklet.store import Store
from tests import toys
from tests.scenes import save, scene, walk

PAIR = [scene(("red", 10 + 2 * step, 10), ("blue", 150 - 2 * step, 70)) for step in range(60)]
BOXES = ["30:90,70,120,110:fish", "14:38,10,68,50:mouse"]


def extents(tracks):
    return [(t.id, t.label, t.first_frame, t.last_frame, t.num_frames) for t in tracks]


@pytest.mark.parametrize("form", [list, iter])
def test_each_box_is_followed_both_ways_in_time_under_its_label(form):
    tracks = toys.run(form(PAIR), boxes=BOXES)
    assert extents(tracks) == [(1, "fish", 0, 59, 60), (2, "mouse", 0, 59, 60)]
    for frame in tracks.frames():
        assert frame.boxes[:, 0] == pytest.approx([150 - 2 * frame.index, 10 + 2 * frame.index], abs=1)
        assert frame.origins == (Origin.FOLLOWED,) * 2


def test_a_box_may_be_a_tuple_and_the_classes_filter_its_label():
    tracks = toys.run(PAIR[:3], boxes=[(0, (10, 10, 40, 50), "a:b"), "0:150,70,180,110:c"], classes=["a:b"])
    assert extents(tracks) == [(1, "a:b", 0, 2, 3)]


def test_an_object_that_left_is_found_again_and_a_stranger_is_not_taken_for_it():
    frames = [*walk("red", [50] * 4), *[scene()] * 8, *walk("green", [50] * 5), *walk("red", [90] * 3)]
    tracks = toys.run(frames, boxes=["0:50,40,80,80:mouse"])
    assert list(tracks.masks_by_track()[1]) == [0, 1, 2, 3, 17, 18, 19]


def test_a_box_inside_another_keeps_its_own_mask():
    boxes = ["0:60,50,75,70:thing", "0:40,30,110,100:thing"]
    tracks = toys.run([scene()] * 3, boxes=boxes, segmenter=toys.BoxSegmenter())
    assert [[mask.area for mask in frame.masks] for frame in tracks.frames()] == [
        [15 * 20, 70 * 70 - 15 * 20]
    ] * 3


def test_a_hidden_object_does_not_jump_to_another_that_was_boxed():
    frames = [PAIR[0], scene(("blue", 150, 70)), PAIR[0]]
    tracks = toys.run(frames, boxes=["0:10,10,40,50:mouse", "0:150,70,180,110:mouse"])
    assert [frame.ids for frame in tracks.frames()] == [(1, 2), (2,), (1, 2)]


@pytest.mark.parametrize("step", [1, -1])
def test_nor_does_it_between_two_boxes_where_they_are_followed_in_opposite_directions(step):
    frames = [scene(("red", 10, 10), *[("green", 150, 70)] * (index >= 10)) for index in range(20)][::step]
    red, green = (0, 15) if step == 1 else (19, 4)
    tracks = toys.run(frames, boxes=[f"{red}:10,10,40,50:mouse", f"{green}:150,70,180,110:mouse"])
    assert [frame.ids for frame in tracks.frames()][::step] == [(1,)] * 10 + [(1, 2)] * 10


@pytest.mark.parametrize("stage", ["tracing back", "tracking"])
def test_a_killed_run_resumes_to_the_same_masks(tmp_path, stage):
    clip = save(tmp_path / "tank.mp4", PAIR)

    def kill(now, done, _):
        if (now, done) == (stage, 27 if stage == "tracing back" else 55):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toys.run(clip, tmp_path, boxes=BOXES, progress=kill)
    meta = Store.open(tmp_path / "tank/tracks.sqlite").meta
    assert meta["traced"][0] == (7 if stage == "tracing back" else 0)
    resumed = toys.run(clip, tmp_path, boxes=BOXES)
    assert resumed.masks_by_track() == toys.run(clip, boxes=BOXES).masks_by_track()
    with pytest.raises(MaskletError, match=r"other settings \(boxes\)"):
        toys.run(clip, tmp_path, boxes=BOXES[:1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--box", "10,10,40,50"], "must be FRAME:X0,Y0,X1,Y1:LABEL"),
        (["--box", "0:10,10,40:mouse"], "must be FRAME"),
        (["--box", "0:40,50,30,40:mouse"], "two corners in pixels"),
        (["--box", "0:0.1,0.1,0.4,0.5:mouse"], "two corners in pixels"),
        (["--box", "0:1,1,nan,9:mouse"], "two corners in pixels"),
        (["--box", "-1:10,10,40,50:mouse"], "counted from 0"),
        (["--box", "0:10,10,40,50: "], "a label"),
        (["--box", "5:10,10,40,50:mouse"], "past the end of tank, whose last frame is 4"),
        (["--box", "0:400,10,440,50:mouse"], "outside the frames of tank, which are 200×120"),
        (["--box", "0:10,10,40,50:mouse", "--model", "m"], "--model has no use with --box"),
        (["--box", BOXES[0], "--box", BOXES[1], "--max-objects", 1], "more than the limit of 1"),
        (["--max-objects", 0], "1 or more"),
    ],
)
def test_a_wrong_box_is_one_line_and_leaves_nothing(cli, tmp_path, options, cause):
    status, _, messages = cli("run", save(tmp_path / "tank.mp4", PAIR[:5]), "-o", tmp_path / "out", *options)
    assert (status, messages.count("\n")) == (1, 1)
    assert cause in messages
    assert not (tmp_path / "out").exists()


def test_a_box_is_not_applied_to_several_videos(cli, tmp_path):
    clips = [save(tmp_path / name, PAIR[:2]) for name in ("a.mp4", "b.mp4")]
    assert "belongs to one video" in cli("run", *clips, "-o", tmp_path, "--box", "0:10,10,40,50:mouse")[2]


def test_in_a_closed_arena_those_that_come_back_get_their_ids_however_long_they_were_gone():
    here, there = [("red", 20, 10), ("green", 140, 70)], [("red", 140, 70), ("green", 20, 10)]
    frames = [*[scene(*here)] * 14, *[scene()] * 30, *[scene(*there)] * 14]
    assert len(toys.run(frames, preset="accurate", remember=0.5)) == 4
    tracks = toys.run(frames, preset="accurate", remember=0.5, max_objects=2)
    first, *_, last = tracks.frames()
    assert [track.num_frames for track in tracks] == [28, 28]
    assert last.boxes.tolist() == first.boxes[::-1].tolist()


def test_what_shows_while_the_only_object_is_hidden_is_that_object():
    red, gap = walk("red", [50] * 20), [scene()] * 6
    frames = [*red, *gap, *walk("green", [50] * 30), *gap, *red]
    assert [track.num_frames for track in toys.run(frames, preset="accurate")] == [40, 30]
    assert [track.num_frames for track in toys.run(frames, preset="accurate", max_objects=1)] == [70]


def test_the_briefest_of_too_many_at_once_is_dropped():
    frames = [scene(("red", 20, 10), *[("blue", 140, 70)] * (3 < step < 9)) for step in range(14)]
    assert extents(toys.run(frames, preset="accurate", max_objects=1)) == [(1, "person", 0, 13, 14)]


def chain(first, length, kind):
    ends = np.array([[frame, frame / 24, 0, 0, 0, 9, 9] for frame in (first, first + length - 1)], float)
    look = np.eye(4)[kind] + 0.1
    return TrackletFeatures(ends[:1], ends[1:], length, length, 0, 0.9 * length, look, look, look, look)


@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(1, 30), st.integers(0, 3)), max_size=14),
    st.integers(1, 4),
)
def test_never_more_ids_than_the_limit_and_none_in_two_places(specs, most):
    tracklets = {number: chain(*spec) for number, spec in enumerate(specs)}
    objects = cap_identities(
        [Chain({n: None}, features) for n, features in tracklets.items()], tracklets, most
    )
    assert len(objects) <= most
    assert bool(objects) == bool(specs)
    for presences in objects:
        assert all(a.last_frame < b.first_frame for a, b in pairwise(presences))
    used = [presence.chain for presences in objects for presence in presences]
    assert len(used) == len(set(used))
    if max((sum(a <= f < a + n for a, n, _ in specs) for f in range(90)), default=0) <= most:
        assert sum(s.last_frame - s.first_frame + 1 for o in objects for s in o) == sum(
            n for _, n, _ in specs
        )
