"""Exports, as the tools that they are meant for read them."""

import csv
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import supervision
import yaml
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO

import masklet
from masklet import MaskletError
from tests import toys
from tests.builders import block, contents, from_maps, rle, track, video
from tests.scenes import HEIGHT, WIDTH, save, scene

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SQUARE = block(10, 10, 30, 20)


@pytest.fixture
def result(tmp_path):
    """Twelve frames of a car that moves by 8 pixels a frame, and a dog in the last six."""
    frames = [scene(("blue", 8 * i, 10), *[("yellow", 150, 70)] * (i >= 6)) for i in range(12)]
    toys.run(save(tmp_path / "street.mp4", frames), tmp_path / "out", overlay=False, preset="accurate")
    return tmp_path / "out"


def is_the_car(image, mask, frame):
    """Whether the mask is where the car was in that frame, and lies on its pixels in the image."""
    true = block(8 * frame, 10, 8 * frame + 30, 50, (HEIGHT, WIDTH))
    return (mask & true).sum() > 0.9 * (mask | true).sum() and np.ptp(image[mask].mean(0)) > 150


def test_coco_with_images_loads_in_pycocotools_and_supervision(cli, result, tmp_path):
    assert cli("export", result, "--format", "coco", "-o", tmp_path / "set", "--images", "--every", 5)[0] == 0
    index = COCO(tmp_path / "set/annotations.json")
    assert [image["frame_id"] for image in index.imgs.values()] == [0, 5, 10]
    assert [(a["track_id"], index.cats[a["category_id"]]["name"]) for a in index.imgToAnns[3]] == [
        (1, "car"),
        (2, "dog"),
    ]
    loaded = supervision.DetectionDataset.from_coco(
        str(tmp_path / "set/images"), str(tmp_path / "set/annotations.json"), force_masks=True
    )
    for frame, (_, rgb, found) in zip((0, 5, 10), loaded, strict=True):
        assert is_the_car(rgb, found.mask[0], frame)


def test_yolo_with_images_loads_in_supervision(result, tmp_path):
    masklet.export(result, folder := tmp_path / "set", "yolo", images=True, every=2)
    paths = (str(folder / name) for name in ("images", "labels", "data.yaml"))
    loaded = supervision.DetectionDataset.from_yolo(*paths, force_masks=True)
    for frame, (_, image, found) in zip(range(0, 12, 2), sorted(loaded, key=lambda x: x[0]), strict=True):
        assert is_the_car(image, found.mask[0], frame)
        assert [loaded.classes[id] for id in found.class_id] == ["car", "dog"][: 1 + (frame >= 6)]
    train, validation = ((folder / name).read_text().split() for name in ("train.txt", "val.txt"))
    assert (len(train), validation) == (5, ["./images/street_00010.jpg"])


def test_yolo_keeps_a_hole_and_a_second_part_in_one_polygon(tmp_path):
    mask = (SQUARE & ~block(14, 13, 20, 17)) | block(40, 25, 50, 35)
    masklet.export(video([track(1, [mask])], 1), tmp_path, "yolo")
    (line,) = (tmp_path / "labels/clip_00000.txt").read_text().splitlines()
    points = np.round(np.array(line.split()[1:], float).reshape(-1, 2) * (60, 40))
    assert (coco.decode(coco.frPyObjects([points.ravel().tolist()], 40, 60)[0]) == mask).all()


@pytest.mark.parametrize(
    ("format", "images"),
    [("ytvis-annotations", "JPEGImages"), ("davis", "JPEGImages"), ("cvat", "images"), ("mots", "images")],
)
def test_images_lie_beside_their_masks(result, tmp_path, format, images):
    masklet.export(result, tmp_path / "set", format, images=True, every=5)
    files = sorted((tmp_path / "set" / images / "street").iterdir())
    frames = [frame for frame in masklet.load(tmp_path / "set").frames() if frame]
    assert [file.name for file in files] == ["00000.jpg", "00005.jpg", "00010.jpg"]
    for number, file, frame in zip((0, 5, 10), files, frames, strict=True):
        assert is_the_car(np.asarray(Image.open(file)), frame.masks[0].to_array(), number)


def test_images_are_refused_from_a_video_that_has_changed_or_gone(result, tmp_path):
    save(tmp_path / "street.mp4", [scene()] * 12)
    with pytest.raises(MaskletError, match=r"street\.mp4"):
        masklet.export(result, tmp_path / "set", "coco", images=True)
    (tmp_path / "street.mp4").unlink()
    with pytest.raises(MaskletError, match=r"street\.mp4"):
        masklet.export(result, tmp_path / "set", "coco", images=True)
    assert not list(tmp_path.glob("set/*"))


def test_a_submission_lists_each_class_with_the_length_weighted_score(result, tmp_path):
    like = {
        "videos": [{"id": 77, "width": WIDTH, "height": HEIGHT, "file_names": ["street/x.jpg"] * 12}],
        "categories": [{"id": 6, "name": "sedan"}, {"id": 8, "name": "dog"}],
    }
    (tmp_path / "like.json").write_text(json.dumps(like))
    masklet.export(result, tmp_path / "submission.zip", "ytvis", like=tmp_path / "like.json")
    with zipfile.ZipFile(tmp_path / "submission.zip") as archive:
        assert archive.namelist() == ["results.json"]
        car, dog = json.loads(archive.read("results.json"))
    tracks = masklet.load(result)
    assert (car["video_id"], car["category_id"], dog["category_id"]) == (77, 6, 8)
    assert (car["score"], dog["score"]) == pytest.approx(
        [tracks[1].scores["car"], tracks[2].scores["dog"] / 2]
    )
    assert [mask and type(mask["counts"]) for mask in dog["segmentations"]] == [None] * 6 + [str] * 6


def test_a_track_is_submitted_once_for_every_class_above_the_threshold(result, tmp_path):
    class Classifier(toys.Classifier):
        def __call__(self, image, mask):
            probabilities = np.zeros(1000, np.float32)
            probabilities[[285, 340, 386]] = 0.1, 0.001, 0.0001  # a cat, a zebra and an elephant
            return probabilities

    tracks = toys.run(tmp_path / "street.mp4", classes=["car"], classifier=Classifier(), vocabulary="coco")
    masklet.export(tracks, tmp_path / "results.json", "ytvis")
    entries = json.loads((tmp_path / "results.json").read_bytes())
    assert [tracks.classes[entry["category_id"] - 1] for entry in entries] == ["car", "cat", "zebra"]


def test_cvat_tracks_are_closed_grouped_and_carry_our_id(tmp_path):
    masks = [SQUARE, None, SQUARE | block(40, 25, 45, 30), SQUARE]
    masklet.export(video([track(9, masks)], 4), tmp_path, "cvat")
    root = ElementTree.parse(tmp_path / "clip.xml").getroot()
    whole, part = root.iterfind("track")
    assert [[(p.get("frame"), p.get("outside")) for p in element] for element in (whole, part)] == [
        [("0", "0"), ("1", "1"), ("2", "0"), ("3", "0")],
        [("2", "0"), ("3", "1")],
    ]
    assert whole.get("group_id") == part.get("group_id") == "1"
    assert {polygon.findtext("attribute") for polygon in root.iter("polygon")} == {"9"}
    assert root.findtext("meta/task/original_size/width") == "60"
    assert [label["name"] for label in json.loads((tmp_path / "labels.json").read_bytes())] == ["car"]


@pytest.mark.parametrize("format", ["davis", "mots"])
def test_the_higher_score_takes_a_shared_pixel(tmp_path, format):
    front = block(20, 10, 40, 20)
    masklet.export(video([track(1, [SQUARE], score=0.5), track(2, [front], score=0.9)], 1), tmp_path, format)
    (frame,) = masklet.load(tmp_path).frames()
    assert set(frame.masks) == {rle(front), rle(SQUARE & ~front)}


def test_many_tracks_never_wrap(tmp_path, caplog):
    ids = np.arange(1, 1201).reshape(1, 30, 40)
    tracks = video([track(id, ids == id, score=id / 1200) for id in range(1, 1201)], 1, (30, 40))
    masklet.export(tracks, tmp_path / "mots", "mots")
    assert len(masklet.load(tmp_path / "mots")) == 1200
    masklet.export(tracks, tmp_path / "davis", "davis")
    values = np.asarray(Image.open(tmp_path / "davis/clip/00000.png")).ravel()
    assert values.tolist() == [0] * 1180 + list(range(20, 0, -1))
    assert "the 20 most salient of its 1200" in caplog.text


def test_labels_and_names_stay_text(tmp_path):
    label, name = '=cmd|"a", <b>&\n../no', "../@up"
    tracks = video([track(1, [SQUARE], label)], 1, name=name, classes=[label])
    for format in ("davis", "ytvis-annotations", "mots", "coco", "yolo", "cvat", "csv"):
        masklet.export(tracks, tmp_path / "out" / format, format)
    assert {path.name for path in tmp_path.iterdir()} == {"out"}
    assert len(list((tmp_path / "out").iterdir())) == 7
    for table in ("tracks.csv", "objects.csv"):
        with (tmp_path / "out/csv" / table).open(newline="") as file:
            assert [row["label"] for row in csv.DictReader(file)] == [f"'{label}"]
    assert yaml.safe_load((tmp_path / "out/yolo/data.yaml").read_text())["names"] == {0: label}
    assert masklet.load(tmp_path / "out/cvat")[1].label == label.replace("\n", "\ufffd")


def test_an_export_replaces_other_data_only_when_told_to(tmp_path):
    first, second = (from_maps(np.array([[[id, 0]]])) for id in (1, 2))
    for _ in range(2):
        masklet.export(first, path := tmp_path / "instances.json", "ytvis-annotations")
    with pytest.raises(MaskletError, match="`overwrite=True`"):
        masklet.export(second, path, "ytvis-annotations")
    assert contents(masklet.load(path)) == contents(first)
    masklet.export(second, path, "ytvis-annotations", overwrite=True)
    assert contents(masklet.load(path)) == contents(second)
    assert list(tmp_path.iterdir()) == [path]


def test_supervision_takes_full_and_empty_frames():
    full, empty = (f.to_supervision() for f in video([track(4, [SQUARE], "dog", 0.5)], 2).frames())
    assert (full.xyxy.tolist(), full.tracker_id.tolist(), full.class_id.tolist()) == (
        [[10, 10, 30, 20]],
        [4],
        [2],
    )
    assert (full.confidence.tolist(), full.area.tolist(), full["class_name"].tolist()) == (
        [0.5],
        [200],
        ["dog"],
    )
    assert [len(column) for column in (empty.mask, empty.confidence, empty.class_id, empty.tracker_id)] == [
        0
    ] * 4
    for found, painted in ((full, SQUARE), (empty, 0 * SQUARE)):
        image = supervision.MaskAnnotator().annotate(np.zeros((40, 60, 3), np.uint8), found)
        assert (image.any(2) == painted).all()
