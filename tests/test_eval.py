"""`masklet eval`: pairing files of any formats, and saying what doesn't pair."""

import json

import numpy as np
import pytest

import masklet
from tests.builders import from_maps, random_maps

FORMATS = ["davis", "ytvis-annotations", "mots", "coco", "cvat"]
MAPS = random_maps(0, length=6, void=False)[0]


def clips(*names, maps=MAPS):
    return [from_maps(maps, name=name) for name in names]


@pytest.mark.parametrize("true_format", FORMATS)
@pytest.mark.parametrize("format", FORMATS)
def test_any_format_scores_against_any_other(cli, tmp_path, true_format, format):
    masklet.export(clips("a", "b"), tmp_path / "truth", true_format)
    masklet.export(clips("b", "a"), tmp_path / "ours", format)
    status, out, _ = cli("eval", tmp_path / "truth", tmp_path / "ours", "--json")
    figures = json.loads(out)
    assert status == 0
    assert min(figures[name] for name in ("J&F", "HOTA", "sMOTSA")) > (
        90 if "cvat" in (true_format, format) else 99.999
    )
    assert ("AP" in figures) == ("davis" not in (true_format, format))


def test_the_table_is_by_video_by_class_and_overall(cli, tmp_path):
    masklet.export(clips("[bold]a", "b"), tmp_path, "coco")
    rows = [line.split() for line in cli("eval", tmp_path, tmp_path)[1].splitlines()]
    assert {row[0] for row in rows if "100.0" in row} == {
        "[bold]a",
        "b",
        "car",
        "dog",
        "pedestrian",
        "overall",
    }


def test_an_empty_submission_scores_zero(cli, tmp_path):
    masklet.export(clips("a"), tmp_path / "truth.json", "ytvis-annotations")
    (tmp_path / "results.json").write_text("[]")
    figures = json.loads(cli("eval", tmp_path / "truth.json", tmp_path / "results.json", "--json")[1])
    assert (figures["AP"], figures["HOTA"]) == (0, 0)


def test_a_sparse_truth_is_scored_on_its_own_frames(tmp_path):
    masklet.export(clips("a"), tmp_path, "davis", every=2)
    assert masklet.evaluate(tmp_path, clips("a")[0]).overall["J&F"] == 100


def test_mots_frames_may_count_from_one(tmp_path):
    masklet.export(clips("a", maps=np.concatenate([0 * MAPS[:1], MAPS])), tmp_path, "mots")
    assert masklet.evaluate(tmp_path, clips("a")[0]).overall["sMOTSA"] == 100


def test_partial_scores_the_videos_on_both_sides():
    truth, ours = ({tracks.video.name: tracks for tracks in clips(*names)} for names in ("ab", "bc"))
    assert list(masklet.evaluate(truth, ours, partial=True).by_video) == ["b"]


@pytest.mark.parametrize(
    ("truth", "ours", "cause"),
    [
        (clips("a", maps=0 * MAPS), clips("a"), "the truth has no annotations"),
        (clips("a", "b"), clips("c", "d"), "the truth has a, b, but the predictions have c, d"),
        (clips("a", "b"), clips("a"), "no predictions for b"),
        (clips("a"), clips("a", "b"), "no truth for b"),
        (clips("a"), clips("a", maps=MAPS[:5]), "6 frames of 80×60 in the truth, but 5 frames"),
        (clips("a"), clips("a", maps=MAPS[:, :50]), "but 6 frames of 80×50"),
    ],
)
def test_what_does_not_pair_is_one_line(cli, tmp_path, truth, ours, cause):
    masklet.export(truth, tmp_path / "truth.json", "ytvis-annotations")
    masklet.export(ours, tmp_path / "ours.json", "coco")
    status, out, messages = cli("eval", tmp_path / "truth.json", tmp_path / "ours.json")
    assert (status, out, messages.count("\n")) == (1, "", 1)
    assert cause in messages


def test_a_submission_for_other_video_ids_says_which(cli, tmp_path):
    masklet.export(clips("a"), tmp_path / "truth.json", "ytvis-annotations")
    masklet.export(clips("b", "a"), tmp_path / "results.json", "ytvis")
    assert (
        "no annotated video with id 2" in cli("eval", tmp_path / "truth.json", tmp_path / "results.json")[2]
    )
