"""Annotation files as people have them, and malformed ones."""

import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import masklet
from masklet import MaskletError
from tests.builders import block, contents, rle

SQUARE = block(10, 10, 30, 20)
COUNTS = rle(SQUARE).counts
POLYGON = [10, 10, 30, 10, 30, 20, 10, 20]


def ytvis(*segmentations, video=(), **annotation):
    return {
        "videos": [{"id": 4, "width": 60, "height": 40, "file_names": ["a/0.jpg", "a/1.jpg"]} | dict(video)],
        "categories": [{"id": 3, "name": "café"}],
        "annotations": [
            {"id": 7, "video_id": 4, "category_id": 3, "segmentations": segmentations} | annotation
        ],
    }


def cvat(*tracks, prologue="", width=60):
    size = f"<original_size><width>{width}</width><height>40</height></original_size>"
    meta = f"<meta><task><size>2</size>{size}</task></meta>"
    return f"{prologue}<annotations>{meta}{''.join(tracks)}</annotations>"


def polygon_track(points="10,10;30,10;30,20;10,20", frame=1, attributes='label="café"'):
    return f'<track id="5" {attributes}><polygon frame="{frame}" outside="0" points="{points}"/></track>'


@pytest.fixture
def load(tmp_path):
    def call(content, name="a.json", encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return masklet.load(tmp_path / name)

    return call


@pytest.mark.parametrize(
    "segmentation",
    [
        {"size": [40, 60], "counts": COUNTS},
        {"size": [40, 60], "counts": rle(SQUARE).runs().tolist()},
        [POLYGON],
        POLYGON,
        [[10, 10, 20, 10, 20, 20, 10, 20], [20, 10, 30, 10, 30, 20, 20, 20]],
    ],
)
@pytest.mark.parametrize("absent", [None, [], {"size": [40, 60], "counts": [2400]}])
def test_every_kind_of_segmentation(load, segmentation, absent):
    assert contents(load(ytvis(absent, segmentation))) == {7: ("café", {1: rle(SQUARE)})}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(load, encoding):
    assert contents(load(ytvis(None, [POLYGON]), encoding=encoding)) == {7: ("café", {1: rle(SQUARE)})}
    assert contents(load(cvat(polygon_track()), "a.xml", encoding)) == {1: ("café", {1: rle(SQUARE)})}


def test_whole_numbers_may_have_a_point(load):
    mask = {"size": [40.0, 60.0], "counts": rle(SQUARE).runs().astype(float).tolist()}
    assert contents(load(ytvis(None, mask, id=7.0, video_id=4.0))) == {7: ("café", {1: rle(SQUARE)})}


def test_mots_from_windows(load):
    text = f"0 1001 1 40 60 {COUNTS} \r\n\r\n2\t1001\t1\t40\t60\t{COUNTS}"
    assert contents(load(text, "a.txt", "utf-8-sig")) == {1001: ("car", {0: rle(SQUARE), 2: rle(SQUARE)})}


@pytest.mark.parametrize(
    ("polygons", "mask", "warning"),
    [
        ([[1, 1, 5, 5], POLYGON], SQUARE, "dropped"),
        ([[], POLYGON], SQUARE, "dropped"),
        ([[10, 10, 1e9, 10, 1e9, 20, 10, 20]], block(10, 10, 60, 20), "clipped"),
        ([[-1e9, -1e9, -1e8, -1e9, -1e8, -1e8], POLYGON], SQUARE, "clipped"),
    ],
)
def test_an_unusable_polygon_is_dropped_or_clipped_by_name(load, caplog, polygons, mask, warning):
    assert contents(load(ytvis(None, polygons)))[7][1] == {1: rle(mask)}
    assert f"a.json: annotation 7: {warning}" in caplog.text


def test_cvat_masks_run_by_rows_and_a_group_is_one_object(load):
    corner = '<mask frame="1" left="40" top="5" width="3" height="2" rle="0, 4, 2"/>'
    grouped = 'label="car" group_id="2"'
    tracks = load(cvat(polygon_track(attributes=grouped), f"<track {grouped}>{corner}</track>"), "a.xml")
    assert contents(tracks) == {1: ("car", {1: rle(SQUARE | block(40, 5, 43, 6) | block(40, 6, 41, 7))})}


def test_coco_images_without_track_ids_are_a_video_each(data):
    (path, *_) = sorted((data / "coco/annotations").glob("*.json"))
    videos = masklet.load_all(path)
    assert [tracks.video.num_frames for tracks in videos.values()] == [1] * 50
    assert sum(map(len, videos.values())) == len(json.loads(path.read_bytes())["annotations"])


def test_ovis_names_its_files_and_classes_its_own_way(load):
    document = ytvis(
        None, [POLYGON], video={"file_names": ["f00d\\img_0000001.jpg", "f00d\\img_0000002.jpg"]}
    )
    video = load(document).video
    assert (video.name, video.frame_stem(1)) == ("f00d", "img_0000002")


def palette(values):
    image = Image.fromarray(values.astype(np.uint8))
    image.putpalette(list(range(256)) * 3)
    return image


@pytest.mark.parametrize(
    "image",
    [
        palette(SQUARE),
        Image.fromarray(SQUARE),
        Image.fromarray(SQUARE * np.uint8(255)),
        Image.fromarray(SQUARE * np.uint8(255)).convert("LA"),
        Image.fromarray(np.dstack([0 * SQUARE, 255 * SQUARE]).astype(np.uint8)),
        Image.fromarray(np.dstack([255 + 0 * SQUARE, 255 * SQUARE]).astype(np.uint8)),
        Image.fromarray(SQUARE * np.uint8(255)).convert("RGB"),
        Image.fromarray(SQUARE[..., None] * np.array([200, 0, 9], np.uint8)),
    ],
)
def test_a_binary_mask_in_any_png_is_one_object(tmp_path, image):
    image.save(tmp_path / "0.png")
    assert contents(masklet.load(tmp_path)) == {1: ("object", {0: rle(SQUARE)})}


def test_each_colour_is_an_object_and_a_palettes_255_is_void(tmp_path):
    other = block(40, 0, 50, 9)
    for name in ("colour", "palette"):
        (tmp_path / name).mkdir()
    colours = SQUARE[..., None] * (255, 0, 0) + other[..., None] * (255, 255, 255)
    Image.fromarray(colours.astype(np.uint8)).save(tmp_path / "colour/0.png")
    palette(SQUARE + 255 * other).save(tmp_path / "palette/0.png")
    (coloured,), (indexed,) = (tracks.frames() for tracks in masklet.load_all(tmp_path).values())
    assert set(coloured.masks) == {rle(SQUARE), rle(other)}
    assert (indexed.masks, indexed.ignore) == ((rle(SQUARE),), (rle(other),))


def test_a_photograph_or_a_frame_of_another_size_is_no_mask(tmp_path):
    palette(SQUARE).save(tmp_path / "0.png")
    palette(SQUARE[:30]).save(tmp_path / "1.png")
    with pytest.raises(MaskletError, match=r"1.png: it is 60×30, but 0.png is 60×40"):
        masklet.load(tmp_path)
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)).save(tmp_path / "1.png")
    with pytest.raises(MaskletError, match=r"1.png: .* not a map of ids"):
        masklet.load(tmp_path)


def encoded(counts, size=(40, 60)):
    return {"size": size, "counts": counts}


BOMB = '<!DOCTYPE a [<!ENTITY a "aaaaaaaa"><!ENTITY b "&a;&a;&a;&a;">]>'
OUTSIDE = '<!DOCTYPE a [<!ENTITY b SYSTEM "other.txt">]>'
HUGE = '<mask frame="0" left="0" top="0" width="99999" height="99999" rle="0,9999800001"/>'
MALFORMED = [
    ("a.json", '{"videos": [\n}', "not valid JSON: .* line 2"),
    ("a.json", "[" * 100_000, "not valid JSON"),
    ("a.json", {"cats": 1}, "neither YouTube-VIS nor COCO"),
    ("a.json", [], "`like`"),
    ("a.zip", "junk", "not a zip archive"),
    ("a.csv", "frame", "not in a format that masklet reads"),
    ("a.json", ytvis(None), "annotation 7: it has 1 segmentations, but a has 2 frames"),
    ("a.json", ytvis(None, None, video_id=5), "annotation 7: there is no video with id 5"),
    ("a.json", ytvis(None, None, category_id=1), "annotation 7: there is no category with id 1"),
    ("a.json", ytvis(None, "mask"), "annotation 7: frame 1: a segmentation must be"),
    ("a.json", ytvis(None, [[1, 2, 3, 4, 5, float("nan")]]), "frame 1: a polygon must be"),
    ("a.json", ytvis(None, [[1, 2, 3, 4, 5, 6, 7]]), "frame 1: a polygon must be"),
    ("a.json", ytvis(encoded(COUNTS), encoded(COUNTS[:-3])), "frame 1: the mask's"),
    ("a.json", ytvis(None, encoded("T^2lL")), "frame 1: .* don't add up"),  # 2500 and -100
    ("a.json", ytvis(None, encoded("é")), "frame 1: the mask's counts are not"),
    ("a.json", ytvis(None, encoded([2500, -100])), "frame 1: .*-100"),
    ("a.json", ytvis(None, encoded([2500, 100])), "frame 1: .* don't add up"),
    ("a.json", ytvis(None, encoded([0, 10**30])), "annotation 7: frame 1"),
    ("a.json", ytvis(None, encoded([0, 10**10], [10**5, 10**5])), "frame 1: the mask's size is"),
    ("a.json", ytvis(None, None, video={"width": 10**6}), "video 4: .* outside the limit"),
    ("a.json", ytvis(video={"file_names": [], "length": 10**12}), "video 4: .* outside the limit"),
    ("a.json", {"images": [{"id": 1}], "categories": []}, "image 1: 'file_name' is missing"),
    ("a.txt", f"0 1 1 40 60 {COUNTS}\n0,1,5,5,9,9", "line 2: expected"),
    ("a.txt", f"0 1 1 40 60 {COUNTS}\n1 1 1 40 60 {COUNTS}0P", "line 2: the mask's"),
    ("a.txt", f"0 1 1 40 60 {COUNTS}\n0 1 1 40 60 {COUNTS}", "line 2: id 1 is in frame 0 twice"),
    ("a.txt", f"0 1 1 999999 999999 {COUNTS}", "line 1: .* outside the limit"),
    ("a.txt", f"99999999999 1 1 40 60 {COUNTS}", "outside the limit"),
    ("a.xml", "<annotations>\n<track></annotations>", "not valid XML: .* line 2"),
    ("a.xml", cvat(polygon_track(attributes='label="&b;"'), prologue=BOMB), "entities"),
    ("a.xml", cvat("<name>&b;</name>", prologue=OUTSIDE), "entities"),
    ("a.xml", cvat(polygon_track("1,x")), "track 5: frame 1"),
    ("a.xml", cvat(polygon_track(frame=9)), "track 5: frame 9: it is not among"),
    ("a.xml", cvat(f'<track label="a">{HUGE}</track>'), "reaches outside the frame"),
    ("a.xml", cvat(width=10**6), "outside the limit"),
    ("a.xml", "<annotations><image/></annotations>", "CVAT for video"),
]


@pytest.mark.parametrize(("name", "content", "cause"), MALFORMED, ids=[cause for *_, cause in MALFORMED])
def test_a_malformed_file_is_named_with_the_place_and_takes_no_memory(load, name, content, cause):
    masklet.load_all  # noqa: B018 - its import is not to be counted
    tracemalloc.start()
    try:
        with pytest.raises(MaskletError, match=f"{name}.*{cause}"):
            load(content, name)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
