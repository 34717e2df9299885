"""No command replaces an input or a user's file, and none reads a video that has changed."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import masklet
from masklet import MaskletError
from masklet.pipeline import session
from masklet.utils.files import remove_leftovers, temporary_path
from masklet.viewer.session import ViewerSession
from tests import toy_checkpoints, toy_command, toy_models, toys
from tests.builders import contents
from tests.scenes import save, walk

pytestmark = pytest.mark.usefixtures("folder")

FRAMES = walk("red", range(20, 80, 6))
OTHER_FRAMES = walk("green", range(140, 80, -6))


def snapshot():
    """Every file in the working folder with its contents, but for locks."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def result():
    toys.run(save(Path("a.mp4"), FRAMES), "out")


@pytest.fixture
def refused(cli, capsys):
    """Check that a command fails in one line that names the cause, and changes no file."""

    def check(command, cause):
        before = snapshot()
        capsys.readouterr()
        status, _, messages = cli(*command.split())
        assert (status, messages.count("\n")) == (1, 1), messages
        assert cause in messages
        assert snapshot() == before

    return check


def test_run_never_deletes_a_video_that_it_reads(result, refused):
    Path("own/overlay").mkdir(parents=True)
    shutil.copy("a.mp4", "own/overlay/overlay.mp4")
    refused("run own/overlay/overlay.mp4 -o own --overwrite", "is an input")
    refused("run a.mp4 out/a/overlay.mp4 -o out --overwrite", "is an input")
    with pytest.raises(MaskletError, match="is an input"):
        toys.run("out/a/overlay.mp4", "out", name="a", overwrite=True)


@pytest.mark.parametrize("name", ["tracks.csv", "objects.csv", "overlay.mp4"])
def test_run_never_replaces_a_users_file_of_one_of_its_own_names(result, refused, name):
    Path("new/a").mkdir(parents=True)
    for output in ("out", "new"):
        Path(output, "a", name).write_text("mine")
        refused(f"run a.mp4 -o {output} --overwrite", "not as masklet run wrote it")


def test_a_correction_keeps_a_table_that_the_user_has_edited(result):
    Path("out/a/objects.csv").write_text("my notes")
    with pytest.raises(MaskletError, match=r"objects\.csv exists, and is not as"):
        masklet.edit("out").delete(1)
    assert (Path("out/a/objects.csv").read_text(), len(masklet.load("out"))) == ("my notes", 1)


def test_a_result_that_was_copied_is_still_masklets_to_replace(result):
    shutil.copytree("out", "copy", copy_function=shutil.copy)
    masklet.edit("copy").delete(1)
    assert len(toys.run("a.mp4", "copy", overwrite=True)) == 1


def test_hidden_files_that_look_like_temporary_ones_stay(result):
    mine = [Path("out/a", name) for name in (".202401011230.bak", ".masklet-partial-notes")]
    for path in mine:
        path.write_text("mine")
    toys.run("a.mp4", "out", overwrite=True)
    assert all(map(Path.exists, mine))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("render out --video copy.mp4 -o a.mp4", "is an input"),
        ("render out -o linked.mp4", "is an input"),
        ("render out -o copy.mp4", "not as masklet render wrote it"),
        ("render out -o safe.mp4", "not as masklet render wrote it"),
        ("render out -o out/a/overlay.mp4", "belongs to the result"),
        ("redact copy.mp4 --keep out:1 -o a.mp4", "is an input"),
        ("redact a.mp4 -o copy.mp4", "not as masklet redact wrote it"),
        ("redact safe.mp4 -o safe.mp4", "is an input"),
        ("export out --format csv --every 10 -o out/a", "belongs to the result"),
        ("export out --format coco -o mine.json", "not as masklet export wrote it"),
        ("export set --format coco --images -o set", "an input"),
        ("export set --format coco --every 2 -o set", "is an input"),
        ("export set/annotations.json --format mots --images -o set", "holds the frames of an input"),
        ("export out --format ytvis --like like.json -o like.json", "is an input"),
    ],
)
def test_overwrite_reaches_only_what_the_same_command_wrote(result, refused, command, cause):
    shutil.copy("a.mp4", "copy.mp4")
    os.link("a.mp4", "linked.mp4")
    Path("mine.json").write_text("{}")
    toys.redact("a.mp4", "safe.mp4")
    masklet.export("out", "set", "coco", images=True)
    masklet.export("out", "like.json", "ytvis-annotations")
    refused(f"{command} --overwrite", cause)


def test_an_export_adds_no_images_to_the_frames_that_a_result_points_to(refused):
    Path("set/images/a").mkdir(parents=True)
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(f"set/images/a/{number}.png")
    toys.run("set/images/a", "out")
    refused("export out --format coco --images -o set", "holds the frames of an input")


@pytest.mark.parametrize(
    "command", ["render out -o b.mp4", "redact a.mp4 -o b.mp4", "export out --format csv -o b.csv"]
)
def test_a_command_replaces_its_own_output_until_the_user_changes_it(cli, result, refused, command):
    (output := Path(command.split()[-1])).touch()
    for _ in range(2):
        assert cli(*command.split(), "--overwrite")[0] == 0
    masklet.edit("out").relabel(1, "guard")
    refused(command, "give --overwrite")
    assert cli(*command.split(), "--overwrite")[0] == 0
    output.write_bytes(output.read_bytes()[::-1])
    refused(f"{command} --overwrite", "not as masklet")


def test_a_second_export_never_mixes_with_the_first_unsaid(cli, result, refused):
    masklet.export("out", "set", "davis")
    Path("set/a/notes.txt").write_text("mine")
    refused("export out --format davis --every 5 -o set", "give --overwrite")
    masklet.export("out", "set", "davis", every=5, overwrite=True)
    assert sorted(path.name for path in Path("set/a").iterdir()) == ["00000.png", "00005.png", "notes.txt"]

    masklet.export("out", "texts", "mots")
    toys.run(save(Path("b.mp4"), OTHER_FRAMES), "other")
    messages = cli("export", "other", "--format", "mots", "-o", "texts")[2]
    assert "also holds files of an earlier export, such as texts/a.txt" in messages


def test_training_never_replaces_its_base_or_a_foreign_checkpoint(folder, quick_training, refused):
    toy_models.data_set(folder)
    toy_checkpoints.dinov2(folder / "base")
    masklet.finetune("reid", "set", "tuned", base="base")
    refused("finetune reid set --base tuned -o tuned --overwrite", "is an input")
    refused("finetune reid set --base tuned -o base --overwrite", "not as masklet train wrote it")
    refused("train set -o encoder --overwrite", "not as masklet train wrote it")

    (curves := Path("tuned/logs/events.out.tfevents.1.other-program")).write_text("mine")
    masklet.finetune("reid", "set", "tuned", base="base", seed=1, overwrite=True)
    assert (curves.exists(), len(list(curves.parent.iterdir()))) == (True, 2)


KILLED = """
import os, signal, sys
from masklet.cli import main
from masklet.utils.outputs import OutputGuard
OutputGuard.place = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.mark.parametrize("command", ["render out -o new/b.mp4", "export out --format yolo --images -o new"])
def test_a_rerun_removes_what_a_killed_command_left(cli, result, command):
    assert subprocess.run([sys.executable, "-c", KILLED, *command.split()]).returncode == -signal.SIGKILL
    assert list(Path("new").glob(".*"))
    assert cli(*command.split())[0] == 0
    assert not list(Path("new").glob(".*"))


def test_the_temporary_files_of_a_live_command_stay(folder):
    with temporary_path(folder) as path:
        path.touch()
        remove_leftovers(folder)
        assert path.exists()
    assert not list(folder.iterdir())


def replace_video_at(moment, in_place=False):
    """A progress callback that puts other footage of the same length in the place of a.mp4."""
    other = save(Path("other.mp4"), OTHER_FRAMES * 6)

    def progress(stage, done, _):
        if (stage, done) == moment:
            shutil.copy(other, "a.mp4") if in_place else other.replace("a.mp4")

    return progress


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("moment", [("tracking", 5), ("tracking", 60), ("drawing", 1)], ids=str)
@pytest.mark.parametrize("command", [toys.redact, toys.run])
def test_a_video_that_is_replaced_in_mid_run_is_never_drawn_on(command, moment, in_place):
    save(Path("a.mp4"), FRAMES * 6)
    with pytest.raises(MaskletError, match="changed while it was being read"):
        command("a.mp4", "new.mp4", progress=replace_video_at(moment, in_place))
    assert not Path("new.mp4").is_file()
    assert not Path("new.mp4/a/overlay.mp4").exists()


def test_nor_by_render_or_the_viewer():
    toys.run(save(Path("a.mp4"), FRAMES * 6), "out")
    (viewer := ViewerSession(Path("out/a/tracks.sqlite"))).frame(0)
    with pytest.raises(MaskletError, match="changed while"):
        masklet.render("out", "b.mp4", progress=replace_video_at(("drawing", 3), in_place=True))
    with pytest.raises(MaskletError):
        viewer.frame(1)
    assert "no longer the video" in viewer.video()["problem"]


def test_a_changed_frame_of_a_folder_is_noticed():
    Path("a").mkdir()
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(f"a/{number}.png")
    with pytest.raises(MaskletError, match=r"7\.png changed while"):
        toys.redact("a", "safe.mp4", progress=lambda *_: Image.fromarray(OTHER_FRAMES[7]).save("a/7.png"))


def test_a_new_date_alone_is_no_change():
    save(Path("a.mp4"), FRAMES)
    assert toys.redact("a.mp4", "safe.mp4", progress=lambda *_: os.utime("a.mp4")).frames_with_fill == 10


def test_an_unfinished_run_of_other_code_starts_again_and_says_so(cli, monkeypatch):
    def interrupt(_, done, __):
        if done == 55:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toys.run(save(Path("a.mp4"), FRAMES * 6), "out", progress=interrupt)
    monkeypatch.setattr(session, "code_digest", lambda: "another version")
    status, _, messages = cli("run", "a.mp4", "-o", "out")
    assert (status, "starts again" in messages, "going on" in messages) == (0, True, False)
    assert contents(masklet.load("out")) == contents(toys.run("a.mp4"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: toys.run("a.mp4", "new"),
        lambda: toys.run_all("a.mp4", "new")[0].tracks,
        lambda: list(toys.stream("a.mp4", "new")),
        lambda: masklet.export("out", "new", "coco"),
        lambda: masklet.render("out", "new/b.mp4"),
        lambda: toys.redact("a.mp4", "new/b.mp4"),
        lambda: masklet.edit("out").delete(1),
        lambda: masklet.train("out", "new"),
    ],
)
def test_a_read_only_disk_raises_our_own_error(result, quick_training, monkeypatch, call):
    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(MaskletError):
        call()


FULL = """
import resource, masklet
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
for call in (lambda: masklet.export("out", "new", "coco"), lambda: masklet.render("out", "new/b.mp4")):
    try:
        call()
    except masklet.MaskletError as error:
        print(error)
"""


def test_so_does_a_full_one_and_nothing_is_left(result):
    environment = os.environ | {"PYTHONPATH": str(toy_command.ROOT)}
    done = subprocess.run([sys.executable, "-c", FULL], capture_output=True, text=True, env=environment)
    assert done.stdout.count("File too large") == 2, done.stderr
    assert not list(Path("new").iterdir())
