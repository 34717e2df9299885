"""The 2019 winner's tracker, which is as its paper has it."""

import pytest

from masklet import Mask, Observation, Origin
from masklet.trackers.unovost.proposals import mask_nms
from masklet.trackers.unovost.tracker import hungarian_match
from tests import toys
from tests.builders import block
from tests.scenes import scene, walk


def mask(*box):
    return Mask.from_array(block(*box))


@pytest.mark.parametrize(("left", "count"), [(13, 1), (14, 2)])
def test_mask_nms_drops_a_mask_from_an_iou_of_a_fifth(left, count):
    proposals = [Observation(0, mask(0, 0, 20, 30), 0.9), Observation(0, mask(left, 0, left + 20, 30), 0.8)]
    assert mask_nms(proposals) == proposals[:count]


def test_matching_takes_the_highest_total_and_then_drops_slight_overlaps():
    warped = {7: mask(4, 0, 14, 10), 8: mask(11, 0, 21, 10), 9: mask(0, 20, 20, 30)}
    masks = [mask(7, 0, 17, 10), mask(0, 0, 10, 10), mask(19, 20, 39, 30)]
    assert hungarian_match(warped, masks) == {0: 8, 1: 7}  # taking the best pair first would give {0: 7}


def test_every_frame_is_detected_and_a_missed_one_stays_empty():
    tracks = toys.run([scene(("red", 20 + 2 * i, 40), blind=i == 30) for i in range(60)], tracker="unovost")
    assert len(tracks) == 1
    assert [frame.origins for frame in tracks.frames()] == [(Origin.DETECTED,) * (i != 30) for i in range(60)]


def test_a_returning_object_takes_the_most_similar_id_and_no_link_is_refused():
    pair = [scene(("red", 20, 10), ("blue", 140, 70))] * 4
    swapped = [scene(("red", 140, 70), ("blue", 20, 10))] * 4
    first, *_, last = toys.run([*pair, scene(), *swapped], tracker="unovost").frames()
    assert last.boxes.tolist() == first.boxes[::-1].tolist()
    strangers = [*walk("red", [50] * 4), *[scene()] * 12, *walk("green", [50] * 4)]
    assert [len(toys.run(strangers, tracker="unovost", remember=each)) for each in (20, 0.1)] == [1, 2]
