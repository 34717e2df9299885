"""Corrections, and everything that must see them."""

import csv
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import masklet
from masklet import MaskletError
from masklet.store import Store
from masklet.training.data.datasets import Dataset
from masklet.training.distillation import pseudo_labels
from masklet.training.distillation.labelling import PseudoLabeller, find_footage
from masklet.video import open_video
from tests import toys
from tests.builders import contents
from tests.footage import alike
from tests.scenes import save, scene

pytestmark = pytest.mark.usefixtures("folder")

# A car throughout, which is track 1; person 2 in frames 2 to 17, and person 3 in frames 24 to 39.
FRAMES = [
    scene(
        ("blue", 160, 75),
        *[("red", 10 + 3 * n, 10)] * (2 <= n < 18),
        *[("green", 3 * n - 50, 60)] * (n >= 24),
    )
    for n in range(40)
]


@pytest.fixture
def editor():
    toys.run(save(Path("a.mp4"), FRAMES), "out", preset="accurate")
    return masklet.edit("out")


def table(tracks):
    return [(t.id, t.label, t.first_frame, t.last_frame, t.num_frames) for t in tracks]


def rows(name):
    with Path("out/a", name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_correction_and_its_undoing(editor):
    before, files = contents(editor.tracks), rows("tracks.csv")
    editor.merge(2, 3)
    assert table(editor.tracks) == [(1, "car", 0, 39, 40), (2, "person", 2, 39, 32)]
    assert contents(editor.tracks)[2][1] == before[2][1] | before[3][1]
    assert editor.split(2, 20) == 4
    editor.relabel(4, " Dog ")
    editor.delete(1)
    assert table(masklet.load("out")) == [(2, "person", 2, 17, 16), (4, "dog", 24, 39, 16)]
    assert [(row["track"], row["label"]) for row in rows("objects.csv")] == [("2", "person"), ("4", "dog")]
    assert {(row["track"], row["label"]) for row in rows("tracks.csv")} == {("2", "person"), ("4", "dog")}
    for _ in editor.corrections:
        editor.undo()
    assert (contents(editor.tracks), rows("tracks.csv")) == (before, files)


def test_the_methods_own_output_is_never_changed(editor):
    def dump():
        with closing(sqlite3.connect("out/a/tracks.sqlite")) as database:
            return [
                line for line in database.iterdump() if "corrections" not in line and "sequence" not in line
            ]

    before = dump()
    with editor:
        editor.split(1, 9)
        editor.delete(2)
    assert (dump(), len(rows("objects.csv"))) == (before, 3)


def test_an_earlier_correction_can_be_undone_unless_a_later_one_rests_on_it(editor):
    editor.delete(3)
    editor.relabel(editor.split(1, 20), "van")
    deleted, split, _ = (correction.step for correction in editor.corrections)
    with pytest.raises(MaskletError, match="first undo “relabelled 4 as van”"):
        editor.undo(split)
    editor.undo(deleted)
    assert [track.label for track in editor.tracks] == ["car", "person", "person", "van"]


def test_undoing_a_split_never_widens_a_deletion(editor):
    editor.split(1, 20)
    editor.delete(1)
    with pytest.raises(MaskletError, match="first undo “deleted 1”"):
        editor.undo(editor.corrections[0].step)


def test_a_split_counts_frames_as_the_tables_do():
    toys.run(save(Path("a.mp4"), FRAMES), "out", classes=["car"], start=1)
    masklet.edit("out").split(1, 30)
    assert [row["first_frame"] for row in rows("objects.csv")] == ["24", "30"]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (("merge", 1, 2), "tracks 1 and 2 both show in 16 frames from 2 to 17"),
        (("merge", 1, 1), "with itself"),
        (("merge", 1, 9), "no track 9"),
        (("split", 2, 2), "shows from frame 2 to 17"),
        (("split", 2, 18), "shows from frame 2 to 17"),
        (("relabel", 1, " "), "one line of 1 to 200"),
        (("relabel", 1, "a\nb"), "one line"),
        (("undo",), "no such correction"),
    ],
)
def test_a_refusal_gives_its_reason_and_changes_nothing(editor, call, reason):
    with pytest.raises(MaskletError, match=reason):
        getattr(editor, call[0])(*call[1:])
    assert (editor.corrections, len(rows("objects.csv"))) == ([], 3)


def test_export_eval_render_train_and_distill_see_them(editor):
    masklet.export("out", "before.json", "coco")
    editor.merge(2, 3)
    editor.relabel(2, "=robot")
    editor.delete(1)
    assert rows("objects.csv")[0]["label"] == "'=robot"
    for format in ("coco", "ytvis-annotations"):
        masklet.export("out", format, format)
        assert table(masklet.load(format)) == [(2, "=robot", 2, 39, 32)]
    assert masklet.evaluate("before.json", "out").overall["J&F_in_view"] < 50
    masklet.render("out", "b.mp4")
    assert alike(next(open_video("b.mp4").frames()).image, FRAMES[0])
    assert Dataset.read(Path("out")).labels == ["=robot"]

    labeller = PseudoLabeller(Path("labels"), 40, toys.pipeline(), lambda *_: None)
    (footage,) = find_footage([Path("out")], None)
    pseudo_labels.check_classes_searched(
        [footage], [pseudo_labels.searched_classes(footage, labeller.teacher)], ["=robot"], False
    )
    taught = [
        pseudo_labels.training_targets(stretch, ["=robot", "car"]) for stretch in labeller.label([footage])
    ]
    assert [sum(track.num_frames for track in each) for each in taught] == [6, 8, 2, 8, 8]


def test_a_later_run_keeps_them_and_draws_them(editor, cli):
    editor.delete(1)
    assert cli("run", "a.mp4", "-o", "out", "--preset", "accurate")[0] == 0
    assert alike(next(open_video("out/a/overlay.mp4").frames()).image, FRAMES[0])
    assert cli("run", "a.mp4", "-o", "out", "--preset", "fast")[0] == 1
    corrected = contents(masklet.load("out"))
    assert len(corrected) == 2
    assert "kept as out/a/corrected-1.sqlite" in cli("run", "a.mp4", "-o", "out", "--overwrite")[2]
    assert (contents(masklet.load("out/a/corrected-1.sqlite")), editor.corrections) == (corrected, [])


def test_a_reader_in_mid_video_neither_blocks_a_correction_nor_sees_it(editor):
    next(frames := editor.tracks.frames())
    editor.delete(1)
    assert all(1 in frame.ids for frame in frames)


ids = st.integers(1, 6)
calls = st.tuples(st.just("merge"), ids, ids) | st.tuples(st.just("split"), ids, st.integers(0, 40))


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(calls | st.tuples(st.just("undo"), st.none()), min_size=3, max_size=8))
def test_merges_and_splits_lose_no_mask_and_keep_the_table_true(editor, calls):
    with editor:
        for kind, *arguments in calls:
            with suppress(MaskletError):
                getattr(editor, kind)(*arguments)
    store = Store.open(Path("out/a/tracks.sqlite"))
    tracks, own = store.tracks(), store.tracks(store.track_table(corrected=False))
    assert [sorted(m.counts for m in f.masks) for f in tracks.frames()] == [
        sorted(m.counts for m in f.masks) for f in own.frames()
    ]
    for id, (_, masks) in contents(tracks).items():
        assert table([tracks[id]])[0][2:] == (np.min(list(masks)), np.max(list(masks)), len(masks))
