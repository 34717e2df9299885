"""A user's function as the detector, and detections that another program has saved."""

import json
import random
import threading
from pathlib import Path

import numpy as np
import pytest
import supervision
from PIL import Image

import masklet
from masklet import Detections, Mask, MaskletError
from tests import scenes, toys
from tests.builders import contents
from tests.scenes import HEIGHT, WIDTH

PLACES = [{"red": (10 + 2 * i, 10), "blue": (160 - 2 * i, 70)} for i in range(60)]
FRAMES = [scenes.scene(*((colour, *place) for colour, place in each.items())) for each in PLACES]
NAMES = {"red": "ant", "blue": "Honey Bee"}
ROWS = [(i, k, *each[colour]) for i, each in enumerate(PLACES) for k, colour in enumerate(NAMES)]
CATEGORIES = [{"id": 5 + k, "name": name} for k, name in enumerate(NAMES.values())]


@pytest.fixture
def clip(folder):
    return scenes.save(folder / "clip.mp4", FRAMES)


def blocks(image):
    masks = {name: scenes.pixels_of(image, colour) for colour, name in NAMES.items()}
    masks = {name: mask for name, mask in masks.items() if mask.any()}
    return np.reshape([Mask.from_array(mask).box for mask in masks.values()], (-1, 4)), masks


def by_labels(image):
    boxes, masks = blocks(image)
    return Detections.from_labels(boxes, [0.9] * len(boxes), masks)


def by_supervision(image, **fields):
    boxes, _ = blocks(image)
    return supervision.Detections(boxes, **{"confidence": np.full(len(boxes), 0.45)} | fields)


def summary(tracks):
    return sorted((track.label, track.first_frame, track.last_frame) for track in tracks)


def whole(*labels):
    return sorted((label, 0, 59) for label in labels)


class Named:
    labels = {7: "ant", 3: "bee"}  # noqa: RUF012

    def __call__(self, image):
        return by_supervision(image, class_id=np.array([7, 3]))


@pytest.mark.parametrize(
    ("detector", "labels"),
    [
        (by_labels, NAMES.values()),
        (lambda image: Detections(blocks(image)[0]), ["object"] * 2),
        (lambda image: Detections(blocks(image)[0], [0.9, 0.9], np.eye(2)), ["class 0", "class 1"]),
        (lambda image: by_supervision(image, confidence=None), ["object"] * 2),
        (lambda image: by_supervision(image, class_id=np.array([0, 1202])), ["class 0", "class 1202"]),
        (lambda image: by_supervision(image, data={"class_name": np.array(["cat", "ant"])}), ["cat", "ant"]),
        (Named(), ["ant", "bee"]),
    ],
)
def test_a_function_gets_masks_and_ids_and_keeps_its_classes(detector, labels):
    tracks = toys.run(FRAMES, detector=detector)
    assert (summary(tracks), set(tracks.classes)) == (whole(*labels), set(labels))
    assert sorted(mask.area for mask in next(tracks.frames(29)).masks) == pytest.approx([1200] * 2, rel=0.1)


def test_the_masks_of_supervision_are_kept_and_it_may_find_nothing():
    def top_halves(image):
        masks = np.array(list(blocks(image)[1].values()))
        masks[0, 30:] = masks[1, 90:] = False
        return by_supervision(image, mask=masks)

    assert [mask.area for mask in next(toys.run(FRAMES, detector=top_halves).frames()).masks] == [600] * 2
    assert not toys.run(FRAMES, detector=lambda _: supervision.Detections.empty())


def test_a_detector_with_labels_and_an_identity_may_return_supervision_too():
    detector = type("Whole", (Named,), {"identity": "1", "labels": list("abcdefgh")})()
    assert summary(toys.run(FRAMES, detector=detector)) == whole("h", "d")


def test_classes_select_among_a_functions_own_or_name_its_only_one(caplog):
    assert summary(toys.run(FRAMES, detector=by_labels, classes="honey_bee")) == whole("Honey Bee")
    assert summary(toys.run(FRAMES, detector=by_supervision, classes="mouse")) == whole("mouse", "mouse")
    assert "found no" not in caplog.text


def test_a_function_sees_whole_frames_one_at_a_time_and_may_draw_on_them():
    busy, shapes = threading.Lock(), set()

    def scribbling(image):
        assert busy.acquire(blocking=False)
        found = by_labels(image)
        shapes.add(image.shape)
        image[:] = 0
        busy.release()
        return found

    large = [frame.repeat(3, 0).repeat(3, 1) for frame in FRAMES[:20]]
    assert len(toys.run(large, detector=scribbling, size=128)) == 2
    assert shapes == {large[0].shape}


def test_a_result_is_reused_only_for_a_function_that_has_an_identity(clip):
    toys.run(clip, "out", detector=by_labels, overlay=False)
    with pytest.raises(MaskletError, match=r"other settings \(detector\)"):
        toys.run(clip, "out", detector=by_labels)


def test_a_resumed_run_keeps_each_class_whichever_it_meets_first(folder):
    def detector(image):
        return by_labels(image)

    def interrupt(stage, done, _):
        if done > 50:
            raise KeyboardInterrupt

    detector.identity = "1"
    frames = [scenes.scene(("red", 10 + i, 10) if i < 40 else ("blue", 40 + i, 70)) for i in range(90)]
    clip = scenes.save(folder / "clip.mp4", frames)
    with pytest.raises(KeyboardInterrupt):
        toys.run(clip, "out", detector=detector, progress=interrupt)
    resumed = toys.run(clip, "out", detector=detector, overlay=False)
    assert [track.label for track in resumed] == ["ant", "Honey Bee"]
    assert contents(resumed) == contents(toys.run(clip, detector=detector))


def test_a_stream_labels_a_functions_objects_as_they_come():
    with toys.stream(FRAMES, detector=by_labels) as stream:
        assert {track.label for track in list(stream)[-1].tracks} == set(NAMES.values())


def mot(rows, score=0.9, end="\n", head=""):
    lines = (f"{i + 1},-1,{x + 1},{y + 1},30,40,{score + i / 1e3},-1,-1,-1{end}" for i, _, x, y in rows)
    Path("det.txt").write_bytes((head + "".join(lines)).encode())
    return "det.txt"


def coco_results(rows, first=0):
    entries = [
        {"image_id": i + first, "category_id": 5 + k, "bbox": [x, y, 30, 40], "score": 0.8}
        for i, k, x, y in rows
    ]
    Path("results.json").write_text(json.dumps(entries), encoding="utf-8")
    return "results.json"


def coco(rows, name="frame_{:06}.jpg", zoom=1):
    numbers = dict.fromkeys(row[0] for row in rows)
    size = {"width": WIDTH * zoom, "height": HEIGHT * zoom}
    document = {
        "images": [{"id": 900 - i, "file_name": name.format(i), **size} for i in numbers],
        "categories": CATEGORIES,
        "annotations": [
            {"image_id": 900 - i, "category_id": 5 + k, "bbox": [zoom * v for v in (x, y, 30, 40)]}
            for i, k, x, y in rows
        ],
    }
    Path("annotations.json").write_text(json.dumps(document), encoding="utf-8")
    return "annotations.json"


def coco_results_beside_annotations(rows):
    coco(rows)
    return coco_results([(900 - i, *rest) for i, *rest in rows])


def yolo(rows, name=lambda i: f"clip_{i + 1}.txt", tail=" 0.8"):
    Path("predict/labels").mkdir(parents=True, exist_ok=True)
    Path("predict/data.yaml").write_text("names: [ant, Honey Bee]", encoding="utf-8")
    for i, k, x, y in rows:
        with Path("predict/labels", name(i)).open("a", encoding="utf-8") as file:
            print(f"{k} {(x + 15) / WIDTH} {(y + 20) / HEIGHT} {30 / WIDTH} {40 / HEIGHT}{tail}", file=file)
    return "predict/labels"


def yolo_with_another_video(rows):
    yolo([(i, 0, 90, 40) for i in range(9)], lambda i: f"clip_2_{i + 1}.txt")
    return Path(yolo(rows)).parent


WRITERS = {
    "MOT": (mot, ["object"] * 2),
    "MOT from a spreadsheet": (
        lambda rows: mot(rows, 31.5, "\r\n", "\ufeffframe,id,x,y,w,h,conf\r\n"),
        ["object"] * 2,
    ),
    "COCO results": (coco_results, ["class 5", "class 6"]),
    "COCO results from 1": (lambda rows: coco_results(rows, 1), ["class 5", "class 6"]),
    "COCO results beside annotations": (coco_results_beside_annotations, NAMES.values()),
    "COCO": (coco, NAMES.values()),
    "COCO, resized by Roboflow": (
        lambda rows: coco(rows, "clip_mp4-{:04}_jpg.rf.a1b2.jpg", 2),
        NAMES.values(),
    ),
    "YOLO": (yolo, NAMES.values()),
    "YOLO from CVAT": (lambda rows: yolo(rows, "frame_{:06}.txt".format, ""), NAMES.values()),
    "YOLO with track ids": (lambda rows: yolo(rows, tail=" 0.8 1"), NAMES.values()),
    "YOLO with another video": (yolo_with_another_video, NAMES.values()),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_saved_detections_in_any_order_are_followed_with_their_classes(kind, clip):
    write, labels = WRITERS[kind]
    tracks = toys.run(clip, detections=write(random.Random(0).sample(ROWS, len(ROWS))))
    assert summary(tracks) == whole(*labels)
    for frame in (next(tracks.frames(index)) for index in (0, 59)):
        assert set(frame.origins) == {masklet.Origin.DETECTED}
        assert np.allclose(sorted(frame.boxes[:, :2].tolist()), sorted(PLACES[frame.index].values()), atol=1)


def test_the_order_of_the_rows_changes_nothing_and_their_contents_do(clip):
    assert contents(toys.run(clip, detections=coco(ROWS))) == contents(
        toys.run(clip, detections=coco(ROWS[::-1]))
    )
    toys.run(clip, "out", detections=mot(ROWS), overlay=False)
    with pytest.raises(MaskletError, match=r"other settings \(detections\)"):
        toys.run(clip, "out", detections=mot(ROWS[2:]))


@pytest.mark.parametrize("numbers", [range(0, 60, 7), (3, 44), (20,)], ids=str)
def test_frames_without_an_entry_are_bridged(numbers, clip):
    tracks = toys.run(clip, detections=mot([row for row in ROWS if row[0] in numbers]))
    assert [track.num_frames for track in tracks] == [60, 60]


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_our_own_exports_come_back_with_their_masks(format, clip):
    def top_halves(image):
        boxes, masks = blocks(image)
        masks["ant"][30:] = masks["Honey Bee"][90:] = False
        return Detections.from_labels(boxes, [0.9, 0.9], masks, list(masks.values()))

    masklet.export(toys.run(clip, detector=top_halves), "exported", format)
    tracks = toys.run(clip, detections="exported")
    assert summary(tracks) == whole(*NAMES.values())
    assert [mask.area for mask in next(tracks.frames()).masks] == pytest.approx([600] * 2, rel=0.1)


def test_labels_go_with_the_frames_of_a_folder_by_name_and_start_keeps_their_numbers(clip):
    Path("frames").mkdir()
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(f"frames/{500 + 3 * index}.png")
    assert summary(toys.run("frames", detections=yolo(ROWS, lambda i: f"{500 + 3 * i}.txt"))) == whole(
        *NAMES.values()
    )
    first = next(toys.run(clip, detections=mot(ROWS), start=1).frames())
    assert np.allclose(sorted(first.boxes[:, :2].tolist()), sorted(PLACES[24].values()), atol=1)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("det.txt", "1,-1,5,5,30,40,1\n2,-1,5,five,30,40,1", "line 2 is not MOTChallenge's"),
        ("det.txt", "1,-1,5,5,-30,40,1", "line 1: its box has a negative size"),
        ("det.txt", "\n", "holds no detections"),
        ("det.txt", "0 0.5 0.5 0.1 0.1 0.9", "line 1 is not MOTChallenge's"),
        ("a.json", '{"videos": []}', "neither COCO's results nor"),
        ("a.json", '[{"image_id": 0, "category_id": 1}]', "'bbox' is missing"),
        ("a.xml", "<a/>", "takes MOTChallenge text"),
        ("labels/clip_1.txt", "0 50 50 30 40", "clip_1.txt, line 1: expected a class"),
        ("labels/cat.txt", "0 0.5 0.5 0.1 0.1", "no frame number"),
    ],
)
def test_faulty_detections_are_refused_in_one_line_and_leave_no_result(name, text, cause, clip, cli):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    status, _, message = cli("run", clip, "-o", "out", "--detections", Path(name).parts[0])
    assert (status, message.count("\n"), list(Path().glob("out/*/*.sqlite"))) == (1, 1, [])
    assert cause in message


def test_detections_that_go_with_another_video_or_other_settings_are_pointed_out(clip, cli):
    late = mot([(i + 50, *rest) for i, *rest in ROWS])
    assert "lie past the end of clip" in cli("run", clip, "-o", "out", "--detections", late)[2]
    assert (
        "--detector has no use with --detections"
        in cli("run", clip, "-o", "a", "--detections", late, "--detector", "motion")[2]
    )
    assert (
        "of one video"
        in cli("run", clip, scenes.save(Path("b.mp4"), FRAMES), "-o", "a", "--detections", late)[2]
    )
    assert "ant" in cli("run", clip, "-o", "a", "--detections", coco(ROWS), "--classes", "wasp")[2]
