"""Nothing is lost to a kill, a full disk or a second run, and a part never passes for the whole."""

import random
import signal
from pathlib import Path

import av
import numpy as np
import pytest

import masklet
from masklet import Detections, MaskletError
from masklet.store import Store
from masklet.video import folders, open_video
from masklet.video.shots import LEAD_IN_FRAMES
from tests import toy_command, toys
from tests.builders import contents
from tests.footage import encode
from tests.scenes import save, scene

pytestmark = pytest.mark.usefixtures("folder")

FRAMES = [
    scene(("red", 3 * i % 260 - 30, 10), ("blue", 150 - i, 70), shot=i > 95, blind=46 < i < 50)
    for i in range(150)
]


def whole(folder):
    files = {path.name: path for path in Path(folder).iterdir()}
    tables = [files[name].read_bytes() for name in ("tracks.csv", "objects.csv")]
    drawn = sum(1 for _ in open_video(files["overlay.mp4"]).frames())
    return contents(masklet.load(folder)), tables, drawn, sorted(files)


@pytest.mark.parametrize("options", [[], ["--box", "30:120,70,150,110:crate"]], ids=["detected", "boxed"])
def test_a_run_that_is_killed_at_random_points_ends_as_an_unbroken_one(cli, options):
    command, points = ["run", save(Path("a.mp4"), FRAMES), *options, "-o"], random.Random(7)
    cli(*command, "unbroken")
    stored = []
    while len(stored) < 30:
        process = toy_command.start(*command, "out", SIGNAL=signal.SIGKILL, AT=points.randrange(10, 260))
        process.communicate()
        if process.returncode != -signal.SIGKILL:
            break
        store = Path("out/a/tracks.sqlite").exists() and Store.open(Path("out/a/tracks.sqlite"))
        stored.append(store and store.num_frames)
        if store and not store.meta.get("complete"):
            assert not Path("out/a/tracks.csv").exists()
            assert "unfinished" in cli("export", "out", "--format", "csv", "-o", "x.csv")[2]
    assert (process.returncode, stored) == (0, sorted(stored))
    assert len(set(stored) - {0, len(FRAMES)}) >= 2
    assert whole("out/a") == whole("unbroken/a")


@pytest.mark.parametrize("room", [60_000, 110_000])
def test_a_full_disk_is_one_line_and_the_same_command_goes_on(cli, room):
    cli("run", save(Path("a.mp4"), FRAMES), "-o", "unbroken")
    process = toy_command.start("run", "a.mp4", "-o", "out", ROOM=room)
    messages = process.communicate()[1]
    assert (process.returncode, messages.count("masklet:"), "Traceback" in messages) == (1, 1, False)
    assert cli("run", "a.mp4", "-o", "out")[0] == 0
    assert whole("out/a") == whole("unbroken/a")


def stop_at(frame, stage="tracking"):
    def progress(*now):
        if now[:2] == (stage, frame):
            raise KeyboardInterrupt

    return progress


def test_ctrl_c_is_quiet_and_says_how_to_go_on(cli):
    class InterruptedEmbedder(toys.Embedder):
        def __call__(self, image, mask):
            raise KeyboardInterrupt

    status, _, messages = cli(
        "run", save(Path("a.mp4"), FRAMES[:20]), "-o", "out", reid=InterruptedEmbedder()
    )
    assert (status, "give the same command again" in messages) == (130, True)


def test_resuming_reads_none_of_the_images_that_are_done(monkeypatch):
    masklet.export(toys.run(save(Path("a.mp4"), FRAMES)), "set", "coco", images=True)
    with pytest.raises(KeyboardInterrupt):
        toys.run("set/images/a", "out", progress=stop_at(120))
    read, upright = [], folders._read_upright
    monkeypatch.setattr(folders, "_read_upright", lambda path: read.append(int(path.stem)) or upright(path))
    toys.run("set/images/a", "out", overlay=False)
    assert read == [0, *range(96 - LEAD_IN_FRAMES, 150)]


def test_an_interrupted_overwrite_goes_on_too():
    toys.run(save(Path("a.mp4"), FRAMES[:60]), "out", preset="fast")
    with pytest.raises(KeyboardInterrupt):
        toys.run("a.mp4", "out", overwrite=True, progress=stop_at(55))
    done = []
    toys.run("a.mp4", "out", overwrite=True, progress=lambda *now: done.append(now[1]))
    assert done[0] == 49


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a"])
def test_footage_that_is_cut_off_cleanly_is_noticed_too(cli, name):
    """Between two packets, FFmpeg sees only an early end."""
    if name == "a":
        masklet.export(toys.run(save(Path("a.mp4"), FRAMES[:30])), ".", "coco", images=True)
        (cut := Path(name := "images/a", "00020.jpg")).write_bytes(cut.read_bytes()[:900])
    else:
        with av.open(
            encode(name, FRAMES[:30], options={"bf": "0"}, container={"movflags": "+faststart"})
        ) as file:
            cut = [packet.pos for packet in file.demux()][20]
        Path(name).write_bytes(Path(name).read_bytes()[:cut])
    assert cli("run", name, "-o", "out")[0] == 1
    assert masklet.load("out").video.num_frames == 20


def test_an_unfinished_result_is_not_resumed_with_other_footage_or_settings():
    with pytest.raises(KeyboardInterrupt):
        toys.run(save(Path("a.mp4"), FRAMES), "out", progress=stop_at(60))
    with pytest.raises(MaskletError, match=r"other settings \(preset, size\)"):
        toys.run("a.mp4", "out", preset="fast")
    with pytest.raises(MaskletError, match="of other footage"):
        toys.run(save(Path("a.mp4"), [*FRAMES[:-1], scene()]), "out")


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]])
def test_a_second_run_is_refused_while_the_first_writes(overwrite):
    messages = []

    def progress(stage, done, _):
        if (stage, done) == ("tracking", 55):
            messages.append(toy_command.start("run", "a.mp4", "-o", "out", *overwrite).communicate()[1])

    tracks = toys.run(save(Path("a.mp4"), FRAMES[:60]), "out", progress=progress)
    assert messages == ["masklet: another run is writing out/a\n"]
    assert contents(tracks) == contents(toys.run("a.mp4"))


def test_the_result_of_a_damaged_file_says_so_wherever_it_is_read(cli):
    data = save(Path("a.mp4"), FRAMES).read_bytes()
    Path("a.mp4").write_bytes(data[: 2 * len(data) // 3])
    cli("run", "a.mp4", "-o", "out")
    status, _, messages = cli("render", "out", "-o", "drawn.mp4")
    assert (status, "only a part of its video" in messages) == (0, True)


def test_more_objects_than_the_limit_are_refused_and_not_dropped():
    corners = np.array([(x, y) for x in range(0, 200, 5) for y in range(0, 120, 8)], np.float32)
    scores = np.tile(np.float32([0.9, 0, 0, 0]), (len(corners), 1))
    crowd = Detections(np.hstack([corners, corners + 5]), scores.sum(1), scores)
    with pytest.raises(MaskletError, match="600 objects, above the limit of 500"):
        toys.run(FRAMES, detector=toys.FixedDetector(crowd))
