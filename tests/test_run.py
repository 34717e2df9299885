"""`masklet run` and what it leaves on disk."""

import csv
import re
import sqlite3
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

import masklet
from masklet import Detections, MaskletError
from masklet.rendering import colour_of
from masklet.settings import OPTIONS
from masklet.store import Store
from masklet.video import open_video
from tests import scenes, toys
from tests.builders import contents
from tests.scenes import save, scene, walk


@pytest.fixture
def clip(tmp_path):
    return save(tmp_path / "street.mp4", walk("blue", range(20, 80, 6)), fps=10)


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_run_leaves_a_store_two_tables_and_an_overlay(cli, clip, tmp_path):
    status, out, _ = cli("run", clip, "-o", tmp_path / "out")
    folder = tmp_path / "out/street"
    assert status == 0
    assert "1 car in 10 frames" in out
    assert sorted(path.name for path in folder.glob("[!.]*")) == [
        "objects.csv",
        "overlay.mp4",
        "tracks.csv",
        "tracks.sqlite",
    ]

    last = rows(folder / "tracks.csv")[-1]
    assert list(last.items())[:5] == [
        ("frame", "9"),
        ("time", "0.9"),
        ("track", "1"),
        ("label", "car"),
        ("confidence", "0.855"),
    ]
    place = [float(last[name]) for name in ("x0", "y0", "x1", "y1", "centroid_x", "centroid_y")]
    assert place == pytest.approx([74, 40, 104, 80, 89, 60], abs=1)
    (car,) = rows(folder / "objects.csv")
    assert [float(car[name]) for name in ("first_time", "last_time", "first_x", "last_x")] == pytest.approx(
        [0, 0.9, 35, 89], abs=0.6
    )

    frames = list(open_video(folder / "overlay.mp4").frames())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 10)
    tint = 0.55 * np.array(scenes.COLOURS["blue"]) + 0.45 * np.array(colour_of(1))
    for x, frame in zip(range(20, 80, 6), frames, strict=True):
        assert frame.image[45:75, x + 5 : x + 25].mean((0, 1)) == pytest.approx(tint, abs=8)


def test_the_demo_says_which_file_to_play(cli, tmp_path):
    status, out, _ = cli("demo", "-o", tmp_path, detector=toys.FixedDetector(Detections([], [], [])))
    overlay = tmp_path / "bikes/overlay.mp4"
    assert (status, f"Play {overlay}" in out, overlay.exists()) == (0, True, True)


def test_an_empty_scene_is_a_valid_result_in_every_export(cli, tmp_path):
    assert cli("run", save(tmp_path / "still.mp4", [scene()]), "-o", tmp_path / "out")[0] == 0
    assert rows(tmp_path / "out/still/tracks.csv") == []
    for name in ("davis", "ytvis", "ytvis-annotations", "mots", "coco", "yolo", "cvat", "csv"):
        assert cli("export", tmp_path / "out", "--format", name, "-o", tmp_path / name)[0] == 0
    for name in ("davis", "ytvis-annotations", "mots", "coco", "cvat"):
        assert len(masklet.load(tmp_path / name)) == 0


def test_a_finished_result_is_skipped_and_any_other_refused(cli, clip, tmp_path):
    out, segmenter = tmp_path / "out", Mock(wraps=toys.Segmenter(), identity="toy")
    cli = partial(cli, segmenter=segmenter)
    cli("run", clip, "-o", out, "--no-overlay")
    (out / "street/notes.txt").write_text("mine")
    segmenter.reset_mock()
    status, _, messages = cli("run", clip, "-o", out, "--vocabulary", "coco")
    assert (status, "finished already" in messages, segmenter.encode.called) == (0, True, False)
    assert (out / "street/overlay.mp4").exists()

    status, _, messages = cli("run", clip, "-o", out, "--classes", "dog")
    assert (status, "other settings (classes)" in messages) == (1, True)
    save(clip, walk("red", [50] * 3))
    assert "of other footage" in cli("run", clip, "-o", out)[2]
    assert masklet.load(out)[1].label == "car"
    assert cli("run", clip, "-o", out, "--overwrite")[0] == 0
    assert rows(out / "street/objects.csv")[0]["label"] == "person"
    assert (out / "street/notes.txt").read_text() == "mine"


def test_an_interrupted_run_is_not_a_result_and_resumes_to_the_same_tracks(tmp_path):
    frames = [scene(("red", i, 10), ("blue", 150 - i, 70), blind=46 < i < 50) for i in range(110)]
    clip = save(tmp_path / "long.mp4", frames)

    def interrupt(stage, done, total):
        if done == 60:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toys.run(clip, tmp_path, progress=interrupt)
    with pytest.raises(MaskletError, match="unfinished"):
        masklet.load(tmp_path / "long")
    resumed, unbroken = toys.run(clip, tmp_path), toys.run(clip)
    assert len(resumed) == 2
    assert list(resumed) == list(unbroken)
    assert contents(resumed) == contents(unbroken)


def test_a_result_does_not_depend_on_the_video_before(clip):
    pipeline = toys.pipeline()
    pipeline.run(walk("red", range(10)))
    assert contents(pipeline.run(clip)) == contents(toys.run(clip))


def test_a_one_shot_iterable_gets_all_but_the_overlay(tmp_path):
    toys.run(iter(walk("red", range(5))), tmp_path, name="camera")
    assert len(rows(tmp_path / "camera/tracks.csv")) == 5
    assert not (tmp_path / "camera/overlay.mp4").exists()


def test_a_cut_off_file_keeps_what_decoded_and_fails(cli, tmp_path):
    frames = [scene(("red", i, 40), shot=i) for i in range(30)]
    whole = save(tmp_path / "cut.mp4", frames).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: 2 * len(whole) // 3])
    for _ in range(2):
        status, _, messages = cli("run", tmp_path / "cut.mp4", "-o", tmp_path / "out")
        assert (status, "decoding stopped after" in messages) == (1, True)
    assert 10 < masklet.load(tmp_path / "out").video.num_frames < 30


def test_a_bad_file_does_not_stop_the_others(cli, clip, tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"not a video")
    status, out, messages = cli("run", tmp_path, "-o", tmp_path / "out")
    assert (status, "1 car" in out, "1 of 2 videos failed" in messages) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.mp4"], "gone.mp4 does not exist"),
        (["junk.mp4"], "cannot read junk.mp4 as a video"),
        (["empty"], "empty holds no videos and no frames"),
        (["street.mp4", "--classes", "dgo"], "unknown class 'dgo'"),
        (["street.mp4", "--vocabulary", "voc"], "choose from coco, ytvis2019"),
        (["street.mp4", "--preset", "best"], "unknown preset"),
        (["street.mp4", "--device", "tpu"], "unknown device"),
        (["street.mp4", "--device", "cuda:99"], "cuda:99 is not available"),
        (["street.mp4", "--min-confidence", "50"], "from 0 to 1"),
        (["street.mp4", "--size", "many"], "--size"),
        (["street.mp4", "--fps", "0"], "--fps must be above 0"),
        (["street.mp4", "--start", "1:2:3:4"], "expected seconds, or a time such as 1:30"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(cli, clip, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk.mp4").write_bytes(b"junk" * 99)
    (tmp_path / "empty").mkdir()
    status, out, messages = cli("run", *arguments, "-o", "out")
    assert status != 0
    assert cause in messages
    assert (out, messages.count("\n")) == ("", 1)
    assert not (tmp_path / "out").exists()


def test_a_store_of_a_later_format_is_refused(clip, tmp_path):
    toys.run(clip, tmp_path)
    with sqlite3.connect(tmp_path / "street/tracks.sqlite") as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(MaskletError, match="needs a newer masklet"):
        masklet.load(tmp_path / "street")


def test_the_help_lists_an_option_for_every_setting_that_has_help(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    status, out, _ = cli("run", "--help")
    listed = set(re.findall(r"--[a-z-]+", out))
    assert status == 0
    for name, option in OPTIONS.items():
        flags = (option.flag or "--" + name.replace("_", "-")).split("/")
        assert listed.issuperset(flags) == bool(option.help), name
        assert not option.help or option.help in out


@pytest.mark.parametrize(
    ("start", "end", "seconds"),
    [("0", "90", [0, 90]), ("0.5", "1:30", [0.5, 90]), ("0:00.2", "1:02:30.5", [0.2, 3750.5])],
)
def test_start_and_end_are_seconds_or_times(cli, clip, tmp_path, start, end, seconds):
    assert cli("run", clip, "-o", tmp_path, "--start", start, "--end", end, "--no-overlay")[0] == 0
    settings = Store.open(tmp_path / "street/tracks.sqlite").meta["settings"]
    assert [settings["start"], settings["end"]] == seconds
