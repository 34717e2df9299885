import cv2
import numpy as np
import pytest

from masklet.cli.demo import demo_video
from masklet.structures.frames import DecodedFrame
from masklet.video import open_video, split_windows
from masklet.video.shots import LEAD_IN_FRAMES
from tests.scenes import scene, walk

IMAGE = scene()
BLACK, WHITE = np.zeros_like(IMAGE), np.full_like(IMAGE, 255)


def read(images):
    return [DecodedFrame(index, index / 24, image) for index, image in enumerate(images)]


def cuts(images):
    return [window.frames[0].index for window in split_windows(read(images)) if window.before is None][1:]


def lit(image, gain, offset=0):
    return (image * float(gain) + offset).clip(0, 255).astype(np.uint8)


def shot(number, length=4):
    return walk("red", range(20, 20 + 3 * length, 3), shot=number)


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize(("gain", "offset"), [(1.5, 80), (2, 130), (1, 255)])
def test_a_flash_is_no_cut(length, gain, offset):
    images = shot(0, 9)
    images[3 : 3 + length] = [lit(image, gain, offset) for image in images[3 : 3 + length]]
    assert cuts(images) == []


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("gains", [(1, 1, 0.5, 0.05, 0, 0, 0.1, 0.9, 1), (1, 1, 1, 0.2, 0.2, 1)])
def test_a_fade_or_a_change_of_exposure_is_no_cut(level, gains):
    images = zip(shot(0, len(gains)), gains, strict=True)
    assert cuts([lit(image, gain, (1 - gain) * level) for image, gain in images]) == []


def test_a_switch_to_infrared_is_no_cut():
    def infrared(image):
        grey = 255 * (image[..., :1] / 255) ** 0.3 + random.normal(0, 10, (*image.shape[:2], 1))
        return lit(grey.repeat(3, 2), 1)

    random = np.random.default_rng(0)
    images = [(image * (0.7, 0.5, 0.3)).astype(np.uint8) for image in shot(0, 9)]
    assert cuts([*images[:3], *map(infrared, images[3:6]), *images[6:]]) == []


def test_a_sudden_fast_pan_is_no_cut():
    wide = np.hstack([scene(shot=number) for number in range(3)])
    assert cuts([wide[:, x : x + 200] for x in (0, 0, 0, 50, 100, 150, 150)]) == []


def test_a_time_lapse_in_which_everything_changes_is_not_cut_at_every_frame():
    assert max(cuts([scene(shot=number) for number in range(12)]), default=0) <= 3


@pytest.mark.parametrize("gain", [1, 0.2])
def test_cuts_are_found_between_shots_of_the_same_colours_even_in_a_row(gain):
    assert cuts([lit(image, gain) for image in (*shot(0), scene(shot=1), *shot(2))]) == [4, 5]


def test_black_bars_hide_no_cut():
    images = [*shot(0), scene(shot=1)]
    assert cuts([cv2.copyMakeBorder(image, 30, 30, 40, 40, cv2.BORDER_CONSTANT) for image in images]) == [4]


@pytest.mark.parametrize("blank", [BLACK, WHITE])
def test_a_cut_through_blank_frames_is_one_cut(blank):
    assert cuts([*shot(0), blank, blank, scene(shot=1)]) == [6]


def test_a_plain_shot_is_cut_to_and_from_but_not_where_its_one_object_jumps():
    sky = [cv2.circle(np.full_like(IMAGE, 170), (x, 60), 8, (40, 40, 40), -1) for x in (20, 90, 30, 170)]
    assert cuts([*shot(0), *sky, *shot(1)]) == [4, 8]


@pytest.mark.parametrize("blanks", [0, 2, LEAD_IN_FRAMES - 2, LEAD_IN_FRAMES - 1, LEAD_IN_FRAMES])
def test_windows_go_on_from_any_of_them_as_if_unbroken(blanks):
    def outline(windows):
        return [(w.shot, w.before and w.before.index, [s.index for s in w.frames]) for w in windows]

    lapse = [scene(shot=number) for number in range(2, 6)]
    frames = read([*shot(0), *shot(1, 2), *lapse, *[BLACK] * blanks, *shot(6), *shot(7)])
    whole = outline(split_windows(frames, max_frames=1))
    for first in range(1, len(frames)):
        rest = frames[max(first - LEAD_IN_FRAMES, 0) :]
        assert outline(split_windows(rest, 1, first=first, shot=whole[first - 1][0])) == whole[first:]
    assert whole[-1][0] >= 3


def test_the_five_cuts_of_the_demo_are_found_and_no_others():
    windows = split_windows(open_video(demo_video()).frames())
    assert [w.frames[0].index for w in windows if w.before is None] == [0, 30, 76, 137, 187, 242]


def test_fast_real_motion_is_no_cut(data):
    for name in ("dog-agility", "drift-turn", "mallard-fly"):
        assert {w.shot for w in split_windows(open_video(data / f"davis/videos/{name}.mp4").frames())} == {0}


def test_windows_are_bounded_in_frames_and_in_bytes():
    frames = read(walk("red", range(10)))
    assert [len(w.frames) for w in split_windows(frames, max_frames=4)] == [4, 4, 2]
    assert [len(w.frames) for w in split_windows(frames, max_bytes=3 * IMAGE.nbytes)] == [3, 3, 3, 1]
