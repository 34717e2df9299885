"""MOTChallenge text, and scoring by boxes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import masklet
from masklet import MaskletError
from tests import oracle, scenes, toys

pytestmark = pytest.mark.usefixtures("folder")

PLAIN = "1,7,11,21,30.5,40,1,-1,-1,-1\n3,7,-4,21,30,40,0.5,-1,-1,-1\n"


def write(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(",".join(f"{value:g}" for value in row) + "\n" for row in rows))


def crowd(random, with_classes, length=40):
    """True rows of people who overlap, of whom some are not scored."""
    rows = []
    for id in range(1, 13):
        class_id = random.choice([1, 1, 1, 1, 2, 3, 7, 8, 9, 12]) if with_classes else 1
        corner, speed = random.uniform(0, 50, 2), random.normal(0, 0.7, 2)
        for frame in range(*np.sort(random.integers(1, length + 1, 2))):
            scored = class_id == 1 and random.random() < 0.95
            tail = [class_id, 1] if with_classes else [4.5, -7.3, 0]
            rows.append([frame, id, *(corner + frame * speed), 40, 90, scored, *tail])
    return rows


def spoiled(random, truth):
    """Predictions with misses, jitter, switches, doubles and empty frames."""
    rows, blind = [], random.integers(1, 40, 5)
    for frame, id, *box in (row[:6] for row in truth):
        for copy, chance in enumerate((0.85, 0.2)):
            if random.random() < chance and frame not in blind:
                jittered = box * np.array([1, 1, *random.uniform(0.9, 1.1, 2)]) + random.normal(0, 3, 4)
                rows.append([frame, id + 100 * (frame // 17) + 1000 * copy, *jittered, 0.9, -1, -1, -1])
    return rows


@pytest.mark.parametrize("benchmark", ["MOT15", "MOT17"])
@pytest.mark.parametrize("seed", range(6))
def test_the_figures_equal_trackevals(folder, benchmark, seed):
    random = np.random.default_rng(seed)
    for name in "ab":
        write(f"truth/{name}.txt", truth := crowd(random, with_classes=benchmark != "MOT15"))
        write(f"runs/ours/data/{name}.txt", spoiled(random, truth))
    expected = oracle.mot(folder, {"a": 40, "b": 40}, benchmark)
    assert masklet.evaluate("truth", "runs/ours/data").overall == pytest.approx(expected, abs=1e-9)
    assert expected["IDSW"] > 0


@pytest.mark.parametrize(("name", "benchmark"), [("kitti-17", "MOT15"), ("mot16-11", "MOT16")])
def test_the_figures_equal_trackevals_on_real_truth(data, folder, name, benchmark):
    (folder / "truth").mkdir()
    truth = np.loadtxt(shutil.copy(data / f"streets/truth/{name}.txt", "truth"), delimiter=",")
    write(f"runs/ours/data/{name}.txt", spoiled(np.random.default_rng(0), truth))
    expected = oracle.mot(folder, {name: 300}, benchmark)
    assert masklet.evaluate("truth", "runs/ours/data").overall == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n") + "\r\n",
        PLAIN.replace(",", ", "),
        PLAIN.replace(",", " "),
        PLAIN.replace(",", "\t"),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace(",7,", ".0,7.0,"),
        "".join(reversed(PLAIN.splitlines(keepends=True))),
    ],
)
def test_frames_and_pixels_count_from_one_however_the_file_was_saved(text):
    Path("a.txt").write_bytes(text.encode())
    frames = [(frame.ids, frame.boxes.tolist(), frame.scores) for frame in masklet.load("a.txt").frames()]
    assert frames == [((7,), [[10, 20, 40.5, 60]], (1,)), ((), [], ()), ((7,), [[-5, 20, 25, 60]], (0.5,))]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("frame,id,x,y,w,h", "expected numbers"),
        ("2,7,1,1,5", "expected numbers"),
        ("2,7,1,1,nan,5", "expected numbers"),
        ("0,7,1,1,5,5", "count from 1"),
        ("2,-1,1,1,5,5", "detections and not tracks"),
        ("2,7,1,1,-5,5", "a size of -5×5"),
        ("3,7,1,1,5,5", "id 7 is in frame 3 twice"),
    ],
)
def test_a_faulty_line_is_named(line, cause):
    Path("a.txt").write_text(PLAIN + line)
    with pytest.raises(MaskletError, match=rf"^a\.txt: line 3: .*{cause}"):
        masklet.load("a.txt")


def test_sequences_folders_are_read_by_name_with_cvats_labels():
    write("set/one/gt/gt.txt", [[1, 1, 1, 1, 5, 5, 1, 1, 1]])
    write("set/two/gt/gt.txt", [[1, 1, 1, 1, 5, 5, 1, 2, 1]])
    Path("set/two/gt/labels.txt").write_text("cat\ndog\n")
    labels = {name: tracks[1].label for name, tracks in masklet.load_all("set").items()}
    assert labels == {"one": "pedestrian", "two": "dog"}
    assert list(masklet.load_all("set/one")) == list(masklet.load_all("set/one/gt/gt.txt")) == ["one"]


def test_a_result_is_scored_by_its_boxes_as_its_export_is(cli):
    frames = [scenes.scene(("red", 20 + 4 * step, 10), ("blue", 140, 70)) for step in range(10)]
    toys.run(frames, "out", name="clip", preset="accurate")
    write("truth.txt", [[step + 1, 5, 21 + 4 * step, 11, 30, 40, 1, 1, 1] for step in range(10)])
    figures = masklet.evaluate("truth.txt", "out").overall
    assert [figures[name] for name in ("HOTA", "MOTA", "MOTP", "IDF1")] == pytest.approx([100] * 4)
    assert not {"AP", "J&F", "sMOTSA"} & figures.keys()

    assert cli("export", "out", "--format", "mot", "-o", "mot")[0] == 0
    assert ",21,11,30,40,0.855,-1,-1,-1\n" in Path("mot/clip.txt").read_text()
    assert masklet.evaluate("out", "mot").overall["IDF1"] == 100
    status, out, _ = cli("eval", "truth.txt", "mot")  # the file has no classes, so the car counts
    assert (status, "IDF1" in out, "66.7" in out) == (0, True, True)


def test_a_part_of_a_video_keeps_the_sources_frame_numbers():
    clip = scenes.save(Path("clip.mp4"), scenes.walk("red", range(20, 100, 4)))
    part = toys.run(clip, start=0.25)
    masklet.export(part, "part.txt", "mot")
    assert Path("part.txt").read_text().startswith("7,1,")
    assert masklet.evaluate("part.txt", part).overall["HOTA"] == pytest.approx(100)
    Path("whole.txt").write_text(PLAIN)
    with pytest.raises(MaskletError, match="boxes outside the 14 frames"):
        masklet.evaluate("whole.txt", part)


def test_a_box_in_an_ignore_region_of_true_masks_costs_nothing():
    pixels = np.zeros((2, 50, 100), bool)
    pixels[0, :20, :20] = pixels[1, :, 50:] = True
    person, void = (masklet.Mask.from_array(each).encode().counts for each in pixels)
    Path("truth.txt").write_text(f"0 2001 2 50 100 {person}\n0 10000 10 50 100 {void}\n")
    write("boxes.txt", [[1, 1, 1, 1, 20, 20, 1], [1, 2, 61, 1, 20, 20, 1]])
    assert masklet.evaluate("truth.txt", "boxes.txt").overall["MOTA"] == 100


def test_what_needs_masks_refuses_boxes(quick_training):
    Path("a.txt").write_text(PLAIN)
    for call in (
        lambda: masklet.export("a.txt", "set", "coco"),
        lambda: masklet.render("a.txt", "a.mp4"),
        lambda: masklet.evaluate("a.txt", "a.txt", metrics=["jf"]),
        lambda: masklet.train("a.txt", "model"),
    ):
        with pytest.raises(MaskletError, match=r"needs? masks"):
            call()
