"""Cases worked by hand, above all those that `trackeval` gets wrong."""

import json

import numpy as np
import pytest
from hypothesis import assume, given

import masklet
from tests.builders import block, from_maps, id_maps, track, video

LEFT, RIGHT = block(0, 0, 10, 10), block(30, 20, 50, 40)


def overall(truth, predicted, length=1, ignore=(), **options):
    truth, predicted = video(truth, length, ignore=ignore, **options), video(predicted, length, **options)
    return masklet.evaluate(truth, predicted).overall


def some(figures, *names):
    return pytest.approx([figures[name] for name in names])


def test_the_twelve_figures_equal_the_official_evaluators(cli, data):
    folder = data / "ytvis-scoring"
    status, out, _ = cli("eval", folder / "instances.json", folder / "results.json", "--json")
    expected = json.loads((folder / "expected.json").read_bytes())
    assert (status, len(expected)) == (0, 12)
    assert {name: json.loads(out)[name] for name in expected} == pytest.approx(expected, abs=1e-6, rel=0)


@given(id_maps)
def test_the_truth_scores_full_marks_against_itself(maps):
    assume(maps.any())
    figures = masklet.evaluate(from_maps(maps), from_maps(maps)).overall
    assert some(figures, "AP", "J&F", "J&F_in_view", "HOTA", "sMOTSA", "IDSW") == [100] * 5 + [0]


def test_no_predictions_score_zero():
    assert some(overall([track(1, [LEFT])], []), "AP", "AR10", "J&F", "HOTA", "sMOTSA") == [0] * 5


def test_track_iou_counts_the_frames_that_either_is_absent_from():
    figures = overall([track(1, [LEFT] * 3 + [None])], [track(1, [LEFT] * 4)], 4)  # an IoU of 0.75
    assert some(figures, "AP", "AP50", "AP75") == [60, 100, 100]


def test_a_truth_is_matched_once_even_by_track_zero():
    truth = [track(1, [LEFT]), track(2, [RIGHT])]
    figures = overall(truth, [track(0, [LEFT], score=0.9), track(1, [LEFT], score=0.8)])
    assert some(figures, "AR100", "AP") == [50, 100 * 51 / 101]


def test_a_crowd_absorbs_any_number_of_predictions_by_the_ordinary_iou():
    truth = [track(1, [LEFT]), track(2, [RIGHT], crowd=True)]
    found = track(9, [LEFT], score=0.1)
    assert overall(truth, [*(track(id, [RIGHT], score=0.9) for id in (1, 2, 3)), found])["AP"] == 100
    corner = track(1, [block(30, 20, 35, 25)], score=0.9)  # COCO's crowd IoU would forgive it
    assert overall(truth, [corner, found])["AP"] == pytest.approx(50)


def test_sizes_are_inclusive_and_a_false_track_costs_only_in_its_own():
    shape = (300, 600)
    edge, large = block(0, 0, 128, 128, shape), block(300, 0, 600, 300, shape)
    false = track(2, [block(0, 200, 10, 210, shape)], score=0.9)
    figures = overall(
        [track(1, [edge]), track(2, [large])], [track(1, [edge], score=0.5), false], shape=shape
    )
    assert some(figures, "AP_small", "AP_medium", "AP_large", "AR_medium") == [50, 100, 0, 100]


def test_ar1_allows_one_prediction_of_each_class():
    tracks = [track(1, [LEFT]), track(2, [RIGHT]), track(3, [block(20, 0, 30, 10)], "dog")]
    assert some(overall(tracks, tracks), "AR1", "AR10") == [75, 100]


def test_a_class_without_truth_costs_nothing():
    figures = overall([track(1, [LEFT])], [track(1, [LEFT], score=0.1), track(2, [RIGHT], "dog")])
    assert some(figures, "AP", "HOTA", "sMOTSA") == [100] * 3


def test_an_identity_switch():
    most = block(0, 0, 8, 10)
    halves = [track(1, [most, most, None, None]), track(2, [None, None, most, most])]
    figures = overall([track(1, [LEFT] * 4)], halves, 4)
    assert some(figures, "sMOTSA", "MOTSA", "IDSW") == [55, 75, 1]
    assert figures["HOTA"] == pytest.approx(59.5458, abs=1e-4)


def test_a_switch_is_counted_however_long_ago_the_last_match_was():
    parts = [track(1, [LEFT] + [None] * 9), track(2, [None] * 9 + [LEFT])]
    assert overall([track(1, [LEFT, *[None] * 8, LEFT])], parts, 10)["IDSW"] == 1


@pytest.mark.parametrize(("covered", "smotsa"), [(11, 100), (10, 0)])
def test_a_false_mask_is_forgiven_if_over_half_of_it_is_ignored(covered, smotsa):
    ignore = [block(30, 20, 30 + covered, 40)]
    figures = overall([track(1, [LEFT])], [track(1, [LEFT]), track(2, [RIGHT])], ignore=ignore)
    assert figures["sMOTSA"] == smotsa


def test_void_pixels_count_for_neither_side():
    figures = overall([track(1, [LEFT])], [track(1, [block(0, 0, 20, 10)])], ignore=[block(10, 0, 60, 40)])
    assert some(figures, "J", "F") == [100, 100]


def test_absence_inflates_j_and_f_but_not_the_figure_in_view():
    figures = overall([track(1, [LEFT, LEFT] + [None] * 8)], [track(1, [LEFT] + [None] * 9)], 10)
    assert some(figures, "J&F", "J&F_in_view", "J_recall") == [90, 50, 90]


def test_an_object_that_arrives_late_is_scored():
    figures = overall([track(1, [LEFT] * 2), track(2, [None, RIGHT])], [track(1, [LEFT] * 2)], 2)
    assert figures["J&F"] == 75


def test_decay_is_right_beyond_256_frames():
    figures = overall([track(1, [LEFT] * 401)], [track(1, [LEFT] * 351)], 401)
    assert figures["J_decay"] == pytest.approx(100 * (1 - 51 / 101))  # the last bin is frames 300 to 400


def test_the_boundary_may_be_off_by_the_tolerance_and_no_more():
    def f(shift):  # of a straight edge, in a frame whose tolerance is 8 pixels
        true, shifted = (block(0, 0, 400 + x, 480, (480, 854)) for x in (0, shift))
        return overall([track(1, [true])], [track(1, [shifted])], shape=(480, 854))["F"]

    assert (f(8), f(9)) == (100, 0)


def test_overlapping_predictions_leave_the_pixel_to_the_higher_score():
    truth = [track(1, [LEFT]), track(2, [block(10, 0, 20, 10)])]
    predicted = [track(1, [LEFT], score=0.9), track(2, [block(0, 0, 20, 10)], score=0.5)]
    assert some(overall(truth, predicted), "J&F", "sMOTSA") == [100, 100]


def test_classes_are_matched_by_meaning():
    truth = video([track(1, [LEFT], "sedan"), track(2, [RIGHT], "person")], 1, classes=["person", "sedan"])
    report = masklet.evaluate(truth, video([track(1, [LEFT], "car"), track(2, [RIGHT], "dog")], 1))
    assert {label: figures["HOTA"] for label, figures in report.by_class.items()} == {
        "person": 0,
        "sedan": 100,
    }


def test_j_and_f_are_means_over_objects_and_not_videos():
    one, three = np.array([[[1, 0, 0]]]), np.array([[[1, 2, 3]]])
    truth = {"a": from_maps(one, name="a"), "b": from_maps(three, name="b")}
    report = masklet.evaluate(truth, {"a": truth["a"], "b": from_maps(0 * three, name="b")})
    assert (report.overall["J"], report.by_video["a"]["J"], report.by_video["b"]["J"]) == (25, 100, 0)
