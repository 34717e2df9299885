"""Footage as people have it gives what its clean twin does, in every command that reads video."""

import csv
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import av
import numpy as np
import pytest
from PIL import Image

import masklet
from masklet import MaskletError
from masklet.structures.images import resize
from masklet.structures.masks import Mask
from masklet.training.data.datasets import Dataset
from masklet.training.data.frame_cache import FrameCache
from masklet.training.distillation.labelling import PseudoLabeller, find_footage
from masklet.video import open_video, read_frames
from tests import scenes, toys
from tests.builders import block, contents
from tests.footage import BT709, BT2020, HLG, PQ, alike, encode, in_hdr, plain, woven
from tests.scenes import HEIGHT, WIDTH, scene, walk

pytestmark = pytest.mark.usefixtures("folder")

XS = range(20, 140, 3)
CLEAN, EVEN = walk("blue", XS), np.arange(len(XS)) / 10


class Twin(NamedTuple):
    path: Path
    times: np.ndarray = EVEN
    shape: tuple = (HEIGHT, WIDTH)
    aspect: float = 1
    tolerance: float = 4


def trimmed():
    """A lossless cut keeps the frames back to a keyframe, and an edit list hides them."""
    return Twin(encode("a.mp4", [scene()] * 5 + CLEAN, np.arange(-5, len(XS)) / 10))


def joined():
    parts = CLEAN[:20], [resize(image, 2 * HEIGHT, 2 * WIDTH) for image in CLEAN[20:]]
    Path("a.ts").write_bytes(b"".join(Path(encode("part.ts", part)).read_bytes() for part in parts))
    return Twin("a.ts")


def with_cover_art():
    with av.open(encode("plain.mp4", CLEAN)) as bare, av.open("a.mp4", "w") as file:
        cover = file.add_stream("mjpeg", width=16, height=16, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        stream = file.add_stream_from_template(bare.streams.video[0])
        file.mux([*cover.encode(av.VideoFrame(16, 16, "yuvj420p")), *cover.encode()])
        for packet in (packet for packet in bare.demux() if packet.size):
            packet.stream = stream
            file.mux(packet)
    return Twin("a.mp4")


def hdr(transfer):
    images = [in_hdr(image, transfer) for image in CLEAN]
    return Twin(encode("a.mp4", images, layout="yuv420p10le", matrix=BT2020, transfer=transfer), tolerance=6)


def frames(save):
    (folder := Path("a")).mkdir()
    for number, image in enumerate(CLEAN, 1):
        save(image, folder / f"frame_{number}")
    (folder / "Thumbs.db").touch()
    return Twin(folder, np.arange(len(XS)) / 24)


def turned_jpeg(image, stem):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(f"{stem}.JPG", exif=exif, quality=98, subsampling=0)


def in_mode(mode, suffix):
    def save(image, stem):
        Image.fromarray(image).convert(mode, palette=Image.Palette.ADAPTIVE).save(f"{stem}{suffix}")

    return lambda: frames(save)


UNEVEN, NTSC = np.cumsum([0, *[0.1] * 20, *[0.3] * 19]), np.arange(len(XS)) * 1001 / 30000
NARROW = [resize(image, HEIGHT, 150) for image in CLEAN]
TWINS = {
    "clean": lambda: Twin(encode("a.mp4", CLEAN)),
    "rotated": lambda: Twin(encode("a.mp4", [np.rot90(p, -1) for p in CLEAN], rotation=90)),
    "mirrored": lambda: Twin(encode("a.mp4", [p[:, ::-1] for p in CLEAN], mirror=True)),
    "variable rate": lambda: Twin(encode("a.mp4", CLEAN, UNEVEN), UNEVEN),
    "29.97": lambda: Twin(encode("a.mp4", CLEAN, NTSC), NTSC),
    "odd size": lambda: Twin(encode("a.mp4", [resize(p, 121, 201) for p in CLEAN]), shape=(121, 201)),
    "no count": lambda: Twin(
        encode(
            "a.webm", CLEAN, codec="libvpx", layout="yuv420p", options={"b": "1M"}, container={"live": "1"}
        )
    ),
    "edit list": trimmed,
    "no times": lambda: Twin(encode("a.h264", CLEAN, options={"x264-params": "force-cfr=1"})),
    "H.264 in AVI": lambda: Twin(plain("a.avi", CLEAN, "libx264"), np.arange(len(XS)) / 25),
    "late start": lambda: Twin(encode("a.ts", CLEAN, EVEN + 10)),
    "sound first": lambda: Twin(encode("a.mp4", CLEAN, sound="aac")),
    "cover art": with_cover_art,
    "10-bit": lambda: Twin(encode("a.mp4", CLEAN, layout="yuv420p10le")),
    "HLG": lambda: hdr(HLG),
    "PQ": lambda: hdr(PQ),
    "full range": lambda: Twin(encode("a.mp4", CLEAN, full_range=True, matrix=BT709)),
    "wide pixels": lambda: Twin(encode("a.mp4", NARROW, aspect="4/3"), shape=(HEIGHT, 150), aspect=4 / 3),
    "narrow pixels, rotated": lambda: Twin(
        encode("a.mp4", [np.rot90(p, -1) for p in NARROW], aspect="3/4", rotation=90),
        shape=(HEIGHT, 150),
        aspect=4 / 3,
    ),
    "interlaced": lambda: Twin(
        encode(
            "a.mp4",
            [woven(image, scene(("blue", x + 2, 40))) for image, x in zip(CLEAN, XS, strict=True)],
            options={"flags": "+ildct+ilme"},
            interlaced=True,
        )
    ),
    "size changes": joined,
    "awkward name": lambda: Twin(encode("cam:1 видео 50%.MP4", CLEAN)),
    "EXIF": lambda: frames(turned_jpeg),
    "RGBA": in_mode("RGBA", ".png"),
    "palette": in_mode("P", ".png"),
    "CMYK": in_mode("CMYK", ".tif"),
}


def shows(image, index, tolerance):
    """Around the block, where a fault of colour, place or time weighs most."""
    around = np.s_[30:90, XS[index] - 10 : XS[index] + 50]
    return alike(resize(image, HEIGHT, WIDTH)[around], CLEAN[index][around], 1.5 * tolerance)


@pytest.mark.parametrize("kind", TWINS)
def test_footage_gives_what_its_clean_twin_does(kind):
    twin = TWINS[kind]()
    path, every = Path(twin.path), range(len(XS))
    frames = list(open_video(path).frames())
    assert [frame.time for frame in frames] == pytest.approx(twin.times, abs=1e-6)
    assert {frame.image.shape[:2] for frame in frames} == {twin.shape}
    assert all(shows(frames[index].image, index, twin.tolerance) for index in every)

    tracks = toys.run(path, "out", preset="accurate", overlay=False)
    ((label, masks),) = contents(tracks).values()
    wanted = [Mask.from_array(block(x, 40, x + 30, 80, (HEIGHT, WIDTH))).resized(twin.shape) for x in XS]
    assert (label, tracks.video.name) == ("car", path.stem)
    assert min(masks[index].decode().iou(wanted[index]) for index in every) > 0.85
    with Path("out", path.stem, "tracks.csv").open(encoding="utf-8") as file:
        assert [float(row["time"]) for row in csv.DictReader(file)] == pytest.approx(twin.times, abs=1e-6)

    masklet.render("out", "bare.mp4", ids=[])
    drawn = list(open_video("bare.mp4").frames())
    assert [frame.time for frame in drawn] == pytest.approx(twin.times, abs=1e-5)
    assert drawn[0].pixel_aspect == pytest.approx(twin.aspect)
    assert shows(drawn[25].image[: twin.shape[0], : twin.shape[1]], 25, twin.tolerance + 1)

    frame_cache = FrameCache(Dataset.read(Path("out")), ["car"], 192, Path("corpus"))
    frame_cache.write(lambda _: None)
    image, ids = frame_cache.cached_videos[0].read(25)
    assert frame_cache.cached_videos[0].shape == (192, 352)
    assert shows(image, 25, twin.tolerance + 1)
    assert image[ids == 1].mean(0) == pytest.approx(scenes.COLOURS["blue"], abs=35)

    labeller = PseudoLabeller(Path("labels"), 40, toys.pipeline(preset="accurate"), lambda *_: None)
    stretches = labeller.label(find_footage([path], None))
    assert [[track.label for track in stretch] for stretch in stretches] == [["car"]] * 5
    assert shows(list(read_frames(stretches[3].video))[1], 25, twin.tolerance + 1)
    assert next(open_video(stretches[3].video.source).frames()).pixel_aspect == pytest.approx(twin.aspect)


@pytest.mark.parametrize(("tagged", "shape"), [(True, (48, 64)), (False, (720, 1280))])
def test_bt709_is_read_as_such_if_tagged_or_in_high_definition(tagged, shape):
    green = np.full((*shape, 3), (30, 200, 30), np.uint8)
    (frame,) = open_video(encode("a.mp4", [green], matrix=BT709, tagged=tagged)).frames()
    assert alike(frame.image, green, 2)


def test_the_networks_see_true_proportions_and_a_box_is_on_the_stored_grid():
    path, segmenter = encode("a.mp4", NARROW[:1], aspect="4/3"), Mock(wraps=toys.Segmenter(), identity="toy")
    tracks = toys.run(path, boxes=["0:15,40,37.5,80:crate"], segmenter=segmenter)
    (image, (region,), _), _ = segmenter.encode_regions.call_args
    assert (image.shape, (region[0] + region[2]) / 2) == ((HEIGHT, WIDTH, 3), pytest.approx(35, abs=1))
    assert next(tracks.frames()).boxes[0] == pytest.approx([15, 40, 37.5, 80], abs=1)


def test_a_recording_that_begins_between_keyframes_starts_at_the_next():
    data = Path(encode("a.ts", CLEAN, options={"g": "10", "bf": "0", "sc_threshold": "0"})).read_bytes()
    with av.open("a.ts") as file:
        cut = [packet.pos for packet in file.demux()][4]
    Path("a.ts").write_bytes(data[cut:])
    frames = list(open_video("a.ts").frames())
    assert (len(frames), frames[0].time, shows(frames[0].image, 10, 4)) == (30, 0, True)


def test_quick_motion_leaves_no_comb():
    fields = walk("blue", range(0, 160, 10))
    band = np.s_[40:80]
    images = list(map(woven, fields[::2], fields[1::2]))
    frames = open_video(encode("a.mp4", images, options={"flags": "+ildct+ilme"}, interlaced=True)).frames()
    for frame, early, combed in zip(frames, fields[::2], images, strict=True):
        assert (alike(frame.image[band], early[band], 3), alike(combed[band], early[band], 3)) == (
            True,
            False,
        )


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_keeps_its_midtones_and_rolls_its_highlights_off(transfer):
    levels = np.array([0, 32, 128, 200, 255, 340, 480])  # the last two are brighter than white
    image = np.tile(levels.repeat(8)[:, None], (16, 1, 3))
    encode("a.mp4", [in_hdr(image, transfer)], layout="yuv420p10le", matrix=BT2020, transfer=transfer)
    shown = next(open_video("a.mp4").frames()).image[8, 4::8, 1].astype(int)
    assert shown[:4] == pytest.approx(levels[:4], abs=3)
    assert 225 < shown[4] < shown[5] < shown[6] < 255


def test_a_rate_stays_a_fraction():
    toys.run(encode("a.mp4", CLEAN, NTSC), "out")
    with av.open("out/a/overlay.mp4") as file:
        assert file.streams.video[0].average_rate == Fraction(30000, 1001)


def test_start_and_end_choose_frames_that_keep_their_numbers_and_times(cli):
    assert cli("run", encode("a.mp4", CLEAN), "-o", "out", "--start", "0:01", "--end", "2.5")[0] == 0
    with Path("out/a/tracks.csv").open(encoding="utf-8") as file:
        rows = [(int(row["frame"]), float(row["time"]), int(row["x0"])) for row in csv.DictReader(file)]
    assert np.array(rows) == pytest.approx(np.array([(n, n / 10, XS[n]) for n in range(10, 25)]), rel=0.03)
    assert [frame.time for frame in open_video("out/a/overlay.mp4").frames()] == pytest.approx(EVEN[:15])
    masklet.export("out", "set", "coco", images=True)
    assert shows(np.asarray(Image.open("set/images/a/00024.jpg")), 24, 4)
    assert "other settings (start, end)" in cli("run", "a.mp4", "-o", "out")[2]

    (footage,) = find_footage([Path("out")], None)
    assert [frame.number for frame in footage.video.frames()] == list(range(10, 25))


def test_a_box_counts_frames_from_the_videos_first_whatever_the_start():
    tracks = toys.run(
        encode("a.mp4", CLEAN), start=1, end=2, boxes=[(15, (XS[15], 40, XS[15] + 30, 80), "x")]
    )
    assert [(frame.number, frame.scores) for frame in tracks.frames(4, 6)] == [(14, (0.95,)), (15, (0.95,))]
    with pytest.raises(MaskletError, match="before `start`, which is at frame 10"):
        toys.run("a.mp4", start=1, boxes=["3:20,40,50,80:x"])


def test_fps_gives_the_times_by_which_start_and_end_choose():
    tracks = toys.run(encode("a.mp4", CLEAN), fps=2, start=3, end=5)
    assert [(frame.number, frame.time) for frame in tracks.frames()] == [(6, 3), (7, 3.5), (8, 4), (9, 4.5)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--start", "9"], "no frames between --start and --end; it has one at 3.90 s"),
        (["--start", "2", "--end", "1"], "--end later than that"),
        (["--end", "soon"], "a time such as 1:30"),
    ],
)
def test_a_stretch_without_frames_is_refused(cli, arguments, cause):
    status, _, messages = cli("run", encode("a.mp4", CLEAN), "-o", "out", *arguments)
    assert (status > 0, cause in messages, Path("out").exists()) == (True, True, False)
