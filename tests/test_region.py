"""Limiting a run to a polygon."""

from unittest.mock import Mock

import numpy as np
import pytest

from masklet import MaskletError
from tests import scenes, toys
from tests.builders import contents
from tests.test_hevis_tracking import perfect_tracker

FRAMES = [scenes.scene(("red", 10 + 3 * i, 10), ("green", 150 - 3 * i, 70)) for i in range(50)]
TOP = [(0, 0), (200, 0), (200, 55), (0, 55)]


@pytest.mark.parametrize("options", [{}, {"tracker": "unovost"}, {"tracker": perfect_tracker()}], ids=str)
def test_an_object_has_masks_only_while_it_is_in_the_region(options):
    (track,) = toys.run(FRAMES, region="0,0,101,0,101,55,0,55", **options)
    assert (track.first_frame, track.last_frame) == (0, 25)


def test_an_object_that_stands_in_the_region_is_whole():
    tracks = toys.run(FRAMES, region=[(0, 100), (200, 100), (200, 120), (0, 120)])
    assert [[mask.area for mask in frame.masks] for frame in tracks.frames(0, 1)] == [[1200]]


def test_corners_may_be_pairs_numbers_or_text():
    forms = TOP, np.array(TOP), np.ravel(TOP).tolist(), "0,0, 200,0, 200,55, 0,55"
    first, *others = (contents(toys.run(FRAMES[:8], region=form)) for form in forms)
    assert (len(first), others) == (1, [first] * 3)


def test_what_moves_outside_costs_no_network():
    frames = [scenes.scene(("red", 10, 10), ("green", 150 - 3 * i, 70)) for i in range(48)]

    def calls(**options):
        detector = Mock(wraps=toys.Detector(), spec=["__call__"], identity="toy", labels=toys.LABELS)
        segmenter = Mock(wraps=toys.Segmenter(), identity="toy")
        toys.run(frames, detector=detector, segmenter=segmenter, **options)
        return detector.call_count, segmenter.encode_regions.call_count

    assert calls(region=TOP) == (2, 2)
    assert min(calls()) > 4


def test_no_tile_outside_is_searched():
    class Counting(toys.Detector):
        count = 0

        def __call__(self, image):
            self.count += 1
            return super().__call__(image)

    large, counts = [FRAMES[0].repeat(4, 0).repeat(4, 1)], []
    for region in (None, "0,0,100,0,0,100"):
        toys.run(large, detector=(detector := Counting()), size=128, region=region)
        counts.append(detector.count)
    assert counts == [10, 2]


@pytest.mark.parametrize("region", ["0,0,9,9", "0,0,9,0,9,9,0", "a,b,c,d,e,f", "0,0,9,0,nan,9", [], 5])
def test_what_is_no_polygon_is_refused(region):
    with pytest.raises(MaskletError, match="three or more corners"):
        toys.run(FRAMES, region=region)


@pytest.mark.parametrize("region", ["0.1,0.1,0.9,0.1,0.9,0.9", "300,0,400,0,400,99"])
def test_a_region_off_the_frame_is_refused_before_a_result_is_replaced(region, folder, cli):
    clip = scenes.save(folder / "clip.mp4", FRAMES[:4])
    cli("run", clip, "-o", "out")
    assert "200×120" in cli("run", clip, "-o", "out", "--region", region, "--overwrite")[2]
    assert "finished already" in cli("run", clip, "-o", "out")[2]
    assert "other settings (region)" in cli("run", clip, "-o", "out", "--region", "0,0,99,0,99,99")[2]
