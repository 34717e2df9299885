"""Tracking what moves in front of a fixed camera."""

import cv2
import numpy as np
import pytest

import masklet
from benchmarks.animals import percent_right, read_points
from masklet import Detections, MaskletError
from tests import scenes, toys
from tests.builders import contents

HEIGHT, WIDTH = 240, 320
FLOOR = cv2.resize(np.random.default_rng(0).uniform(150, 190, (30, 40)), (WIDTH, HEIGHT))


def arena(*places, floor=FLOOR, light=1.0):
    """Each place is an animal's x and y, and may go on with its grey level."""
    image = floor.copy()
    for x, y, *level in places:
        cv2.ellipse(image, (round(x), round(y)), (14, 8), 0, 0, 360, level or [40], -1)
    return np.dstack([(image * light).clip(0, 255).astype(np.uint8)] * 3)


def run(paths, *arguments, frames=None, **options):
    frames = frames or [arena(*places) for places in zip(*paths, strict=True)]
    return toys.run(frames, *arguments, detector="motion", **options)


def line(start, stop, count=60):
    return np.linspace(start, stop, count).tolist()


def assert_followed(tracks, paths):
    points = {i: {k: tuple(path[i][:2]) for k, path in enumerate(paths)} for i in range(len(paths[0]))}
    assert (len(tracks), percent_right(points, tracks)) == (len(paths), 100)
    assert {track.num_frames for track in tracks} == {len(paths[0])}


@pytest.mark.parametrize("max_objects", [None, 2])
@pytest.mark.parametrize(
    "paths",
    [
        pytest.param([line((30, 40), (280, 60)), line((280, 200), (40, 150))], id="apart"),
        pytest.param(
            [[(60, 60)] * 50 + line((60, 60), (120, 80), 10), line((280, 200), (40, 150))], id="one sits"
        ),
        pytest.param([line((60, 60), (84, 72)), line((280, 200), (40, 150))], id="one creeps"),
        pytest.param([line((30, 100), (290, 100)), line((290, 113), (30, 113))], id="they brush"),
        pytest.param([line((100, 100), (30, 60)), line((126, 100), (290, 150))], id="they start as one"),
        pytest.param(
            [line((30, 40), (90, 40), 30) + line((250, 60), (200, 90), 30), line((280, 200), (40, 150))],
            id="one jumps",
        ),
        pytest.param(
            [
                line((30, 40, 70), (280, 60, 70)),
                [(99, 180, 255)] * 45 + line((99, 180, 255), (199, 180, 255), 15),
            ],
            id="dark and white",
        ),
    ],
)
def test_each_animal_has_one_track_in_every_frame(paths, max_objects):
    assert_followed(run(paths, max_objects=max_objects), paths)


def test_a_mask_is_the_animals_outline_and_two_that_touch_share_no_pixel():
    paths = [line((30, 100), (290, 100)), line((290, 113), (30, 113))]
    for frame in run(paths).frames():
        for mask in (each.decode() for each in frame.masks):
            true = [masklet.Mask.from_array(arena(path[frame.index])[..., 0] == 40) for path in paths]
            assert max(map(mask.iou, true)) > 0.6
        assert not frame.masks[0].iou(frame.masks[1])


def test_memory_tells_apart_two_that_meet_head_on_and_turn_back():
    xs = [*range(10, 70, 4), *[70] * 6, *range(70, 10, -4)]
    frames = [scenes.scene(("red", x, 40), ("blue", 165 - x, 44)) for x in xs]
    for frame in run(None, frames=frames).frames():
        red = masklet.Mask.from_array(scenes.pixels_of(frames[frame.index], "red"))
        left = frame.masks[int(frame.boxes[:, 0].argmin())].decode()
        assert (len(frame.masks), left.intersection(red) > 0.9 * red.area) == (2, True)


def test_slow_changes_of_light_and_noise_do_not_matter():
    path, slope = line((30, 40), (280, 200)), np.linspace(-1, 1, WIDTH)
    noise = np.random.default_rng(1).normal(0, 4, (60, HEIGHT, WIDTH))
    frames = [
        arena(place, floor=FLOOR + noise[i], light=(0.5 + i / 80) * (1 + 0.2 * slope * np.sin(i / 15)))
        for i, place in enumerate(path)
    ]
    assert_followed(run(None, frames=frames), [path])


def test_an_animal_on_a_narrow_bright_arm_is_not_taken_for_the_dark_around_it():
    maze = np.full((HEIGHT, WIDTH), 40.0)
    maze[105:135] = 190
    path = [(60, 120)] * 40 + line((60, 120), (280, 120), 20)
    assert_followed(run(None, frames=[arena(place, floor=maze) for place in path]), [path])


def test_specks_and_flickers_get_no_track_and_an_empty_scene_has_none():
    path = line((30, 40), (280, 60))
    frames = [arena(place, *[(200, 200)] * (i in (20, 21))) for i, place in enumerate(path)]
    for i, frame in enumerate(frames):
        frame[150:154, 4 * i : 4 * i + 4] = 0
    assert_followed(run(None, frames=frames), [path])
    assert not run(None, frames=[arena()] * 9)
    assert not run(None, frames=[arena((50, 50))])


def test_an_animal_that_hides_for_long_keeps_its_id_in_a_closed_arena():
    path = line((30, 40), (90, 40), 20) + [(-99, -99)] * 60 + line((250, 200), (200, 180), 20)
    assert [track.num_frames for track in run([path], max_objects=1, remember=0)] == [40]


def test_a_region_leaves_out_what_moves_beside_it_and_one_class_names_the_animals():
    paths = [line((30, 40), (280, 60)), line((280, 200), (40, 150))]
    tracks = run(paths, region="10,20,310,20,310,100,10,100", classes="mouse")
    assert_followed(tracks, paths[:1])
    assert tracks.classes == (tracks[1].label,) == ("mouse",)


@pytest.mark.parametrize("shift", [lambda i: i, lambda i: 9 * (i > 30)], ids=["a pan", "a knock"])
def test_a_camera_that_moves_is_refused(shift, folder, cli):
    frames = [np.roll(frame, shift(i), axis=1) for i, frame in enumerate(scenes.walk("red", range(20, 80)))]
    status, _, message = cli(
        "run", scenes.save(folder / "a.mp4", frames), "-o", "out", "--detector", "motion"
    )
    assert (status, "the camera moves in a by" in message, "--start" in message) == (1, True, True)


def test_frames_that_can_be_read_only_once_are_refused():
    with pytest.raises(MaskletError, match="needs a recorded video"):
        toys.run(iter([arena()]), detector="motion")


def test_a_resumed_run_ends_as_an_unbroken_one(folder):
    def interrupt(stage, done, _):
        if stage == "tracking" and done > 50:
            raise KeyboardInterrupt

    paths = [line((30, 100), (290, 100), 96), line((290, 113), (30, 113), 96)]
    clip = scenes.save(folder / "a.mp4", [arena(*places) for places in zip(*paths, strict=True)])
    with pytest.raises(KeyboardInterrupt):
        toys.run(clip, "out", detector="motion", progress=interrupt)
    assert contents(toys.run(clip, "out", detector="motion")) == contents(toys.run(clip, detector="motion"))


@pytest.mark.parametrize("from_result", [True, False])
def test_distill_learns_from_it(from_result, quick_training, folder):
    clip = scenes.save(
        folder / "a.mp4", [arena(place) for place in [(60, 60)] * 30 + line((60, 60), (280, 200))]
    )
    options = {"classes": "mouse", "reid": toys.Embedder(), "segmenter": toys.BoxSegmenter()}
    masklet.run(clip, "out", detector="motion", overlay=False, **options)
    model = (
        masklet.distill("out", "m", **options)
        if from_result
        else masklet.distill(clip, "m", detector="motion", **options)
    )
    assert (model.classes, model.held_out_frames) == (("mouse",), 16)


def whole_floor(image):
    return Detections.from_class_ids([[5, 5, WIDTH - 5, HEIGHT - 5]], [0.9], [1], len(toys.LABELS))


@pytest.mark.parametrize(
    ("frames", "is_told"),
    [
        pytest.param([arena(place) for place in line((30, 40), (280, 200))], True, id="an animal"),
        pytest.param([arena((99, 99, 40 + 50 * (i // 6 % 2))) for i in range(60)], False, id="a lamp"),
        pytest.param([np.roll(arena((50, 50)) // 40 * 40, 2 * i, 1) for i in range(60)], False, id="a pan"),
    ],
)
def test_a_default_run_points_to_motion_if_something_moves_untracked(frames, is_told, caplog):
    detector = type("Floor", (toys.Detector,), {"__call__": staticmethod(whole_floor)})()
    assert len(toys.run(frames, detector=detector, segmenter=toys.BoxSegmenter())) == 1
    assert ("`detector` motion" in caplog.text) == is_told


def test_a_default_run_that_tracks_what_moves_says_nothing(caplog):
    assert (
        len(toys.run([frame.repeat(2, 0).repeat(2, 1) for frame in scenes.walk("blue", range(20, 80))])) == 1
    )
    assert not caplog.text


@pytest.mark.parametrize(("name", "count"), [("three-flies", 3), ("courting-flies", 2)])
def test_real_flies_keep_their_ids(name, count, data):
    tracks = masklet.run(data / f"animals/videos/{name}.mp4", detector="motion", device="cpu")
    assert len(tracks) == count
    assert percent_right(read_points(data / f"animals/truth/{name}.csv"), tracks) >= 97
