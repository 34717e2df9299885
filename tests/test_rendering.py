"""`masklet render`, and the sound that goes with a video."""

from pathlib import Path

import av
import numpy as np
import pytest

import masklet
from masklet.video import open_video
from tests import toys
from tests.footage import alike, encode, heard
from tests.scenes import scene

pytestmark = pytest.mark.usefixtures("folder")

FRAMES = [scene(("red", 20 + step, 10), ("blue", 150 - step, 70)) for step in range(30)]
RED, BLUE = np.s_[15:45, 25:45], np.s_[75:105, 155:175]


def first_image(path):
    return next(open_video(path).frames()).image


@pytest.mark.parametrize("choice", [["--classes", "car"], ["--ids", "2"]])
def test_only_the_chosen_tracks_are_drawn(cli, choice):
    assert toys.run(encode("a.mp4", FRAMES), "out")[2].label == "car"
    assert cli("render", "out", "-o", "b.mp4", *choice)[0] == 0
    assert [alike(first_image("b.mp4")[part], FRAMES[0][part], 8) for part in (RED, BLUE)] == [True, False]


@pytest.mark.parametrize(("name", "decoder"), [("b.webm", "libvpx-vp9"), ("b.mov", "prores")])
def test_a_cutout_has_the_objects_alone_and_an_alpha_channel(name, decoder):
    masklet.render(toys.run(encode("a.mp4", FRAMES, sound="aac", beeps=[1])), name, style="cutout")
    with av.open(name) as file:
        packet, context = next(file.demux(video=0)), av.CodecContext.create(decoder, "r")
        context.codec_tag = file.streams.video[0].cctx.codec_tag if decoder == "prores" else context.codec_tag
        context.bits_per_coded_sample = 32
        rgba = [*context.decode(packet), *context.decode()][0].to_ndarray(format="rgba")
    assert (rgba[RED][..., 3].min() > 240, rgba[60:, :100].max() < 10) == (True, True)
    assert alike(rgba[RED][..., :3], FRAMES[0][RED], 8)
    assert heard(name)[1] == pytest.approx([1], abs=0.03)


@pytest.mark.parametrize(
    ("name", "codec", "late", "kept"),
    [
        ("a.mp4", "aac", 0, "aac"),
        ("a.ts", "aac", 10, "aac"),
        ("a.ts", "mp2", 10, "aac"),
        ("a.mov", "pcm_s16le", 0, "aac"),
        ("a.mkv", "libopus", 3, "aac"),
        ("a.mkv", "libmp3lame", 0, "mp3"),
    ],
)
@pytest.mark.parametrize("start", [0, 1])
def test_sound_stays_in_step(name, codec, late, kept, start):
    encode(name, FRAMES, late + np.arange(30) / 10, sound=codec, beeps=late + np.array([0.5, 1.5, 2.7]))
    toys.run(name, "out", start=start, end=2.5, preset="fast")
    wanted = [time - start for time in (0.5, 1.5) if time > start]
    assert heard("out/a/overlay.mp4") == (kept, pytest.approx(wanted, abs=0.03))


def test_sound_stays_in_step_across_joined_clips():
    part = Path(encode("part.ts", FRAMES[:15], sound="aac", beeps=[0.5])).read_bytes()
    Path("a.ts").write_bytes(3 * part)
    toys.run("a.ts", "out", preset="fast")
    assert heard("out/a/overlay.mp4")[1] == pytest.approx([0.5, 2, 3.5], abs=0.03)


def test_sound_is_left_out_where_fps_changes_the_times():
    toys.run(encode("a.mp4", FRAMES, sound="aac", beeps=[1]), "out", fps=30)
    assert heard("out/a/overlay.mp4") == (None, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o a.mp4 --overwrite", "is an input"),
        ("-o other.mp4 --overwrite", "not as masklet render wrote it"),
        ("-o b.mp4 --style cutout", "must end in .webm or .mov to have an alpha channel"),
        ("-o b.gif", "must end in .mp4"),
        ("-o b.mp4 --style blur", "choose from overlay, cutout"),
        ("-o b.mp4 --ids 7", "a has no track 7"),
        ("-o b.mp4 --ids one", "expected track ids"),
        ("-o b.mp4 --classes unicorn", "unknown class"),
        ("-o b.mp4 --video other.mp4", "has changed since"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(cli, arguments, cause):
    toys.run(encode("a.mp4", FRAMES[:3]), "out")
    encode("other.mp4", FRAMES[:2])
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    status, _, messages = cli("render", "out", *arguments.split())
    assert (status > 0, cause in messages, messages.count("\n")) == (True, True, 1)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_a_video_that_has_moved_can_be_pointed_to(cli):
    toys.run(encode("a.mp4", FRAMES[:3]), "out")
    Path("a.mp4").rename("moved.mp4")
    assert "give it with --video" in cli("render", "out", "-o", "b.mp4")[2]
    assert cli("render", "out", "-o", "b.mp4", "--video", "moved.mp4")[0] == 0
